"""Flash attention and its gradients, which store nothing of the size of the score matrix.

In the forward pass a work-group owns a block of queries, and goes through the keys with an online softmax. The backward
pass computes the weights again, twice: a work-group owns queries for dq, and keys for dk and dv. So each sum has one
owner, and needs neither atomic additions nor partial sums.

With `repairs`, the results are there already, and a work-group computes its part again only if that is not finite.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lionet._engine.devices.gpu.kernels import loop_bodies
from lionet._engine.devices.gpu.kernels.attention import tiles
from lionet._engine.devices.gpu.kernels.attention.scores import PairScores
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.planned.attention import GRADIENT_INPUTS, AttentionInputs
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.attention import Attention, AttentionGrad


class _Pass(NamedTuple):
    name: str
    owns_keys: bool  # whether the rows of its tiles are keys, and not queries
    results: Sequence[LoopBody]
    score_blocks: int  # how many it keeps in registers at once
    terms: int  # of its products, for each pair of a query and a key


def attention(lowered: GpuLowered, op: Attention, fusion: Fusion, *, repairs: bool = False) -> None:
    y, *statistics = fusion.outputs
    inputs = AttentionInputs.of(op, fusion.operands, y.shape[:-2])
    with _sweep(lowered, inputs, _Pass("attention", False, [y], 1, inputs.depth + inputs.width), repairs) as sweep:
        k, group, scores, (sums,) = sweep.k, sweep.group, sweep.scores, sweep.sums
        softmax = _OnlineSoftmax(sweep)
        with sweep.visible_tiles() as first:
            weights = sweep.masked_scores(inputs.q, inputs.k, first)
            softmax.exponentiate(weights, first)
            group.add_weighted(sums, weights, inputs.v, first)
        normalisers = softmax.normalisers()
        with k.when(sweep.is_needed):
            for i, total, index in group.elements(sums, y):
                loop_bodies.write(k, y, index, [f"{total} * {normalisers}[{i}][0]"])
        if not repairs:
            with group.rows() as i:
                query, shift = group.row(i), scores.shift_for(f"{softmax.tops}[{i}][0]")
                with k.when(f"{group.lane} == 0", f"{query} < {k.number(inputs.queries)}"):
                    scores.write_statistics(statistics, query, shift, f"{normalisers}[{i}][0]")


def attention_grad(lowered: GpuLowered, op: AttentionGrad, fusion: Fusion, *, repairs: bool = False) -> None:
    (dq, dk, dv), (dy, *saved) = fusion.outputs, fusion.operands[:GRADIENT_INPUTS]
    inputs = AttentionInputs.of(op.attention, fusion.operands[GRADIENT_INPUTS:], dq.shape[:-2])
    q, k, v, depth, width = inputs.q, inputs.k, inputs.v, inputs.depth, inputs.width

    for_queries = _Pass("attention gradient, queries", False, [dq], 2, 2 * depth + width)
    with _sweep(lowered, inputs, for_queries, repairs) as sweep:
        with sweep.visible_tiles() as first:
            scores, gradients = sweep.masked_scores(q, k, first), sweep.group.dot_products(dy, v, first)
            sweep.through_softmax(scores, gradients, first, saved)
            sweep.group.add_weighted(sweep.sums[0], gradients, k, first)
        sweep.store()

    for_keys = _Pass("attention gradient, keys", True, [dk, dv], 2, 2 * (depth + width))
    with _sweep(lowered, inputs, for_keys, repairs) as sweep:
        with sweep.visible_tiles() as first:
            scores, gradients = sweep.masked_scores(k, q, first), sweep.group.dot_products(v, dy, first)
            sweep.through_softmax(scores, gradients, first, saved)
            sweep.group.add_weighted(sweep.sums[0], gradients, q, first)
            sweep.group.add_weighted(sweep.sums[1], scores, dy, first)
        sweep.store()


@contextmanager
def _sweep(lowered: GpuLowered, inputs: AttentionInputs, work: _Pass, repairs: bool) -> Iterator["_Sweep"]:
    rows, widths = work.results[0].shape[-2], [each.shape[-1] for each in work.results]
    tile = tiles.choose_tile(lowered.target, inputs.dtype, rows, widths, work.score_blocks)
    name, flops = (f"{work.name}, NaN fallback", 0) if repairs else (work.name, 2 * inputs.pairs * work.terms)
    with lowered.kernel(name, inputs.batches * ceil_div(rows, tile.rows), flops, tile.threads) as k:
        k.blocking = f"flash attention in {tile.summary}"
        yield _Sweep(k, inputs, work, tile, repairs)


class _Sweep:
    """A work-group's way through the score matrix, along the rows that it owns."""

    def __init__(self, k: GpuKernel, inputs: AttentionInputs, work: _Pass, tile: tiles.ScoreTile, repairs: bool):
        self.k, self.inputs, self.work = k, inputs, work
        shape = (inputs.keys, inputs.queries) if work.owns_keys else (inputs.queries, inputs.keys)
        blocks = ceil_div(shape[0], tile.rows)
        *batch, block = k.unravel(k.let("GROUP"), [*inputs.batch, blocks])
        # Under a causal mask, the work-groups that take longest come first.
        first_row = k.let(f"({block if work.owns_keys else f'{k.number(blocks)} - 1 - {block}'}) * {tile.rows}")
        self.group = tiles.TileGroup(k, tile, inputs.dtype, batch, first_row, shape)
        self.scores = PairScores(k, inputs, batch)
        self.sums = [self.group.new_sums(result.shape[-1]) for result in work.results]
        self.is_needed = self._has_non_finite_result() if repairs else "true"

    def _has_non_finite_result(self) -> str:
        k, found = self.k, self.k.let("false", "bool")
        for sums, result in zip(self.sums, self.work.results, strict=True):
            for _, _, index in self.group.elements(sums, result):
                value = loop_bodies.load(k, result, result.stores[0].target, index)
                k.do(f"{found} |= {value} - {value} != 0")
        return self.group.any(found, "-2")

    def pair(self, i: str, j: str, first: str) -> tuple[str, str, str]:
        """The query and the key of an element of a thread's block, and whether both exist."""
        row, column, inside = self.group.pair(i, j, first)
        return (column, row, inside) if self.work.owns_keys else (row, column, inside)

    @contextmanager
    def visible_tiles(self) -> Iterator[str]:
        """A loop over the tiles that are not wholly masked, with the first column of each."""
        k, group = self.k, self.group
        start, stop = "0", k.number(group.shape[1])
        if self.inputs.op.causal and self.work.owns_keys:
            start = group.first_row
        elif self.inputs.op.causal:
            end = k.let(f"{group.first_row} + {group.tile.rows}")
            stop = k.let(f"{end} < {stop} ? {end} : {stop}")
        with k.loop(k.let(f"{self.is_needed} ? {stop} : 0"), start, group.tile.columns) as first:
            conditions = [self._is_visible(first)] if self.inputs.mask else []
            with k.when(*conditions):
                yield first

    def _is_visible(self, first: str) -> str:
        k, group, is_seen = self.k, self.group, self.k.let("false", "bool")
        with group.rows() as i, group.columns() as j:
            query, key, _ = self.pair(i, j, first)
            k.do(f"{is_seen} |= {self.scores.is_seen(query, key)}")
        return group.any(is_seen, first)

    def masked_scores(self, rows: LoopBody, columns: LoopBody, first: str) -> str:
        block = self.group.dot_products(rows, columns, first)
        with self.group.rows() as i, self.group.columns() as j:
            query, key, inside = self.pair(i, j, first)
            score = self.scores.masked(f"{block}[{i}][{j}]", query, key)
            self.k.do(f"{block}[{i}][{j}] = {inside} ? {score} : {self.scores.hidden}")
        return block

    def through_softmax(self, scores: str, gradients: str, first: str, saved: Sequence[LoopBody]) -> None:
        """In place, the scores become the weights after dropout, and the gradients of those the dot products'."""
        with self.group.rows() as i, self.group.columns() as j:
            (query, key, _), elements = self.pair(i, j, first), (f"{scores}[{i}][{j}]", f"{gradients}[{i}][{j}]")
            for element, value in zip(elements, self.scores.backward(*elements, query, key, saved), strict=True):
                self.k.do(f"{element} = {value}")

    def store(self) -> None:
        with self.k.when(self.is_needed):
            for sums, result in zip(self.sums, self.work.results, strict=True):
                for _, total, index in self.group.elements(sums, result):
                    loop_bodies.write(self.k, result, index, [total])


class _OnlineSoftmax:
    """Each row's running maximum, on which its threads agree, and each thread's part of the row's running sum."""

    def __init__(self, sweep: _Sweep) -> None:
        self.k, self.sweep, self.group, self.scores = sweep.k, sweep, sweep.group, sweep.scores
        self.tops, self.totals = self.group.filled(1, self.scores.hidden), self.group.filled(1)

    def exponentiate(self, block: str, first: str) -> None:
        """Turn scores into weights relative to the new maximum, and rescale the earlier sums to match."""
        k, group, scores = self.k, self.group, self.scores
        greatest = group.filled(1, scores.hidden)
        with group.rows() as i, group.columns() as j:
            scores.raised(f"{greatest}[{i}][0]", f"{block}[{i}][{j}]")
        group.share(greatest)
        with group.rows() as i:
            top, total = f"{self.tops}[{i}][0]", f"{self.totals}[{i}][0]"
            old_top = scores.let(top)
            with group.shared(i) as partial:
                scores.raised(top, partial)
            shift = scores.shift_for(top)
            factor = scores.let(f"exp({old_top} - {shift})")
            k.do(f"{total} *= {factor}")
            for sums in self.sweep.sums[0]:
                with group.columns(sums.columns) as j:
                    k.do(f"{sums.array}[{i}][{j}] *= {factor}")
            with group.columns() as j:
                weight, (query, key, _) = scores.let(f"exp({block}[{i}][{j}] - {shift})"), self.sweep.pair(i, j, first)
                k.do(f"{total} += {weight}")
                k.do(f"{block}[{i}][{j}] = {scores.dropped(query, key, weight)[0]}")

    def normalisers(self) -> str:
        k, group = self.k, self.group
        group.share(self.totals)
        normalisers = group.filled(1)
        with group.rows() as i:
            total = self.scores.let("0")
            with group.shared(i) as partial:
                k.do(f"{total} += {partial}")
            k.do(f"{normalisers}[{i}][0] = {self.scores.normaliser_for(total)}")
        return normalisers
