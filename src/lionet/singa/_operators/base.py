"""`autograd.Operator`. Lionet's tape computes the gradients; the operators' edges tell which parameters need one."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import lionet as ln
from lionet._array.operands import cast
from lionet._engine.core import tape
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import source_of, tensor_of, value_of
from lionet._engine.core.value import Placed
from lionet._host.errors import DTypeError, GradientError
from lionet.singa._checks import listed
from lionet.singa._raw import Raw, moved, operand
from lionet.singa._tensor import Dummy, Tensor, native
from lionet.singa._types import Native

_next_number = itertools.count().__next__


class _Mode:
    """The variable `autograd.training`, which programs assign to, for the modules that `autograd` imports."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"training": False}  # `autograd` replaces this with its own globals

    @property
    def training(self) -> bool:
        return bool(self.namespace["training"])

    @training.setter
    def training(self, flag: bool) -> None:
        self.namespace["training"] = flag


mode = _Mode()


class Edge(NamedTuple):
    """An input of an operator, and where it came from."""

    creator: Operator | Dummy
    index: int  # type: ignore[assignment]  # which of the creator's outputs
    tensor: Tensor | None  # kept only for a leaf or a parameter
    source: tape.Source
    is_parameter: bool
    propagates: bool  # whether gradients go on to the creator

    @staticmethod
    def to(x: Tensor) -> Edge:
        creator = x.creator or Dummy(x)
        is_leaf = not isinstance(creator, Operator)
        propagates = not is_leaf and x.requires_grad and creator.requires_grad and not x._tape_source[0].is_leaf
        tensor = x if is_leaf or x.stores_grad else None
        return Edge(creator, x._index, tensor, x._tape_source, x.stores_grad, propagates)


class Operator:
    """A differentiable operation. Subclasses define `forward` and `backward`, both on raw tensors."""

    name = ""
    src: Sequence[Edge] = ()  # one for each input
    requires_grad = False
    _specs: Sequence[Placed] = ()  # of the outputs
    _seed: tuple[Native, float] | None = None  # while a gradient starts here from a number: as a tensor, and as it is

    def __init__(self, name: str | None = None) -> None:
        self.name = name or f"{type(self).__name__}#{_next_number()}"

    def forward(self, *xs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward()")

    def backward(self, *dys: Any) -> Any:
        raise GradientError(f"{type(self).__name__} defines no backward(), so it has no gradient")

    def __call__(self, *xs: Tensor) -> tuple[Tensor, ...]:
        if self._specs:  # used already, and its first results still need what it has kept
            fresh = copy.copy(self)
            fresh.name, fresh._specs = "", ()
            return fresh(*xs)
        inputs = [native(x) for x in xs]
        Operator.__init__(self, self.name)
        self.src = [Edge.to(x) for x in xs]
        self.requires_grad = any(x.requires_grad for x in xs)
        with changed(taping=context.taping and mode.training):
            if context.taping:
                for x, edge in zip(inputs, self.src, strict=True):
                    _attach(x, edge)
            raws, results = self._run(xs, inputs)
        self._specs = [spec_of(y) for y in results]
        outputs = []
        for index, (raw, result) in enumerate(zip(raws, results, strict=True)):
            y = Tensor(data=raw, requires_grad=self.requires_grad, creator=self, name=f"{self.name}:{index}")
            y._index, y._tape_source = index, source_of(result) or y._tape_source
            outputs.append(y)
        return tuple(outputs)

    def _run(self, xs: Sequence[Tensor], inputs: list[Native]) -> tuple[Sequence[Raw], Sequence[Native]]:
        """The outputs, and the same on the tape."""
        raws = listed(self.forward(*(x.data for x in xs)))
        if not all(isinstance(raw, Raw) for raw in raws):
            raise DTypeError(f"{type(self).__name__}.forward() must return raw tensors, like those that it gets")
        results = [raw._read() for raw in raws]
        specs, devices = [spec_of(x) for x in inputs], [raw.device() for raw in raws]

        def backward(_: tape.Entry, dys: Sequence[Native | None]) -> tape.Grads:
            given: list[Raw | float] = [
                Raw._of(ln.zeros(spec.shape, spec.dtype, device=spec.device) if dy is None else dy, device)
                for dy, spec, device in zip(dys, self._specs, devices, strict=True)
            ]
            if self._seed is not None and dys[0] is self._seed[0]:
                given[0] = self._seed[1]
            return self._checked_gradients(listed(self.backward(*given)), specs)

        if context.taping:
            tape.record(inputs, results, backward)
        return [raw._shared() for raw in raws], results

    def _checked_gradients(self, grads: Sequence[Any], specs: Sequence[Placed]) -> list[Native | None]:
        fits = len(grads) == len(specs) and all(
            dx is None or (isinstance(dx, Raw) and dx.Size() == spec.size)
            for dx, spec in zip(grads, specs, strict=True)
        )
        if not fits:
            given = [dx.shape() if isinstance(dx, Raw) else type(dx).__name__ for dx in grads]
            raise GradientError(
                f"{type(self).__name__}.backward() must return a raw tensor for each input, of shapes "
                f"{[spec.shape for spec in specs]}, but gave {given}"
            )
        return [dx and conformed(dx._read(), spec) for dx, spec in zip(grads, specs, strict=True)]


class BuiltinOperator(Operator):
    """An operator that is a function of Lionet's tensors, and has that function's gradient."""

    _differentiable: ClassVar[bool] = True
    _taped: tuple[list[Native], list[Native]] | None = None  # its inputs and outputs, as places on the tape

    def _compute(self, *xs: Native) -> Native | Sequence[Native]:
        raise NotImplementedError(f"{type(self).__name__} must define _compute()")

    def _run(self, xs: Sequence[Tensor], inputs: list[Native]) -> tuple[Sequence[Raw], Sequence[Native]]:
        if (type(self).forward, type(self).backward) != (BuiltinOperator.forward, BuiltinOperator.backward):
            return super()._run(xs, inputs)
        return self._apply([x.data for x in xs], inputs)

    def _apply(self, raws: Sequence[Raw], inputs: list[Native]) -> tuple[Sequence[Raw], Sequence[Native]]:
        self._device = raws[0].device() if raws else None
        results = [y if y.ndim else y.reshape(1) for y in listed(self._compute(*inputs))]
        if not self._differentiable:
            results = [y.detach() for y in results]
        elif context.taping:
            results = [y if y.requires_grad else _with_zero_gradient(inputs, y) for y in results]
            self._taped = [_without_data(x) for x in inputs], [_without_data(y) for y in results]
        return [Raw._of(y, self._device) for y in results], results

    def forward(self, *xs: Raw) -> Any:
        with changed(taping=True):
            raws, _ = self._apply(xs, [tape.watched(x._read()) for x in xs])
        return raws[0] if len(raws) == 1 else tuple(raws)

    def backward(self, *dys: Raw | float) -> Any:
        """The gradient of each input, given those of the outputs: 1.0 by default."""
        if self._taped is None:
            raise no_gradient_error(self)
        inputs, results = self._taped
        if len(dys or [1.0]) != len(results):
            raise GradientError(f"{self.name} needs a gradient for each of its {len(results)} outputs, not {len(dys)}")
        seeds = [conformed(operand(dy), value_of(y)) for dy, y in zip(dys or [1.0], results, strict=True)]
        grads = tape.backpropagate(results, seeds, inputs, create_graph=False, keep=True)
        raws = [
            Raw._of(ln.zeros_like(x) if dx is None else dx, self._device) for x, dx in zip(inputs, grads, strict=True)
        ]
        return raws[0] if len(raws) == 1 else tuple(raws)


def no_gradient_error(op: Operator) -> GradientError:
    if isinstance(op, BuiltinOperator) and not op._differentiable:
        return GradientError(f"{type(op).__name__} has no gradient")
    return GradientError(
        f"{op.name} kept nothing for its gradient: set autograd.training = True, or call the model's train(), "
        "before the forward pass"
    )


def spec_of(x: Native) -> Placed:
    return Placed(x.shape, x.dtype, x.device)


def _without_data(x: Native) -> Native:
    """A tensor's shape, type, device and place on the tape, without its elements."""
    return tensor_of(spec_of(x), source_of(x))


def conformed(gradient: Native | float, spec: Placed) -> Native:
    """A gradient in the shape and type, and on the device, of what it belongs to."""
    if not isinstance(gradient, Native):
        return ln.full(spec.shape, gradient, spec.dtype, device=spec.device)
    if gradient.shape != spec.shape:
        gradient = (ln.reshape if gradient.size == spec.size else ln.broadcast_to)(gradient, spec.shape)
    return cast(moved(gradient, spec.device), spec.dtype)


def _attach(x: Native, edge: Edge) -> None:
    """Give an input its own tape entry, which passes gradients along the edge."""
    origin = tensor_of(value_of(x), edge.source if edge.propagates or edge.is_parameter else None)
    # The tensor may have been moved or converted since its creator made it.
    spec = edge.creator._specs[edge.index] if edge.propagates and isinstance(edge.creator, Operator) else None
    tape.record([origin], [x], lambda _, dys: [dy if dy is None or spec is None else conformed(dy, spec) for dy in dys])


def _with_zero_gradient(inputs: Sequence[Native], y: Native) -> Native:
    """`y` on the tape, with gradients of zero."""
    y, count = y.detach(), len(inputs)
    tape.record(inputs, [y], lambda _, dys: [None] * count)
    return y
