"""The forward pass of flash attention.

A task owns a block of queries, and goes through the keys. Its scores and its result are transposed, with a query in
each lane. So softmax needs no sums across lanes, and k and v reach the micro-kernel without being transposed.
"""

import math

from lionet._engine.devices.cpu.kernels.attention.decode import attend_one_query
from lionet._engine.devices.cpu.kernels.attention.online_softmax import normaliser_for, raised, shift_for
from lionet._engine.devices.cpu.kernels.attention.problem import WANTED_TASKS, AttentionProblem
from lionet._engine.devices.cpu.kernels.attention.scores import Scores
from lionet._engine.devices.cpu.kernels.attention.tiles import (
    COLUMNS,
    ROWS,
    Tile,
    Tiles,
    block_size,
    interleaved,
    spans,
)
from lionet._engine.devices.cpu.kernels.blocks import Span
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.transcendental import softmax_exp
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.attention import Attention


def attention(lowered: Lowered, op: Attention, fusion: Fusion) -> None:
    problem = AttentionProblem.of(op, fusion.operands, fusion.outputs[0].shape[:-2])
    flops = 2 * problem.pairs * (problem.depth + problem.width)
    if problem.queries == 1:
        attend_one_query(lowered, problem, fusion.outputs, flops)
        return
    unit = lowered.target.fastest_unit(problem.q.dtype)
    size = block_size(problem.queries, ceil_div(WANTED_TASKS, problem.batches))
    blocks = ceil_div(problem.queries, size)
    with lowered.kernel("attention", problem.batches * blocks, flops) as k:
        k.is_generic = True
        k.blocking = f"flash attention, {size} queries x {ROWS} keys at a time, {unit.name} on {unit.operand}"
        count, length = k.argument(blocks), k.argument(size)
        batch, block = problem.task_parts(k, count)
        start = (count - 1 - block) * length  # under a causal mask, the tasks that take longest come first
        queries = Span(start, k.min(k.argument(problem.queries) - start, length))
        task = _QueryBlock(Tiles(lowered, k, unit, batch), problem, queries)
        keys = k.argument(problem.keys, key="keys")
        for tile in spans(k, 0, k.min(keys, queries.stop) if op.causal else keys, ROWS):
            task.attend_to(tile)
        task.finish(*fusion.outputs)


class _QueryBlock:
    def __init__(self, tiles: Tiles, problem: AttentionProblem, queries: Span) -> None:
        self.k, self.tiles, self.problem, self.queries = tiles.k, tiles, problem, queries
        self.scores = Scores(tiles, problem, keys_in_rows=True)
        self.depth, self.width = Span(0, problem.depth), Span(0, problem.width)
        self.staged = tiles.new(COLUMNS, max(problem.depth, problem.width)).holding(queries.start, 0)
        q_t, self.y_t, self.top, self.total = (
            tiles.new(rows, COLUMNS).holding(0, queries.start) for rows in (problem.depth, problem.width, 1, 1)
        )
        tiles.pack(problem.q, self.staged, queries, scale=self.scores.q_scale)
        tiles.transpose(self.staged, q_t, queries, self.depth)
        self.q_t = tiles.as_b(q_t, self.depth, queries)
        tiles.fill(self.y_t, self.width, queries, 0)
        tiles.fill(self.top, Span(0, 1), queries, -math.inf)
        tiles.fill(self.total, Span(0, 1), queries, 0)

    def attend_to(self, keys: Span) -> None:
        k, tiles, problem = self.k, self.tiles, self.problem
        k_rows, v_rows = (tiles.new(ROWS, length).holding(keys.start, 0) for length in (problem.depth, problem.width))
        tiles.pack(problem.k, k_rows, keys)
        non_finite = tiles.pack(problem.v, v_rows, keys)
        k_rows, v_t = tiles.as_a(k_rows, keys, self.depth), tiles.as_b(v_rows, keys, self.width).T
        for panel in spans(k, self.queries.start, self.queries.stop, tiles.nr):
            seen = self.scores.visible(keys, panel)
            with k.when(k.index(seen.length) > 0):
                weights = self.scores.compute(k_rows, self.q_t, keys, seen, panel)
                self._exponentiate(weights, seen, panel)
                weights = tiles.as_b(weights, seen, panel)
                tiles.add_weighted(v_t, weights, self.y_t, self.width, seen, panel.start, non_finite=non_finite)

    def _exponentiate(self, scores: Tile, keys: Span, panel: Span) -> None:
        """Turn scores into weights relative to the new maximum, and rescale the earlier sums to match."""
        k, nr, column = self.k, self.tiles.nr, panel.start
        old_top = self.top.at(0, column).load(nr)
        top, total = k.variable(old_top), k.variable(self.tiles.vector(0, nr))
        for key in k.loop(keys.start, keys.stop):
            top.set(raised(top.get(), scores.at(key, column).load(nr)))
        shift = shift_for(top.get())
        scores.at(keys.stop, column).store(self.tiles.vector(-math.inf, nr))  # an odd last key's partner
        for pair in self.tiles.row_pairs(keys, panel, (self.problem.k, self.problem.v)):
            weights = interleaved(softmax_exp, *(scores.at(key, column).load(nr) - shift for key in pair))
            total.set(total.get() + (weights[0] + weights[1]))
            for key, weight in zip(pair, weights, strict=True):
                scores.at(key, column).store(self.scores.dropped(weight, key, column))

        factor = softmax_exp(old_top - shift)
        self.top.at(0, column).store(top.get())
        self.total.at(0, column).store(k.fma(self.total.at(0, column).load(nr), factor, total.get()))
        with k.when(top.get().differs(old_top).any()):
            for row in k.loop(self.problem.width):
                self.y_t.at(row, column).store(self.y_t.at(row, column).load(nr) * factor)

    def finish(self, y: LoopBody, tops: LoopBody, normalisers: LoopBody) -> None:
        k, tiles, queries = self.k, self.tiles, self.queries
        tiles.transpose(self.y_t, self.staged, self.width, queries)
        for query in k.loop(queries.start, queries.stop):
            normaliser = normaliser_for(self.total.at(0, query).load())
            tiles.write(tops, query, shift_for(self.top.at(0, query).load()))
            tiles.write(normalisers, query, normaliser)
            tiles.unpack(self.staged, y, Span(query, 1), scale=normaliser)
