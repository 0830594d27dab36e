"""Attention of a single query, as in decoding with a KV cache.

One query would leave most lanes of a tile idle. So this kernel has its vectors along the depth, and reads each key
and value once, where it lies. It reads none that is masked.
"""

import math
from collections.abc import Sequence

from lionet._engine.devices.cpu.codegen.units import fma_unit
from lionet._engine.devices.cpu.codegen.values import Index, Register, Variable
from lionet._engine.devices.cpu.kernels import loop_bodies
from lionet._engine.devices.cpu.kernels.attention.online_softmax import normaliser_for, raised, shift_for
from lionet._engine.devices.cpu.kernels.attention.problem import AttentionProblem
from lionet._engine.devices.cpu.kernels.attention.tiles import ROWS, Tiles, spans
from lionet._engine.devices.cpu.kernels.blocks import Span
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Lowered
from lionet._engine.devices.cpu.kernels.transcendental import softmax_exp
from lionet._engine.graph.loop_body import LoopBody

_ONE_ROW = Span(0, 1)


def attend_one_query(lowered: Lowered, problem: AttentionProblem, outputs: Sequence[LoopBody], flops: int) -> None:
    with lowered.kernel("attention, one query", problem.batches, flops) as k:
        k.is_generic = True
        batch, _ = problem.task_parts(k, 1)
        task = _Query(Tiles(lowered, k, fma_unit(problem.dtype), batch), problem)
        for keys in spans(k, 0, k.argument(1 if problem.op.causal else problem.keys), ROWS):
            task.attend_to(keys)
        task.finish(*outputs)


class _Query:
    def __init__(self, tiles: Tiles, problem: AttentionProblem) -> None:
        self.k, self.tiles, self.problem = tiles.k, tiles, problem
        self.depth, self.width = Span(0, problem.depth), Span(0, problem.width)
        self.q, self.y = tiles.new(1, problem.depth), tiles.new(1, problem.width)
        self.top, self.total = self._scalar(-math.inf), self._scalar(0)
        tiles.pack(problem.q, self.q, _ONE_ROW, scale=problem.op.scale)
        tiles.fill(self.y, _ONE_ROW, self.width, 0)

    def _scalar(self, number: float) -> Variable:
        return self.k.variable(self.tiles.vector(number, 1))

    def _at(self, key: Index) -> At:
        return At([*self.tiles.batch, 0, key], 1)

    def _score(self, key: Index) -> Register:
        k, tiles, mask = self.k, self.tiles, self.problem.mask
        score, sums = self._scalar(0), k.variable(tiles.vector(0))
        if mask is not None:
            score.set(loop_bodies.read(k, mask, self._at(key)))
        with k.when(None if mask is None else score.get().differs(-math.inf)):
            for _, column, at in tiles.elements(Span(key, 1), self.depth):
                k_part, q_part = tiles.read_ahead(self.problem.k, at), self.q.at(0, column).load(tiles.lanes)
                sums.set(k.fma(k_part.or_zero(at.mask), q_part.or_zero(at.mask), sums.get()))
            score.set(score.get() + _sum_of_lanes(sums.get()))
        return score.get()

    def attend_to(self, keys: Span) -> None:
        """The keys' terms are summed by themselves first, which keeps long sums accurate."""
        k, tiles, lanes = self.k, self.tiles, self.tiles.lanes
        scores, part = tiles.new(1, ROWS).holding(0, keys.start), tiles.new(1, self.problem.width)
        old_top, part_total = self.top.get(), self._scalar(0)
        for key in k.loop(keys.start, keys.stop):
            score = self._score(key)
            scores.at(0, key).store(score)
            self.top.set(raised(self.top.get(), score))
        shift = shift_for(self.top.get())
        for key in k.loop(keys.start, keys.stop, lanes):
            scores.at(0, key).store(softmax_exp(scores.at(0, key).load(lanes) - shift))

        tiles.fill(part, _ONE_ROW, self.width, 0)
        for key in k.loop(keys.start, keys.stop):
            weight = scores.at(0, key).load()
            part_total.set(part_total.get() + weight)
            weight = self.problem.dropped(k, weight, self._at(key))
            with k.when(weight.differs(0)):
                for _, column, at in tiles.elements(Span(key, 1), self.width):
                    sums = part.at(0, column)
                    sums.store(k.fma(tiles.read_ahead(self.problem.v, at), weight, sums.load(lanes)))

        factor = softmax_exp(old_top - shift)
        self.total.set(k.fma(self.total.get(), factor, part_total.get()))
        for column in k.loop(0, self.problem.width, lanes):
            sums = self.y.at(0, column)
            sums.store(k.fma(sums.load(lanes), factor, part.at(0, column).load(lanes)))

    def finish(self, y: LoopBody, tops: LoopBody, normalisers: LoopBody) -> None:
        normaliser = normaliser_for(self.total.get())
        self.tiles.write(tops, 0, shift_for(self.top.get()))
        self.tiles.write(normalisers, 0, normaliser)
        self.tiles.unpack(self.y, y, _ONE_ROW, scale=normaliser)


def _sum_of_lanes(x: Register) -> Register:
    while (lanes := x.type.lanes) > 2:
        x = x.shuffled(x, range(lanes // 2)) + x.shuffled(x, range(lanes // 2, lanes))
    return x.lane(0) + x.lane(1)
