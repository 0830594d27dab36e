"""Recurrent layers."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, ClassVar

from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.operands import as_tensor, cast, promoted
from lionet._array.shapes import concat, stack
from lionet._checks import as_choice, as_count, as_fraction
from lionet._engine.core import DType, Shape, Tensor, TensorLike, apply, dtypes
from lionet._engine.core.ranges import span
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.views import filled
from lionet._host.errors import DTypeError, ShapeError
from lionet._layers.members import pending_of
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._lazy import LazyLayer, not_yet_made
from lionet.nn._state import Parameter


class _Recurrent(LazyLayer):
    """Layer k has `weight_ih_l{k}`, `weight_hh_l{k}`, `bias_ih_l{k}`, `bias_hh_l{k}`, and perhaps `..._reverse`."""

    _gates: ClassVar[int]

    def __init__(
        self, hidden: int, num_layers: int, bias: bool, batch_first: bool, dropout: float, bidirectional: bool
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

    @property
    def _widths(self) -> dict[str, int]:
        """Of each part of the state. The outputs of a direction are as wide as h."""
        return {"h": self.hidden}

    def _shapes(self, features: int = 0) -> dict[str, Shape]:
        """Of each kind of tensor, in one direction of a layer whose steps have this many features."""
        rows = self._gates * self.hidden
        biases: dict[str, Shape] = {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        return {"weight_ih": (rows, features), "weight_hh": (rows, self._widths["h"]), **biases}

    def _declared(self) -> list[str]:
        return [
            _name(kind, *part) for part in product(range(self.num_layers), self._directions) for kind in self._shapes()
        ]

    def __getattr__(self, name: str) -> Any:
        if pending_of(self) and name.startswith(("weight_", "bias_")) and name in self._declared():
            raise not_yet_made(type(self), name)
        return object.__getattribute__(self, name)

    def _check(self, x: Tensor) -> None:
        if x.ndim not in (2, 3) or x.shape[1 if x.ndim == 3 and self.batch_first else 0] == 0:
            layout = "(batch, steps, features)" if self.batch_first else "(steps, batch, features)"
            raise ShapeError(f"expected {layout} or (steps, features) with at least one step, but got shape {x.shape}")

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        self._check(x)
        for level, reverse in product(range(self.num_layers), self._directions):
            features = len(self._directions) * self._widths["h"] if level else x.shape[-1]
            for kind, shape in self._shapes(features).items():
                name = _name(kind, level, reverse)
                yield name, self._uniform_parameter(name, shape, 1 / math.sqrt(self.hidden), dtype, x.device)

    def forward(self, x: Tensor, state: Any = None, *, lengths: TensorLike | None = None) -> tuple[Tensor, Any]:
        """The last layer's outputs (steps, batch, directions * hidden), and the state after the last step.

        With `batch_first`, the batch comes first in `x` and in the outputs. The state is (layers * directions,
        batch, hidden), and starts as zeros unless given. With `lengths` (batch,), each sequence stops at its own
        length, where the reverse direction starts; its outputs after that are zeros.
        """
        x = as_tensor(x)
        self._check(x)
        unbatched = x.ndim == 2
        x = x[:, None] if unbatched else x.swapaxes(0, 1) if self.batch_first else x
        first_weight = getattr(self, _name("weight_ih", 0, reverse=False))
        if x.shape[2] != first_weight.shape[1]:
            raise ShapeError(f"expected {first_weight.shape[1]} features in each step, but got {x.shape[2]}")
        x = promoted(x, first_weight, floating=True)[0]
        starts = self._initial_state(state, x, unbatched)
        limits = None if lengths is None else _checked_lengths(lengths, x, unbatched)

        ends: list[Sequence[Tensor]] = []
        for level in range(self.num_layers):
            x = functional.dropout(x, self.dropout, training=self.training) if level else x
            outputs = []
            for reverse in self._directions:
                weights = {kind: getattr(self, _name(kind, level, reverse)) for kind in self._shapes()}
                y, end = self._scan(x, weights, [start[len(ends)] for start in starts], limits, reverse)
                outputs.append(y)
                ends.append(end)
            x = concat(outputs, 2) if self.bidirectional else outputs[0]

        finals = [stack(parts)[:, 0] if unbatched else stack(parts) for parts in zip(*ends, strict=True)]
        y = x[:, 0] if unbatched else x.swapaxes(0, 1) if self.batch_first else x
        return y, tuple(finals) if len(finals) > 1 else finals[0]

    def _scan(
        self, x: Tensor, weights: dict[str, Tensor], state: list[Tensor], lengths: Tensor | None, reverse: bool
    ) -> tuple[Tensor, list[Tensor]]:
        """One direction of one layer: its outputs, and the state after its last step."""
        if self.bias:
            biases = [weights["bias_ih"], weights["bias_hh"]]
        else:
            biases = [filled(0, x, (self._gates * self.hidden,))] * 2
        operands = promoted(x, weights["weight_ih"], weights["weight_hh"], *biases, *state)
        y, *end = apply(Recurrent(self._cell, reverse), *operands, *([] if lengths is None else [lengths]))
        return y, end[: len(state)]

    def _initial_state(self, state: Any, x: Tensor, unbatched: bool) -> list[Tensor]:
        """Each part of the first state, with a batch axis."""
        count, batch = self.num_layers * len(self._directions), x.shape[1]
        if state is None:
            return [filled(0, x, (count, batch, width)) for width in self._widths.values()]
        if len(self._widths) == 1:
            state = [state]
        elif not isinstance(state, tuple | list) or len(state) != 2:
            raise DTypeError(f"the state is a pair (h, c), not {type(state).__name__}")
        starts = []
        for (name, width), part in zip(self._widths.items(), state, strict=True):
            start, wanted = (
                as_tensor(part, x.device, x.dtype),
                (count, width) if unbatched else (count, batch, width),
            )
            if start.shape != wanted:
                last = "hidden" if width == self.hidden else "proj_size"
                layout = f"(layers * directions, {'' if unbatched else 'batch, '}{last})"
                raise ShapeError(f"the state {name} must be {layout} = {wanted}, not shape {start.shape}")
            starts.append(start.reshape(count, batch, width))
        return starts


def _name(kind: str, level: int, reverse: bool) -> str:
    return f"{kind}_l{level}{'_reverse' if reverse else ''}"


def _checked_lengths(lengths: TensorLike, x: Tensor, unbatched: bool) -> Tensor:
    lengths, (steps, batch, _) = as_tensor(lengths, x.device), x.shape
    if lengths.shape != (batch,) and (lengths.shape or not unbatched):
        raise ShapeError(f"a batch of {batch} sequences needs a length for each, but got shape {lengths.shape}")
    if lengths.size and lengths.dtype not in dtypes.INTEGERS:
        raise DTypeError(f"lengths must be integers, not {lengths.dtype}")
    return CheckRange(span(steps + 1), "length")(cast(lengths, dtypes.int64).reshape(batch))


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
        super().__init__(hidden, num_layers, bias, batch_first, dropout, bidirectional)
        self.nonlinearity = as_choice(nonlinearity, "nonlinearity", ("tanh", "relu"))

    @property
    def _cell(self) -> str:
        return self.nonlinearity


class LSTM(_Recurrent):
    """Long short-term memory, with gates in the order input, forget, cell, output. Its state is a pair (h, c).

    With a `proj_size`, `weight_hr_l{k}` projects h, and so the outputs, to that width. That saves weights, not time.
    """

    _gates = 4
    _cell = "lstm"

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
        proj_size: int = 0,
    ) -> None:
        super().__init__(hidden, num_layers, bias, batch_first, dropout, bidirectional)
        self.proj_size = as_count(proj_size, "proj_size", least=0)

    @property
    def _widths(self) -> dict[str, int]:
        return {"h": self.proj_size or self.hidden, "c": self.hidden}

    def _shapes(self, features: int = 0) -> dict[str, Shape]:
        shapes = super()._shapes(features)
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden)
        return shapes

    def _scan(
        self, x: Tensor, weights: dict[str, Tensor], state: list[Tensor], lengths: Tensor | None, reverse: bool
    ) -> tuple[Tensor, list[Tensor]]:
        if not self.proj_size:
            return super()._scan(x, weights, state, lengths, reverse)
        # The projection folds into weight_hh, which leaves a plain LSTM whose outputs are projected afterwards.
        # The given h is not such a projection, so it enters as further features of the first step.
        (h, c), projection = state, weights["weight_hr"]
        folded = {
            "weight_ih": concat([weights["weight_ih"], weights["weight_hh"]], 1),
            "weight_hh": weights["weight_hh"] @ projection,
        }
        x = concat([x, where(_is_first_step(x, lengths, reverse), h, 0)], 2)
        y, (unprojected, c) = super()._scan(x, weights | folded, [filled(0, c), c], lengths, reverse)
        last = functional.linear(unprojected, projection)
        return functional.linear(y, projection), [last if lengths is None else where(lengths[:, None] > 0, last, h), c]


def _is_first_step(x: Tensor, lengths: Tensor | None, reverse: bool) -> Tensor:
    """(steps, batch or 1, 1)."""
    steps = positions((len(x), 1, 1), x.device)
    if not reverse:
        return steps == 0
    return steps[::-1] == 0 if lengths is None else steps == lengths[:, None] - 1


class GRU(_Recurrent):
    """Gated recurrent units, with gates in the order reset, update, new. It is called as `RNN` is."""

    _gates = 3
    _cell = "gru"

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
        super().__init__(hidden, num_layers, bias, batch_first, dropout, bidirectional)
