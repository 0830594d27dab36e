"""One layer and direction of a recurrent network, with PyTorch's formulas and order of gates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lionet._engine.core import Array, DType, Grads, Spec, Tensor, apply, dtypes
from lionet._engine.core.context import Precision, context
from lionet._engine.core.op import ALL_OUTPUTS, Autocasted, RandomInput, Sample, Saves, primitive
from lionet._engine.ops.composite import Composite, Fused, Pullback
from lionet._engine.ops.elementwise import Copy, Iota, Where, only_where, widened
from lionet._engine.ops.functions import Sigmoid
from lionet._engine.ops.matmul import MatMul, as_rows
from lionet._engine.ops.precision import MixedGemm, are_eligible, rounded
from lionet._engine.ops.scan import parted, scan
from lionet._engine.ops.views import Concat, filled
from lionet._host.errors import DTypeError

_sigmoid = Sigmoid()


def _tanh_cell(total: Tensor, h: Tensor) -> Sequence[Tensor]:
    return (total.tanh(),)


def _relu_cell(total: Tensor, h: Tensor) -> Sequence[Tensor]:
    return (total.relu(),)


def _lstm_cell(i: Tensor, f: Tensor, g: Tensor, o: Tensor, h: Tensor, c: Tensor) -> Sequence[Tensor]:
    c = _sigmoid(f) * c + _sigmoid(i) * g.tanh()
    return _sigmoid(o) * c.tanh(), c


def _gru_cell(*inputs: Tensor) -> Sequence[Tensor]:
    r_h, z_h, n_h, r_x, z_x, n_x, h = inputs
    n = (n_x + _sigmoid(r_x + r_h) * n_h).tanh()
    return (n + _sigmoid(z_x + z_h) * (h - n),)


class _Cell(NamedTuple):
    update: Callable[..., Sequence[Tensor]]  # from the gates and the state to the next state
    gates: int
    states: int = 1
    sums: bool = True  # whether `update` needs only the sum of what the input and the state give to each gate


_CELLS = {
    "tanh": _Cell(_tanh_cell, 1),
    "relu": _Cell(_relu_cell, 1),
    "lstm": _Cell(_lstm_cell, 4, states=2),
    "gru": _Cell(_gru_cell, 3, sums=False),
}


def _sample(cell: str, *lengths: RandomInput, reverse: bool = False) -> Sample:
    rows = 5 * _CELLS[cell].gates
    weights = [RandomInput(shape, -0.5, 0.5) for shape in ((rows, 2), (rows, 5), (rows,), (rows,))]
    return Sample((4, 3, 2), *weights, *[(3, 5)] * _CELLS[cell].states, *lengths, cell=cell, reverse=reverse)


def _with_mixed_gemms(op: "Recurrent", precision: Precision, inputs: tuple[Tensor, ...]) -> Autocasted:
    """The gates and the states stay float32 from step to step."""
    floats = inputs[: 5 + _CELLS[op.cell].states]
    if not are_eligible(floats):
        return op, inputs
    return replace(op, half=precision.operands), (*map(widened, floats), *inputs[len(floats) :])


def _matmul(a: Tensor, b: Tensor, half: DType | None) -> Tensor:
    return a @ b if half is None else MixedGemm(MatMul(), Precision(half, dtypes.float32))(a, b)


@primitive
class Recurrent(Composite):
    """Takes x (steps, batch, in), w_ih, w_hh, b_ih, b_hh, the states h and perhaps c, and perhaps lengths (batch,).

    Gives all of h, which is 0 past a sequence's length, and the last states. What follows those is for the gradient:
    each step's gates, and the states that went into it.
    """

    cell: str
    reverse: bool = False
    half: DType | None = None  # under autocast, the type of the GEMMs' operands and of the results
    autocast = _with_mixed_gemms
    saves = Saves.BOTH
    differentiable_outputs = ALL_OUTPUTS
    samples = (_sample("lstm"), _sample("gru", RandomInput((3,), 1, 4, dtypes.int64), reverse=True))

    def infer(self, *inputs: Any) -> tuple[Spec, ...]:
        cell = _CELLS[self.cell]
        (x, *weights), states, lengths = parted(inputs, 5, cell.states)
        self.require(x.ndim == 3 and x.shape[0] > 0, "an input (steps, batch, in) with at least one step", x)
        (steps, batch, width), hidden = x.shape, weights[1].shape[-1]
        rows = cell.gates * hidden
        fits = [each.shape for each in weights] == [(rows, width), (rows, hidden), (rows,), (rows,)]
        self.require(fits, "weights and biases that fit the input", x, *weights)
        self.require([h.shape for h in states] == [(batch, hidden)] * cell.states, "states (batch, hidden)", x, *states)
        self.require([each.shape for each in lengths] in ([], [(batch,)]), "a length for each sequence", x, *lengths)
        if lengths and lengths[0].dtype not in dtypes.INTEGERS:
            raise DTypeError(f"{self.name} needs lengths that are integers, but got {lengths[0].dtype}")
        dtype = self.common_dtype(x, *weights, *states)
        kept = [Spec((steps, batch, size), dtypes.working(dtype)) for size in (rows, *[hidden] * cell.states)]
        dtype = dtype if self.half is None else self.half
        return Spec((steps, batch, hidden), dtype), *[Spec((batch, hidden), dtype)] * cell.states, *kept

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        x, w_ih, w_hh = inputs[:3]
        return 2 * x.shape[0] * x.shape[1] * (w_ih.size + w_hh.size)

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        cell = _CELLS[self.cell]
        (x, w_ih, w_hh, b_ih, b_hh), states, lengths = parted(inputs, 5, cell.states)
        x, w_ih, w_hh = (rounded(each, self.half) for each in (x, w_ih, w_hh))
        found = {}
        for t in range(len(x))[:: -1 if self.reverse else 1]:
            is_live = (t < lengths[0])[:, None] if lengths else True
            from_x = np.where(is_live, x[t], 0) @ w_ih.T + b_ih
            from_h = rounded(states[0], self.half) @ w_hh.T + b_hh
            new_states = _step_in_numpy(self.cell, from_x, from_h, *states)
            found[t] = (np.where(is_live, new_states[0], 0), from_h + from_x if cell.sums else from_h, *states)
            states = [np.where(is_live, new, old) for new, old in zip(new_states, states, strict=True)]
        ys, *kept = map(np.stack, zip(*(found[t] for t in range(len(x))), strict=True))
        return ys, *states, *kept

    def _operands(self, inputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        """The input and the weights, the states, and perhaps which steps count, all in the type to compute in."""
        (x, *weights), states, lengths = parted(inputs, 5, _CELLS[self.cell].states)
        positions = apply(Iota((x.shape[0], 1, 1)), device=x.device)[0] if lengths else x
        live = [positions < each.astype(dtypes.int64).reshape(1, each.size, 1) for each in lengths]
        x = only_where(live[0], x) if live else x  # padding may hold anything
        return [[widened(each) for each in (x, *weights)], [widened(each) for each in states], live]

    def _step_op(self, step: Callable[..., Sequence[Tensor]], masks: int) -> Fused:
        return Fused(step, (("kind", self.cell), ("masks", masks), ("half", self.half)))

    def _narrowed(self, x: Tensor) -> Tensor:
        return x if self.half is None else x.astype(self.half)

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        (x, w_ih, w_hh, b_ih, b_hh), states, live = self._operands(inputs)
        sums = _CELLS[self.cell].sums
        from_x = _matmul(x, w_ih.T, self.half) + (b_ih + b_hh if sums else b_ih)
        constants = [Copy((0, 1))(self._narrowed(w_hh.T))] + ([] if sums else [b_hh])
        step = self._step_op(_step, len(live))
        last, (ys, *kept) = scan(step, states, [from_x, *live], constants, reverse=self.reverse)
        return *(self._narrowed(each.astype(inputs[0].dtype)) for each in (ys, *last)), *kept

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        """The loop finds only the gradients of the gates. Those of the weights are then two large GEMMs."""
        cell = _CELLS[self.cell]
        used = 1 + cell.states
        if context.taping or any(dy is not None for dy in dys[used:]):
            return self.derived_backward(dys, xs)
        (x, w_ih, w_hh, b_ih, _), _, live = self._operands(xs)
        seeds = [filled(0, y) if dy is None else dy for dy, y in zip(dys[:used], ys, strict=False)]
        dall, *dlast = (seed.astype(x.dtype) for seed in seeds)
        gates, *states = ys[used:]
        from_x = [] if cell.sums else [_matmul(x, w_ih.T, self.half) + b_ih]
        step = self._step_op(_step_back, len(live))
        sequences = [dall, gates, *from_x, *states, *live]
        dstates, dgates = scan(step, dlast, sequences, [self._narrowed(w_hh)], reverse=not self.reverse)
        dfrom_h, dfrom_x = as_rows(dgates[0]), as_rows(dgates[-1])
        dtype = xs[0].dtype
        return (
            lambda: _matmul(dfrom_x, w_ih, self.half).reshape(x.shape).astype(dtype),
            lambda: _matmul(dfrom_x.T, as_rows(x), self.half).astype(dtype),
            lambda: _matmul(dfrom_h.T, as_rows(states[0]), self.half).astype(dtype),
            lambda: dfrom_x.sum(0).astype(dtype),
            lambda: dfrom_h.sum(0).astype(dtype),
            *(each.astype(dtype) for each in dstates),
            *[None] * len(live),
        )


def _split(cell: _Cell, *joined: Tensor) -> list[Tensor]:
    width = joined[0].shape[1] // cell.gates
    return [each[:, gate * width : (gate + 1) * width] for each in joined for gate in range(cell.gates)]


def _advance(*inputs: Tensor, kind: str, masks: int) -> Sequence[Tensor]:
    """From the gates, the state and perhaps a mask: the next state, and the output."""
    cell = _CELLS[kind]
    given, live = parted(inputs, len(inputs) - masks)
    new_states = cell.update(*given)
    if not live:
        return *new_states, new_states[0]
    held = [Where()(live[0], new, old) for new, old in zip(new_states, given[-cell.states :], strict=True)]
    return *held, only_where(live[0], new_states[0])


def _step(*inputs: Tensor, kind: str, masks: int, half: DType | None) -> Sequence[Tensor]:
    cell = _CELLS[kind]
    states, (from_x,), live, (weight, *bias) = parted(inputs, cell.states, 1, masks)
    gates = _matmul(states[0], weight, half) + (from_x if cell.sums else bias[0])
    parts = _split(cell, gates) if cell.sums else _split(cell, gates, from_x)
    return *_advance(*parts, *states, *live, kind=kind, masks=masks), gates, *states


def _step_back(*inputs: Tensor, kind: str, masks: int, half: DType | None) -> Sequence[Tensor]:
    cell = _CELLS[kind]
    seeds, joined, states, live, (weight,) = parted(inputs, cell.states + 1, 1 if cell.sums else 2, cell.states, masks)
    given = [*_split(cell, *joined), *states]
    advance = Fused(_advance, (("kind", kind), ("masks", masks)))
    pullback = Pullback(advance, (True,) * len(given) + (False,) * masks, (True,) * len(seeds))
    *dparts, (dh, *dothers) = parted(apply(pullback, *given, *live, *seeds), *[cell.gates] * len(joined))
    dgates = [Concat(1)(*parts) for parts in dparts]
    return _matmul(dgates[0], weight, half) + dh, *dothers, *dgates


def _step_in_numpy(kind: str, from_x: Array, from_h: Array, h: Array, *c: Array) -> Sequence[Array]:
    sigmoid = _sigmoid.reference
    if kind == "lstm":
        i, f, g, o = np.split(from_x + from_h, 4, axis=1)
        c_next = sigmoid(f) * c[0] + sigmoid(i) * np.tanh(g)
        return sigmoid(o) * np.tanh(c_next), c_next
    if kind == "gru":
        r, z, _ = np.split(sigmoid(from_x + from_h), 3, axis=1)
        n_x, n_h = (np.split(each, 3, axis=1)[2] for each in (from_x, from_h))
        n = np.tanh(n_x + r * n_h)
        return ((1 - z) * n + z * h,)
    return (np.tanh(from_x + from_h) if kind == "tanh" else np.maximum(from_x + from_h, 0),)
