"""RNN, LSTM and GRU. The usual forms are Lionet's own op, and the others a scan over ONNX's formulas."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from lionet._array import shapes
from lionet._array.creation import positions, zeros
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import Tensor, apply, dtypes
from lionet._engine.core.op import ALL_OUTPUTS
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.scan import parted, scan
from lionet._host.errors import ArgumentError, ShapeError
from lionet._onnx.importer.operators import elementwise
from lionet._onnx.importer.registry import Fixed, Reals, Weight, operator


def _affine(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * x + beta


def _scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return alpha * (beta * x).tanh()


_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float]]] = {  # with their default settings
    **{name.lower(): (elementwise.UNARY[name], {}) for name in ("Relu", "Sigmoid", "Softplus", "Tanh")},
    "affine": (_affine, {"alpha": 1.0, "beta": 0.0}),
    "elu": (elementwise.elu, {"alpha": 1.0}),
    "hardsigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (elementwise.leaky_relu, {"alpha": 0.01}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1.0, "beta": 1.0}),
    "softsign": (elementwise.softsign, {}),
    "thresholdedrelu": (elementwise.thresholded_relu, {"alpha": 1.0}),
}
_Activation = tuple[str, tuple[tuple[str, float], ...]]


class _CellType(NamedTuple):
    activations: tuple[str, ...]
    gates: tuple[int, ...]  # ONNX's gates, in Lionet's order
    states: int = 1


_CELL_TYPES = {
    "RNN": _CellType(("tanh",), (0,)),
    "GRU": _CellType(("sigmoid", "tanh"), (1, 0, 2)),
    "LSTM": _CellType(("sigmoid", "tanh", "tanh"), (0, 2, 3, 1), states=2),
}


@dataclass(frozen=True)
class _CellStep(Composite):
    """From the states, the projected input, a mask and the weights, to the new states and the output."""

    kind: str
    activations: tuple[_Activation, ...]
    clip: float | None
    couples_gates: bool
    resets_last: bool
    differentiable_outputs = ALL_OUTPUTS

    @property
    def native_cell(self) -> str | None:
        """The cell of Lionet's own op that computes the same."""
        names = tuple(name for name, _ in self.activations)
        if self.clip is not None or self.couples_gates or (self.kind == "GRU" and not self.resets_last):
            return None
        if self.kind == "RNN":
            return names[0] if names[0] in ("tanh", "relu") else None
        return self.kind.lower() if names == _CELL_TYPES[self.kind].activations else None

    def activate(self, place: int, x: Tensor, *, clips: bool = True) -> Tensor:
        name, settings = self.activations[place]
        return _ACTIVATIONS[name][0](x.clip(-self.clip, self.clip) if self.clip and clips else x, **dict(settings))

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        states, (from_x, is_live, weight, bias, peepholes) = parted(inputs, _CELL_TYPES[self.kind].states)
        from_h = states[0] @ weight.T + bias
        if self.kind == "RNN":
            moved = [self.activate(0, from_x + from_h)]
        elif self.kind == "GRU":
            moved = [self.gru(states[0], from_x, from_h, weight, bias)]
        else:
            moved = self.lstm(from_x + from_h, states[1], peepholes)
        return *(where(is_live, new, old) for new, old in zip(moved, states, strict=True)), where(is_live, moved[0], 0)

    def gru(self, h: Tensor, from_x: Tensor, from_h: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        last = slice(2 * h.shape[1], None)
        z, reset = (self.activate(0, gate) for gate in shapes.split(from_x + from_h, 3, 1)[:2])
        recurrent = reset * from_h[:, last] if self.resets_last else (reset * h) @ weight[last].T + bias[last]
        return (1 - z) * self.activate(1, from_x[:, last] + recurrent) + z * h

    def lstm(self, gates: Tensor, c: Tensor, peepholes: Tensor) -> list[Tensor]:
        i, o, f, g = shapes.split(gates, 4, 1)
        p_i, p_o, p_f = shapes.split(peepholes, 3)
        i = self.activate(0, i + p_i * c)
        f = 1 - i if self.couples_gates else self.activate(0, f + p_f * c)
        c = f * c + i * self.activate(1, g)
        return [self.activate(0, o + p_o * c) * self.activate(2, c, clips=False), c]


def _unsupported_settings(attributes: Mapping[str, Any]) -> Iterator[str]:
    for name in attributes.get("activations", ()):
        if name.lower() not in _ACTIVATIONS:
            yield f"the activation {name!r}"
    if not attributes.get("clip", 1) > 0:
        yield "a clip that is not positive"


def _activations(names: Sequence[str], alphas: Reals, betas: Reals) -> list[_Activation]:
    """Each takes the next alpha and beta, if it has any."""
    given, found = {"alpha": iter(alphas), "beta": iter(betas)}, []
    for name in map(str.lower, names):
        found.append((name, tuple((key, next(given[key], value)) for key, value in _ACTIVATIONS[name][1].items())))
    return found


def _recurrent(
    kind: str,
    /,
    x: Tensor,
    w: Weight,
    r: Weight,
    b: Weight | None = None,
    lengths: Fixed | None = None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    peepholes: Weight | None = None,
    *,
    direction: Literal["forward", "reverse", "bidirectional"],
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    activations: Sequence[str] = (),
    activation_alpha: Reals = (),
    activation_beta: Reals = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    usual, gates, count = _CELL_TYPES[kind]
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if x.ndim != 3 or r.ndim != 3 or not len(w) == len(r) == len(reversals) or hidden_size not in (None, r.shape[2]):
        raise ShapeError(f"weights of shapes {w.shape} and {r.shape} do not fit its attributes and input {x.shape}")
    functions = _activations(activations or usual * len(reversals), activation_alpha, activation_beta)
    if len(functions) < len(usual) * len(reversals):
        raise ArgumentError(f"it needs {len(usual)} activations for each direction, not {activations}")
    if layout:  # the batch comes first
        x = x.swapaxes(0, 1)
        h, c = (None if state is None else state.swapaxes(0, 1) for state in (h, c))
    (steps, batch, _), hidden, blank = x.shape, r.shape[2], partial(zeros, dtype=x.dtype, device=x.device)
    b = blank((len(r), 2 * len(gates) * hidden)) if b is None else b
    states = [blank((len(r), batch, hidden)) if state is None else state for state in (h, c)[:count]]
    limits = [] if lengths is None else [CheckRange(range(steps + 1), "length")(cast(lengths, dtypes.int64))]

    results = []
    for side, reverse in enumerate(reversals):
        own = tuple(functions[side * len(usual) :][: len(usual)])
        step = _CellStep(kind, own, clip, bool(input_forget), bool(linear_before_reset))
        weights, starts = [w[side], r[side], *shapes.split(b[side], 2)], [state[side] for state in states]
        if (cell := step.native_cell) and peepholes is None:
            ordered = [shapes.concat([shapes.split(each, len(gates))[gate] for gate in gates]) for each in weights]
            results.append(apply(Recurrent(cell, reverse), x, *ordered, *starts, *limits)[: 1 + count])
        else:
            is_live = positions((steps, 1, 1), x.device) < (limits[0][:, None] if limits else steps)
            constants = [weights[1], weights[3], blank(3 * hidden) if peepholes is None else peepholes[side]]
            last, ys = scan(step, starts, [x @ weights[0].T + weights[2], is_live], constants, reverse=reverse)
            results.append((*ys, *last))
    outputs, *finals = zip(*results, strict=True)
    y = shapes.stack(outputs, 1)
    return shapes.moveaxis(y, 2, 0) if layout else y, *(shapes.stack(sides, layout) for sides in finals)


for _kind in _CELL_TYPES:
    operator(_kind, find_unsupported=_unsupported_settings)(partial(_recurrent, _kind))
