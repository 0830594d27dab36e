"""The masked scores of a panel. The forward and the backward pass compute them alike, so they get the same bits."""

import math

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels.attention.problem import AttentionProblem
from lionet._engine.devices.cpu.kernels.attention.tiles import COLUMNS, ROWS, Tile, Tiles
from lionet._engine.devices.cpu.kernels.blocks import Span
from lionet._engine.devices.cpu.kernels.loop_bodies import At


class Scores:
    """The rows are keys and the columns queries if `keys_in_rows`, and otherwise the other way round."""

    def __init__(self, tiles: Tiles, problem: AttentionProblem, *, keys_in_rows: bool) -> None:
        self.k, self.tiles, self.problem, self.keys_in_rows = tiles.k, tiles, problem, keys_in_rows
        self._scores = tiles.new(ROWS, COLUMNS)  # with the stride of the other wide tiles, to share micro-kernels
        self._mask = tiles.new(ROWS, tiles.nr)
        # q takes the scale as it is packed. In bfloat16 it takes only a power of two, which does not round it.
        self.q_scale, self.remaining_scale = problem.op.scale, 1.0
        if tiles.unit.operand != tiles.dtype:
            fraction, exponent = math.frexp(problem.op.scale)
            self.q_scale, self.remaining_scale = math.ldexp(0.5, exponent), 2 * fraction

    def visible(self, rows: Span, panel: Span) -> Span:
        """The rows without those at either end that are wholly masked in this panel. The length may be below 1.

        It starts at a whole pair of rows, if the unit takes pairs.
        """
        k, start, stop = self.k, rows.start, rows.stop
        if self.problem.op.causal:
            start, stop = (start, k.min(stop, panel.stop)) if self.keys_in_rows else (k.max(start, panel.start), stop)
        if self.problem.mask is None:
            return Span(start, stop - start)

        mask = self._pack_mask(rows, Span(start, stop - start), panel)
        first, end = k.variable(k.index(start)), k.variable(k.index(stop))
        for bound, step, offset in ((first, 1, 0), (end, -1, -1)):
            with k.while_true() as break_if:
                break_if(first.get() >= end.get())
                break_if(self._is_seen(mask, bound.get() + offset, panel))
                bound.set(bound.get() + step)
        start = first.get() - first.get() % self.tiles.unit.interleave
        return Span(start, end.get() - start)

    def _pack_mask(self, rows: Span, wanted: Span, panel: Span) -> Tile:
        tiles, body = self.tiles, self.problem.mask
        assert body is not None
        *batch, query, key = range(len(body.shape))
        oriented = body.transposed(*batch, key, query) if self.keys_in_rows else body
        mask = self._mask.holding(rows.start, panel.start)
        if all(access.slot is None or access.strides[-1] in (0, 1) for access in oriented.accesses()):
            tiles.pack(oriented, mask, wanted, panel)
        else:
            staged = tiles.new(tiles.nr, ROWS).holding(panel.start, wanted.start)
            with self.k.when(self.k.index(wanted.length) > 0):
                tiles.pack(oriented.transposed(*batch, key, query), staged, panel, wanted)
                tiles.transpose(staged, mask, panel, wanted)
        return mask

    def _is_seen(self, mask: Tile, row: Index, panel: Span) -> Register:
        nr = self.tiles.nr
        return mask.at(row, panel.start).load(nr).differs(-math.inf).any(self.k.first_lanes(panel.length, nr))

    def compute(self, a: Tile, b: Tile, rows: Span, seen: Span, panel: Span) -> Tile:
        """The masked a @ b, in the rows that `visible` has just found to be `seen`. A masked NaN does not show."""
        k, tiles = self.k, self.tiles
        scores, mask = (tile.holding(rows.start, panel.start) for tile in (self._scores, self._mask))
        tiles.multiply(a, b, scores, seen, Span(0, self.problem.depth), panel.start)
        if self.remaining_scale != 1:
            for row in k.loop(seen.start, seen.stop):
                score = scores.at(row, panel.start)
                score.store(score.load(tiles.nr) * self.remaining_scale)
        if self.problem.mask is not None:
            for row in k.loop(seen.start, seen.stop):
                added, score = mask.at(row, panel.start).load(tiles.nr), scores.at(row, panel.start)
                score.store(k.select(added.equals(-math.inf), added, score.load(tiles.nr) + added))
        if self.problem.op.causal:
            for row in k.loop(k.max(seen.start, panel.start), k.min(seen.stop, panel.stop)):  # along the diagonal
                lane, diagonal = k.ramp(tiles.nr), k.index(row - panel.start).converted("trunc", dtypes.int32)
                is_later, score = lane < diagonal if self.keys_in_rows else lane > diagonal, scores.at(row, panel.start)
                score.store(k.select(is_later, -math.inf, score.load(tiles.nr)))
        return scores

    def dropped(self, x: Register, row: Index, column: Index) -> Register:
        """`x` after the dropout of a panel's row of weights."""
        pair, axis = ((column, row), -2) if self.keys_in_rows else ((row, column), -1)
        return self.problem.dropped(self.k, x, At([*self.tiles.batch, *pair], self.tiles.nr, axis=axis))
