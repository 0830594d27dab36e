"""Stacks of recurrent cells, and cuDNN's way to keep all their weights in one vector."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import lionet as ln
from lionet._engine.core import Shape, apply
from lionet._engine.ops.recurrent import Recurrent
from lionet.nn import functional as F
from lionet.singa._checks import require_shapes
from lionet.singa._types import Native

_GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


class CellStack(NamedTuple):
    """Its cells are counted layer by layer, the forward one before the backward one."""

    cell: str  # tanh, relu, gru or lstm
    hidden: int
    layers: int = 1
    directions: int = 1

    def input_widths(self, width: int) -> list[int]:
        """What each cell takes, given the width of the stack's input."""
        return [width] * self.directions + [self.directions * self.hidden] * (self.directions * (self.layers - 1))

    def _packed_shapes(self, width: int) -> list[Shape]:
        """All the matrices come before all the biases."""
        rows, widths = _GATES[self.cell] * self.hidden, self.input_widths(width)
        return [*((rows, columns) for each in widths for columns in (each, self.hidden)), *[(rows,)] * 2 * len(widths)]

    def packed_size(self, width: int) -> int:
        return sum(map(math.prod, self._packed_shapes(width)))

    def unpack(self, flat: Native, width: int) -> list[list[Native]]:
        """For each cell w_ih, w_hh, b_ih and b_hh, as PyTorch has them."""
        size, shapes = self.packed_size(width), self._packed_shapes(width)
        require_shapes(flat.size == size, f"inputs of width {width} need {size} weights", flat)
        cuts = list(itertools.accumulate(map(math.prod, shapes)))[:-1]
        parts = list(map(ln.reshape, ln.split(flat.flatten(), cuts), shapes))
        matrices, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        return [[*matrices[at : at + 2], *biases[at : at + 2]] for at in range(0, len(biases), 2)]

    def run(
        self,
        x: Native,
        weights: Sequence[Sequence[Native]],
        states: Sequence[Native | None],
        lengths: Native | None = None,
        dropout: float = 0.0,
    ) -> list[Native]:
        """From x (steps, batch, in) to the outputs, the last h and for an LSTM the last c.

        `states` are the first h and c, each (cells, batch, hidden) or None for zeros.
        """
        shape = len(weights), x.shape[1], self.hidden
        given = states[: 2 if self.cell == "lstm" else 1]
        starts = [
            ln.zeros(shape, x.dtype, device=x.device) if state is None else state.astype(x.dtype) for state in given
        ]
        require_shapes(all(start.shape == shape for start in starts), f"the states must have shape {shape}", *starts)
        limits = [] if lengths is None else [lengths]
        ends = []
        for layer in range(self.layers):
            x = F.dropout(x, dropout if layer else 0.0)
            outputs = []
            for direction in range(self.directions):
                at = layer * self.directions + direction
                op = Recurrent(self.cell, bool(direction))
                y, *rest = apply(op, x, *weights[at], *(start[at] for start in starts), *limits)
                outputs.append(y)
                ends.append(rest[: len(starts)])
            x = outputs[0] if len(outputs) == 1 else ln.concat(outputs, 2)
        return [x, *map(ln.stack, zip(*ends, strict=True))]
