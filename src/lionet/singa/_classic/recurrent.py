"""The classic recurrent layers, with all their weights in one vector as cuDNN packs them."""

from typing import Any

import lionet as ln
from lionet._checks import as_choice, as_count, as_fraction
from lionet._engine.core import Shape
from lionet._host.errors import ShapeError
from lionet.singa._classic.base import AutodiffLayer, Flag, SampleShape
from lionet.singa._classic.specs import Specs, as_spec
from lionet.singa._layers.packed import CellStack
from lionet.singa._layers.recurrent import unstack_steps
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native


class RNN(AutodiffLayer):
    """Maps [x1, ..., xT, hx(, cx)] to [y1, ..., yT, hy(, cy)], and `backward` takes and gives lists like those.

    A state is (stacks * directions, batch, hidden), or an empty tensor for zeros. Later steps may have fewer rows.
    """

    _takes_list = _returns_list = True

    def __init__(
        self,
        name: str,
        hidden_size: int,
        rnn_mode: str = "lstm",
        dropout: float = 0.0,
        num_stacks: int = 1,
        input_mode: str = "linear",
        bidirectional: bool = False,
        param_specs: Specs = None,
        input_sample_shape: SampleShape = None,
    ) -> None:
        as_choice(input_mode, "input_mode", ("linear",))
        cell = as_choice(rnn_mode, "rnn_mode", ("lstm", "gru", "tanh", "relu"))
        sizes = as_count(hidden_size, "hidden_size"), as_count(num_stacks, "num_stacks"), 1 + bool(bidirectional)
        self._cells, self.dropout = CellStack(cell, *sizes), as_fraction(dropout, "dropout")
        self._states = ["hx", "cx"] if cell == "lstm" else ["hx"]
        self._specs = [as_spec(param_specs, f"{name}/weight", "uniform")]
        super().__init__(name, input_sample_shape)

    def _shapes(self, samples: list[Shape]) -> tuple[Shape, list[Shape]]:
        if len(samples[0]) != 1:
            raise ShapeError(f"it needs flat samples, not {samples[0]}")
        return (self._cells.directions * self._cells.hidden,), [(self._cells.packed_size(samples[0][0]),)]

    def forward(self, flag: Flag, x: Any) -> Any:
        count, stack = len(self._states), self._cells
        if not isinstance(x, list | tuple) or len(x) <= count or any(native(step).ndim != 2 for step in x[:-count]):
            raise ShapeError(f"it takes a list of steps (batch, features) and then {' and '.join(self._states)}")
        shape = stack.layers * stack.directions, x[0].shape[0], stack.hidden
        states = [Tensor(shape, x[0].device, x[0].dtype) if native(state).size == 0 else state for state in x[-count:]]
        if any(state.shape != shape for state in states):
            raise ShapeError(f"{' and '.join(self._states)} must be {shape} or empty, not {[h.shape for h in states]}")
        return super().forward(flag, [*x[:-count], *states])

    def _compute(self, training: bool, inputs: list[Native], flat: Native) -> list[Native]:
        steps, states = inputs[: -len(self._states)], inputs[-len(self._states) :]
        rows, lengths = list(map(len, steps)), None
        if rows != sorted(rows, reverse=True):
            raise ShapeError(f"a step cannot have more rows than the one before it, as in {rows}")
        if rows[-1] < rows[0]:
            steps = [ln.pad(step, [(0, rows[0] - len(step)), (0, 0)]) for step in steps]
            lengths = ln.tensor([sum(count > row for count in rows) for row in range(rows[0])], device=flat.device)
        weights = self._cells.unpack(flat, steps[0].shape[1])
        ys, *ends = self._cells.run(ln.stack(steps), weights, states, lengths, self.dropout * training)
        return [*(y[:count] for y, count in zip(unstack_steps(ys), rows, strict=True)), *ends]


class LSTM(RNN):
    def __init__(self, name: str, hidden_size: int, *rest: Any, **named: Any) -> None:
        super().__init__(name, hidden_size, "lstm", *rest, **named)


class GRU(RNN):
    def __init__(self, name: str, hidden_size: int, *rest: Any, **named: Any) -> None:
        super().__init__(name, hidden_size, "gru", *rest, **named)
