"""The backward pass of flash attention, which computes the weights again from the saved log-sum-exp.

A task takes blocks of keys, and goes through the queries for each. So it has the whole of dk and dv for those keys,
but only a part of dq. A second kernel adds the parts. Their number depends on the shape alone, so the bits are the
same on any number of threads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from lionet._engine.core import DType
from lionet._engine.devices.cpu.codegen.units import fma_unit
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.attention.problem import WANTED_TASKS, AttentionProblem
from lionet._engine.devices.cpu.kernels.attention.scores import Scores
from lionet._engine.devices.cpu.kernels.attention.tiles import (
    COLUMNS,
    ROWS,
    WIDEST_PANEL,
    Tile,
    Tiles,
    block_size,
    interleaved,
    spans,
)
from lionet._engine.devices.cpu.kernels.blocks import Span
from lionet._engine.devices.cpu.kernels.gemm.microkernel import MR_MULTIPLE
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.cpu.kernels.transcendental import softmax_exp
from lionet._engine.devices.planned.attention import GRADIENT_INPUTS
from lionet._engine.devices.planned.rounding import ceil_div, round_up
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.attention import AttentionGrad

MAX_PARTS = 8  # each takes as much memory as dq

_ByRow: TypeAlias = Callable[[Index], Register]


def attention_grad(lowered: Lowered, op: AttentionGrad, fusion: Fusion) -> None:
    dq, dk, dv = fusion.outputs
    problem = AttentionProblem.of(op.attention, fusion.operands[GRADIENT_INPUTS:], dq.shape[:-2])
    wanted = min(ceil_div(WANTED_TASKS, problem.batches), MAX_PARTS)
    unit = lowered.target.fastest_unit(problem.q.dtype)
    size = block_size(problem.keys, wanted)
    parts = _PartialSums.of(lowered, problem, min(wanted, ceil_div(problem.keys, size)))
    flops = 2 * problem.pairs * (3 * problem.depth + 2 * problem.width)
    with lowered.kernel("attention gradient", problem.batches * parts.count, flops) as k:
        k.is_generic = True
        k.blocking = f"flash attention, {size} keys x {ROWS} queries at a time, dq in {parts.count} parts"
        k.blocking += f", {unit.name} on {unit.operand}"
        count, length, queries = k.argument(parts.count), k.argument(size), k.argument(problem.queries)
        batch, part = problem.task_parts(k, count)
        tiles, dq_part = Tiles(lowered, k, unit, batch), parts.tile(k, k.task, written=True)
        tiles.fill(dq_part, Span(0, queries), Span(0, problem.depth), 0)
        # The tasks take blocks in turn, which shares the work under a causal mask evenly.
        for keys in spans(k, part * length, k.argument(problem.keys, key="keys"), length, step=count * length):
            block = _KeyBlock(tiles, problem, fusion, keys, dq_part)
            first = keys.start - keys.start % tiles.mr if problem.op.causal else 0
            for tile in spans(k, first, queries, ROWS):
                block.add_terms_of(tile)
            block.finish(dk, dv)
    _sum_parts(lowered, problem, parts, dq)


@dataclass(frozen=True)
class _PartialSums:
    """For each index of the batch, `count` terms of dq, padded to whole tiles of the micro-kernel."""

    slot: int
    dtype: DType
    count: int
    rows: int
    columns: int
    nbytes: int

    @staticmethod
    def of(lowered: Lowered, problem: AttentionProblem, count: int) -> "_PartialSums":
        rows, columns = round_up(problem.queries, MR_MULTIPLE), round_up(problem.depth, WIDEST_PANEL)
        nbytes = problem.batches * count * rows * columns * problem.dtype.itemsize
        return _PartialSums(lowered.temporary(nbytes), problem.dtype, count, rows, columns, nbytes)

    def tile(self, k: Kernel, number: Index, *, written: bool = False) -> Tile:
        start = k.buffer(self.slot, self.dtype, self.nbytes, written=written)
        start += number * k.argument(self.rows * self.columns, key=self)
        return Tile(start, (self.columns, 1), (self.rows, self.columns))


def _sum_parts(lowered: Lowered, problem: AttentionProblem, parts: _PartialSums, dq: LoopBody) -> None:
    blocks = ceil_div(problem.queries, COLUMNS)
    with lowered.kernel("attention gradient: reduce partials", problem.batches * blocks, dq.size * parts.count) as k:
        k.is_generic = True
        tasks, count = k.argument(blocks), k.argument(parts.count)
        batch, block = problem.task_parts(k, tasks)
        tiles, first = Tiles(lowered, k, fma_unit(problem.dtype), batch), k.task // tasks * count
        queries = Span(block * COLUMNS, k.min(k.argument(problem.queries) - block * COLUMNS, COLUMNS))
        for row, column, at in tiles.elements(queries, Span(0, problem.depth)):
            total = k.variable(tiles.vector(0))
            for number in k.loop(first, first + count):
                total.set(total.get() + parts.tile(k, number).at(row, column).load(tiles.lanes))
            loop_bodies.write(k, dq, at, [total.get() * problem.op.scale])


class _KeyBlock:
    """The names of transposed tiles, which have a key in each lane, end in `_t`."""

    def __init__(self, tiles: Tiles, problem: AttentionProblem, fusion: Fusion, keys: Span, dq: Tile) -> None:
        self.k, self.tiles, self.problem, self.keys, self.dq = tiles.k, tiles, problem, keys, dq
        self.dy, *self.statistics = fusion.operands[:GRADIENT_INPUTS]
        self.scores = Scores(tiles, problem, keys_in_rows=False)
        depth, width = problem.depth, problem.width
        self.depth, self.width = Span(0, depth), Span(0, width)
        self.k_rows, self.v_rows = (tiles.new(COLUMNS, length).holding(keys.start, 0) for length in (depth, width))
        k_t, self.dk_t, v_t, self.dv_t = (
            tiles.new(length, COLUMNS).holding(0, keys.start) for length in (depth, depth, width, width)
        )
        self.non_finite_k = tiles.pack(problem.k, self.k_rows, keys)
        tiles.pack(problem.v, self.v_rows, keys)
        tiles.transpose(self.k_rows, k_t, keys, self.depth)
        tiles.transpose(self.v_rows, v_t, keys, self.width)
        self.k_t, self.v_t = tiles.as_b(k_t, self.depth, keys), tiles.as_b(v_t, self.width, keys)
        self.k_for_dq = tiles.as_b(self.k_rows, keys, self.depth)
        tiles.fill(self.dk_t, self.depth, keys, 0)
        tiles.fill(self.dv_t, self.width, keys, 0)

    def add_terms_of(self, queries: Span) -> None:
        k, tiles, problem, keys = self.k, self.tiles, self.problem, self.keys
        q, dy = (tiles.new(ROWS, length).holding(queries.start, 0) for length in (problem.depth, problem.width))
        non_finite_q = tiles.pack(problem.q, q, queries, scale=self.scores.q_scale)
        non_finite_dy = tiles.pack(self.dy, dy, queries)
        q, q_t = tiles.as_a(q, queries, self.depth), tiles.as_b(q, queries, self.depth).T
        dy, dy_t = tiles.as_a(dy, queries, self.width), tiles.as_b(dy, queries, self.width).T
        dscores = tiles.new(ROWS, COLUMNS).holding(queries.start, keys.start)
        statistics = [self._staged(body, queries) for body in self.statistics]
        first_seen, end_seen = k.variable(k.index(keys.stop)), k.variable(k.index(keys.start))
        for panel in spans(k, keys.start, k.min(keys.stop, queries.stop) if problem.op.causal else keys.stop, tiles.nr):
            seen = self.scores.visible(queries, panel)
            with k.when(k.index(seen.length) > 0):
                weights = self.scores.compute(q, self.k_t, queries, seen, panel)
                tiles.multiply(dy, self.v_t, dscores, seen, self.width, panel.start)
                self._through_softmax(weights, dscores, statistics, seen, panel)
                whole = Span(panel.start, tiles.nr)  # a causal panel may end early, and the keys after it need zeros
                for_dv, for_dk = tiles.as_b(weights, seen, whole), tiles.as_b(dscores, seen, whole)
                tiles.add_weighted(dy_t, for_dv, self.dv_t, self.width, seen, panel.start, non_finite=non_finite_dy)
                tiles.add_weighted(q_t, for_dk, self.dk_t, self.depth, seen, panel.start, non_finite=non_finite_q)
                first_seen.set(k.min(first_seen.get(), panel.start))
                end_seen.set(k.index(panel.stop))
            for start, stop in ((queries.start, seen.start), (seen.stop, queries.stop)):
                tiles.fill(dscores, Span(start, stop - start), panel, 0)

        terms = Span(first_seen.get(), end_seen.get() - first_seen.get())
        with k.when(k.index(terms.length) > 0):
            self._add_to_dq(tiles.as_a(dscores, queries, terms), queries, terms)

    def _add_to_dq(self, dscores: Tile, queries: Span, keys: Span) -> None:
        """Under a causal mask, a few rows at a time leave out the keys after them."""
        k, tiles, is_causal = self.k, self.tiles, self.problem.op.causal
        for rows in spans(k, queries.start, queries.stop, MR_MULTIPLE) if is_causal else [queries]:
            terms = Span(keys.start, k.min(keys.stop, rows.stop) - keys.start) if is_causal else keys
            with k.when(k.index(terms.length) > 0):
                for column in k.loop(0, self.problem.depth, tiles.nr):
                    tiles.add_weighted(
                        dscores, self.k_for_dq, self.dq, rows, terms, column, non_finite=self.non_finite_k
                    )

    def _staged(self, body: LoopBody, queries: Span) -> _ByRow:
        """A number for each query, copied to where it takes no arithmetic to find."""
        numbers = self.tiles.new(1, ROWS + 1).holding(0, queries.start)
        for query in self.k.loop(queries.start, queries.stop):
            numbers.at(0, query).store(self.tiles.read(body, query))
        return lambda query: numbers.at(0, query).load()

    def _through_softmax(
        self, scores: Tile, dweights: Tile, statistics: list[_ByRow], queries: Span, panel: Span
    ) -> None:
        """In place, the scores become the weights after dropout, and the gradient of those that of the scores."""
        k, tiles = self.k, self.tiles
        column, nr, (means, tops, normalisers) = panel.start, tiles.nr, statistics
        for pair in tiles.row_pairs(queries, panel, (self.problem.q, self.dy)):
            shifted = [_at_most_zero(scores.at(row, column).load(nr) - tops(row)) for row in pair]
            gradients = [dweights.at(row, column).load(nr) for row in pair]
            for query, power, gradient in zip(pair, interleaved(softmax_exp, *shifted), gradients, strict=True):
                weight = power * normalisers(query)
                centred = self.scores.dropped(gradient, query, column) - means(query)
                scores.at(query, column).store(self.scores.dropped(weight, query, column))
                dweights.at(query, column).store(k.select(weight.equals(0), 0, weight * centred))

    def finish(self, dk: LoopBody, dv: LoopBody) -> None:
        results = (self.dk_t, self.k_rows, dk, self.scores.remaining_scale), (self.dv_t, self.v_rows, dv, 1)
        for sums, staged, output, scale in results:
            self.tiles.transpose(sums, staged, Span(0, output.shape[-1]), self.keys)
            self.tiles.unpack(staged, output, self.keys, scale)


def _at_most_zero(x: Register) -> Register:
    """A forward pass that was not tiled has added a score's terms in another order, and so rounded it otherwise."""
    return x.k.select(x > 0, 0, x)
