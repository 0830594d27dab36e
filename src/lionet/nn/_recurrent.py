"""Recurrent layers."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from lionet._array.operands import as_tensor, cast, promoted
from lionet._array.shapes import concat, stack
from lionet._engine.core import dtypes
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.views import filled
from lionet._host.errors import DTypeError, ShapeError
from lionet.nn import functional
from lionet.nn._checks import as_choice, as_count, as_fraction
from lionet.nn._sized import SizedLayer, not_yet_made, without_input_size
from lionet.nn._state import Parameter


class _Recurrent(SizedLayer):
    """Layer k has `weight_ih_l{k}`, `weight_hh_l{k}`, `bias_ih_l{k}`, `bias_hh_l{k}`, and perhaps `..._reverse`."""

    _gates: ClassVar[int]
    _states: ClassVar[tuple[str, ...]] = ("h",)

    @without_input_size("hidden")
    def __init__(
        self,
        hidden: int,
        *,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        self.hidden = as_count(hidden, "hidden")
        self.num_layers = as_count(num_layers, "num_layers")
        self.bias = bool(bias)
        self.batch_first = bool(batch_first)
        self.dropout = as_fraction(dropout, "dropout")
        self.bidirectional = bool(bidirectional)

    @property
    def _cell(self) -> str:
        raise NotImplementedError

    @property
    def _directions(self) -> tuple[bool, ...]:
        """For each, whether it is the reverse one."""
        return (False, True) if self.bidirectional else (False,)

    def _names(self, level: int, reverse: bool) -> list[str]:
        kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 4 if self.bias else 2]
        return [f"{kind}_l{level}{'_reverse' if reverse else ''}" for kind in kinds]

    def _declared(self) -> list[str]:
        levels = range(self.num_layers)
        return [name for level in levels for reverse in self._directions for name in self._names(level, reverse)]

    def __getattr__(self, name: str) -> Any:
        if self._pending and name.startswith(("weight_", "bias_")) and name in self._declared():
            raise not_yet_made(type(self), name)
        return object.__getattribute__(self, name)

    def _check(self, x: Tensor) -> None:
        if x.ndim not in (2, 3) or x.shape[1 if x.ndim == 3 and self.batch_first else 0] == 0:
            layout = "(batch, steps, features)" if self.batch_first else "(steps, batch, features)"
            raise ShapeError(f"expected {layout} or (steps, features) with at least one step, but got shape {x.shape}")

    def _first_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        self._check(x)
        rows, bound = self._gates * self.hidden, 1 / math.sqrt(self.hidden)
        for level in range(self.num_layers):
            features = len(self._directions) * self.hidden if level else x.shape[-1]
            shapes = [(rows, features), (rows, self.hidden), (rows,), (rows,)]
            for reverse in self._directions:
                for name, shape in zip(self._names(level, reverse), shapes, strict=False):
                    yield name, self._drawn(name, shape, bound, dtype, x.device)

    def forward(self, x: Tensor, state: Any = None, *, lengths: TensorLike | None = None) -> tuple[Tensor, Any]:
        """The last layer's outputs (steps, batch, directions * hidden), and the state after the last step.

        With `batch_first`, the batch comes first in `x` and in the outputs. The state is (layers * directions,
        batch, hidden), and starts as zeros unless given. With `lengths` (batch,), each sequence stops at its own
        length, where the reverse direction starts; its outputs after that are zeros.
        """
        x = as_tensor(x)
        self._check(x)
        is_single = x.ndim == 2
        x = x[:, None] if is_single else x.swapaxes(0, 1) if self.batch_first else x
        first_weight = getattr(self, self._names(0, reverse=False)[0])
        if x.shape[2] != first_weight.shape[1]:
            raise ShapeError(f"expected {first_weight.shape[1]} features in each step, but got {x.shape[2]}")
        x = promoted(x, first_weight, floating=True)[0]
        starts = self._starts(state, x, is_single)
        limits = [] if lengths is None else [_checked_lengths(lengths, x, is_single)]

        ends: list[Sequence[Tensor]] = []
        for level in range(self.num_layers):
            x = functional.dropout(x, self.dropout, training=self.training) if level else x
            outputs = []
            for reverse in self._directions:
                weights = [getattr(self, name) for name in self._names(level, reverse)]
                weights += [] if self.bias else [filled(0, x, (self._gates * self.hidden,))] * 2
                operands = promoted(x, *weights, *(start[len(ends)] for start in starts))
                y, *end = apply(Recurrent(self._cell, reverse), *operands, *limits)
                outputs.append(y)
                ends.append(end[: len(starts)])
            x = concat(outputs, 2) if self.bidirectional else outputs[0]

        finals = [stack(parts)[:, 0] if is_single else stack(parts) for parts in zip(*ends, strict=True)]
        y = x[:, 0] if is_single else x.swapaxes(0, 1) if self.batch_first else x
        return y, tuple(finals) if len(finals) > 1 else finals[0]

    def _starts(self, state: Any, x: Tensor, is_single: bool) -> list[Tensor]:
        shape = (self.num_layers * len(self._directions), x.shape[1], self.hidden)
        if state is None:
            return [filled(0, x, shape) for _ in self._states]
        is_pair = isinstance(state, tuple | list) and len(state) == 2
        if len(self._states) == 2 and not is_pair:
            raise DTypeError(f"the state is a pair (h, c), not {type(state).__name__}")
        starts = [as_tensor(part, x.device, x.dtype) for part in (state if len(self._states) == 2 else [state])]
        wanted = (shape[0], shape[2]) if is_single else shape
        for name, start in zip(self._states, starts, strict=True):
            if start.shape != wanted:
                layout = f"(layers * directions, {'' if is_single else 'batch, '}hidden)"
                raise ShapeError(f"the state {name} must be {layout} = {wanted}, not shape {start.shape}")
        return [start.reshape(shape) for start in starts]


def _checked_lengths(lengths: TensorLike, x: Tensor, is_single: bool) -> Tensor:
    lengths, (steps, batch, _) = as_tensor(lengths, x.device), x.shape
    if lengths.shape != (batch,) and (lengths.shape or not is_single):
        raise ShapeError(f"a batch of {batch} sequences needs a length for each, but got shape {lengths.shape}")
    if lengths.size and lengths.dtype not in dtypes.INTEGERS:
        raise DTypeError(f"lengths must be integers, not {lengths.dtype}")
    return CheckRange(range(steps + 1), "length")(cast(lengths, dtypes.int64).reshape(batch))


class RNN(_Recurrent):
    """h = tanh(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh) at each step, or the same with "relu".

    `dropout` acts between stacked layers. A call takes `x`, and perhaps `h` and `lengths`, and gives (outputs, h).
    """

    _gates = 1

    @without_input_size("hidden")
    def __init__(
        self,
        hidden: int,
        *,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__(
            hidden,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
        )
        self.nonlinearity = as_choice(nonlinearity, "nonlinearity", ("tanh", "relu"))

    @property
    def _cell(self) -> str:
        return self.nonlinearity


class LSTM(_Recurrent):
    """Long short-term memory, with gates in the order input, forget, cell, output. Its state is a pair (h, c)."""

    _gates = 4
    _states = ("h", "c")
    _cell = "lstm"


class GRU(_Recurrent):
    """Gated recurrent units, with gates in the order reset, update, new. It is called as `RNN` is."""

    _gates = 3
    _cell = "gru"
