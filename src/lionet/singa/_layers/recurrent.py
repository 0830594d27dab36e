"""The recurrent layers. Each call is one operator, whatever the number of steps."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import lionet as ln
from lionet._checks import as_choice, as_count, as_fraction
from lionet._host.errors import ArgumentError
from lionet.singa._checks import listed, require_shapes
from lionet.singa._layers.base import Layer, ParameterizedLayer, zeros_for
from lionet.singa._layers.packed import CellStack
from lionet.singa._operators import network
from lionet.singa._operators.base import BuiltinOperator, mode
from lionet.singa._operators.registry import REGISTRY
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

_CUDNN_MODES = ("relu", "tanh", "lstm", "gru")  # in the order of their codes


class _RecurrentOperator(BuiltinOperator):
    def __init__(self, function: Callable[..., Native | Sequence[Native]]) -> None:
        super().__init__()
        self.function = function

    def _compute(self, *xs: Native) -> Native | Sequence[Native]:
        return self.function(*xs)


@ln.custom_grad
def unstack_steps(x: Native) -> tuple[tuple[Native, ...], Callable[..., Native]]:
    """`unstack` whose gradient is one `stack`, and not a full-size tensor for each slice."""
    return ln.unstack(x), lambda *dys: ln.stack(dys)


class RNN_Base(Layer):
    """The base of recurrent layers that take a list of steps, and compute one of them in `step_forward`."""

    def step_forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define step_forward()")


class _RecurrentLayer(ParameterizedLayer):
    _input_size_name = "input_size"
    num_layers, bidirectional, bias = 1, False, True  # which decide the names of the parameters

    def _set_stack(self, hidden_size: int, num_layers: int, dropout: float, bidirectional: bool) -> None:
        self.hidden_size, self.num_layers = as_count(hidden_size, "hidden_size"), as_count(num_layers, "num_layers")
        self.dropout, self.bidirectional = as_fraction(dropout, "dropout"), bool(bidirectional)

    def _stack(self, cell: str) -> CellStack:
        return CellStack(cell, self.hidden_size, self.num_layers, 1 + self.bidirectional)


class _StepLayer(_RecurrentLayer, RNN_Base):
    """Takes a list of steps (batch, in). With several cells, each state is a list that has a tensor for each."""

    # The attributes behind w_ih, w_hh, b_ih and b_hh, each in the order of Lionet's gates.
    _GROUPS: ClassVar[tuple[tuple[str, ...], ...]]
    _STD: ClassVar[float]
    batch_first: bool

    def _cells(self) -> CellStack:
        raise NotImplementedError

    def _groups(self) -> list[list[list[str]]]:
        """Those for each cell. All but the first cell's have a suffix."""
        layers = ["", *(f"_l{number}" for number in range(1, self.num_layers))]
        suffixes = [layer + way for layer in layers for way in ("", "_reverse")[: 1 + self.bidirectional]]
        groups = self._GROUPS if self.bias else self._GROUPS[:2]
        return [[[name + suffix for name in group] for group in groups] for suffix in suffixes]

    def initialize(self, xs: Sequence[Tensor] | Tensor, *states: Any, **named_states: Any) -> None:
        x = _steps(xs)[0]
        self._initialize_for(x, native(x).shape[-1])

    def _tensor_names(self, *, states: bool) -> Sequence[str]:
        return [name for groups in self._groups() for group in groups for name in group]

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor]:
        tensors = {}
        for groups, width in zip(self._groups(), self._cells().input_widths(input_size), strict=True):
            for group, rows in zip(groups, ([width], [self.hidden_size], [], []), strict=False):
                for name in group:
                    tensor = zeros_for(x, *rows, self.hidden_size)
                    tensors[name] = tensor.gaussian(0, self._STD) if rows else tensor
        return tensors

    def _unroll(self, xs: Sequence[Tensor] | Tensor, *states: Any) -> list[Any]:
        """The list of outputs, and then each state after the last step."""
        steps = _steps(xs)
        self._match_input(steps[0])
        cells = len(self._groups())
        starts = [[state] * cells if isinstance(state, Tensor) else listed(state) for state in states]
        if any(len(start) != cells for start in starts):
            raise ArgumentError(f"a state is one tensor, or a list of one for each of the {cells} cells")
        given = [tensor for start in starts for tensor in start]
        self.device_check(steps[0], *steps, *given)
        count, names = len(steps), self._tensor_names(states=False)

        def compute(*inputs: Native) -> list[Native]:
            x = self._sequence(inputs[:count])
            batch = max([x.shape[1], *(each.shape[0] for each in given if each.ndim() == 2)])  # rows of one repeat
            x = ln.broadcast_to(x, (len(x), batch, x.shape[2]))
            firsts = [ln.broadcast_to(each, (batch, self.hidden_size)) for each in inputs[count:][: len(given)]]
            stacked = [ln.stack(firsts[at : at + cells]) for at in range(0, len(firsts), cells)]
            weights = self._cell_weights(dict(zip(names, inputs[count + len(given) :], strict=True)))
            ys, *ends = self._cells().run(x, weights, stacked, dropout=self.dropout * mode.training)
            return [*unstack_steps(ys), *(each for end in ends for each in unstack_steps(end))]

        outputs = _RecurrentOperator(compute)(*steps, *given, *(getattr(self, name) for name in names))
        ys, ends = list(outputs[: -len(given)]), outputs[-len(given) :]
        return [ys, *(ends[at] if cells == 1 else list(ends[at : at + cells]) for at in range(0, len(ends), cells))]

    def _replaces_step(self, builtin: Callable[..., Any]) -> bool:
        """Whether the program has a `step_forward` of its own, which `forward` must call for each step."""
        return getattr(self.step_forward, "__func__", None) is not builtin

    def _sequence(self, steps: Sequence[Native]) -> Native:
        if len(steps) == 1 and steps[0].ndim == 3:
            return steps[0].swapaxes(0, 1) if self.batch_first else steps[0]
        require_shapes(steps[0].ndim == 2, "expected a list of steps (batch, in)", steps[0])
        return ln.stack(steps)

    def _cell_weights(self, tensors: dict[str, Native]) -> list[list[Native]]:
        cells = [[ln.concat([tensors[name].T for name in group]) for group in groups] for groups in self._groups()]
        return [[*cell, *[ln.zeros_like(cell[0][:, 0].detach())] * (4 - len(cell))] for cell in cells]


def _steps(xs: Sequence[Tensor] | Tensor) -> list[Tensor]:
    if not (steps := listed(xs)):
        raise ArgumentError("a recurrent layer needs at least one step")
    return steps


class RNN(_StepLayer):
    """h = f(x @ Wx + h @ Wh + b). From (xs, h0) it gives (the list of h, the last h)."""

    _GROUPS, _STD = (("Wx",), ("Wh",), ("b",)), 1.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self._set_stack(hidden_size, num_layers, dropout, bidirectional)
        self.input_size, self.bias, self.batch_first = input_size, bias, batch_first
        self.nonlinearity = nonlinearity
        self._cells()  # which checks it

    def _cells(self) -> CellStack:
        return self._stack(as_choice(self.nonlinearity, "nonlinearity", ("tanh", "relu")))

    def step_forward(self, x: Tensor, h: Tensor, Wx: Tensor, Wh: Tensor, b: Tensor | None) -> Tensor:
        total = REGISTRY["add"](network.matmul(x, Wx), network.matmul(h, Wh))
        y: Tensor = REGISTRY[self._cells().cell](total if b is None else network.add_bias(total, b))
        return y

    def forward(self, xs: Sequence[Tensor], h0: Any) -> tuple[Any, ...]:
        if not self._replaces_step(RNN.step_forward):
            return tuple(self._unroll(xs, h0))
        self._match_input((steps := _steps(xs))[0])
        weights: list[Any] = [vars(self).get(name) for name in ("Wx", "Wh", "b")]
        _, *hs = itertools.accumulate(steps, lambda h, x: self.step_forward(x, h, *weights), initial=h0)
        return hs, hs[-1]


class LSTM(_StepLayer):
    """From (xs, (h0, c0)) it gives (the list of h, the last h, the last c)."""

    _GROUPS = tuple(tuple(f"{kind}_{gate}" for gate in "ifgo") for kind in ("Wx", "Wh", "Bx", "Bh"))
    _STD = 0.01

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        nonlinearity: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self._set_stack(hidden_size, num_layers, dropout, bidirectional)
        self.input_size, self.nonlinearity, self.bias, self.batch_first = input_size, nonlinearity, bias, batch_first

    def _cells(self) -> CellStack:
        return self._stack("lstm")

    def step_forward(self, x: Tensor, h: Tensor, c: Tensor) -> tuple[Any, ...]:
        """The next h and c."""
        return tuple(self._unroll([x], h, c)[1:])

    def forward(self, xs: Sequence[Tensor], h0_c0: Sequence[Any]) -> tuple[Any, ...]:
        if len(states := listed(h0_c0)) != 2:
            raise ArgumentError("an LSTM takes its steps, and then its two states as one pair: (h0, c0)")
        if not self._replaces_step(LSTM.step_forward):
            return tuple(self._unroll(xs, *states))
        _, *ends = itertools.accumulate(_steps(xs), lambda hc, x: self.step_forward(x, *hc), initial=tuple(states))
        return [h for h, _ in ends], *ends[-1]


class CudnnRNN(_RecurrentLayer):
    """A stack of cells with one flat W in cuDNN's packing, on any device. It gives only the outputs."""

    _parameters = ("W",)
    W: Tensor

    def __init__(
        self,
        hidden_size: int,
        activation: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0,
        bidirectional: bool = False,
        rnn_mode: str = "lstm",
        use_mask: bool = False,
        return_sequences: bool = True,
    ) -> None:
        super().__init__()
        self._set_stack(hidden_size, num_layers, dropout, bidirectional)
        self.rnn_mode = as_choice(rnn_mode, "rnn_mode", (*_CUDNN_MODES, "vanilla"))
        self.activation = as_choice(activation, "activation", ("tanh", "relu"))
        self.bias, self.batch_first = bias, batch_first
        self.use_mask, self.return_sequences = use_mask, return_sequences

    @property
    def cudnn_rnn_mode(self) -> int:
        return _CUDNN_MODES.index(self.activation if self.rnn_mode == "vanilla" else self.rnn_mode)

    @cudnn_rnn_mode.setter
    def cudnn_rnn_mode(self, code: int) -> None:
        self.rnn_mode = _CUDNN_MODES[code]

    def _own_stack(self) -> CellStack:
        return self._stack(_CUDNN_MODES[self.cudnn_rnn_mode])

    def initialize(self, x: Tensor, hx: Any = None, cx: Any = None, seq_lengths: Any = None) -> None:
        self._initialize_for(x, native(x).shape[-1])

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor]:
        limit = 1 / math.sqrt(self.hidden_size)
        return {"W": zeros_for(x, self._own_stack().packed_size(input_size)).uniform(-limit, limit)}

    def forward(
        self, x: Tensor, hx: Tensor | None = None, cx: Tensor | None = None, seq_lengths: Tensor | None = None
    ) -> Tensor:
        require_shapes(native(x).ndim == 3, "expected a batch of sequences, with three axes", native(x))
        if self.use_mask and seq_lengths is None:
            raise ArgumentError("use_mask needs seq_lengths, an int32 tensor with the length of each sequence")
        optional = {"hx": hx, "cx": cx, "lengths": seq_lengths if self.use_mask else None}
        given = {name: tensor for name, tensor in optional.items() if tensor is not None and native(tensor).size}
        self._match_input(x)
        self.device_check(x, *given.values())

        def compute(x: Native, W: Native, *others: Native) -> Native:
            return self._outputs(x, W, **dict(zip(given, others, strict=True)))

        return _RecurrentOperator(compute)(x, self.W, *given.values())[0]

    def _outputs(
        self, x: Native, W: Native, hx: Native | None = None, cx: Native | None = None, lengths: Native | None = None
    ) -> Native:
        stack = self._own_stack()
        weights = stack.unpack(W, x.shape[2])
        if not self.bias:
            weights = [[*cell[:2], *map(ln.zeros_like, cell[2:])] for cell in weights]
        lengths = None if lengths is None else lengths.flatten().astype(ln.int64)
        steps = (x.swapaxes(0, 1) if self.batch_first else x).astype(W.dtype)
        ys = stack.run(steps, weights, [hx, cx], lengths, self.dropout * mode.training)[0]
        if not self.return_sequences:
            return ys[-1]
        return ys.swapaxes(0, 1) if self.batch_first else ys
