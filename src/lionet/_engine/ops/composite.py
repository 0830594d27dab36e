"""Ops that are written in other ops.

A composite stays one named node until a device lowers it. Run eagerly, it still gets fused kernels.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from lionet._engine.core import Device, DType, Graph, Shape, Spec, Tensor, apply, dtypes, get_device
from lionet._engine.core.context import changed, context
from lionet._engine.core.op import ALL_OUTPUTS, Op
from lionet._engine.core.recording import Recording
from lionet._engine.core.tape import Grads, backpropagate, watched
from lionet._engine.core.value import Placed
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError


class Composite(Op):
    """Subclasses define a pure `decompose(*tensors)`. The shape rule and the gradient follow from it, unless given."""

    accepts = dtypes.FLOATS
    decompose: ClassVar[Callable[..., Tensor | Sequence[Tensor]]]

    def expand(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        with changed(autocast=None):  # the types were settled when this op was applied
            results = self.decompose(*inputs)
        return (results,) if isinstance(results, Tensor) else tuple(results)

    def traced(self, inputs: Sequence[Spec], device: Device) -> Graph:
        """The decomposition as a graph of its own, which must not be changed."""
        return _traced(self, tuple([(spec.shape, spec.dtype) for spec in inputs]), device)

    def infer(self, *inputs: Any) -> Spec | tuple[Spec, ...]:
        device = inputs[0].device if inputs and isinstance(inputs[0], Placed) else get_device("reference")
        return _traced_specs(self, tuple([(spec.shape, spec.dtype) for spec in inputs]), device)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        return super().backward(dys, ys, xs) if hasattr(self, "grad") else self.derived_backward(dys, xs)

    def derived_backward(self, dys: Sequence[Tensor | None], xs: Sequence[Tensor]) -> Grads:
        """The gradients that the decomposition has."""
        wanted = tuple(x.requires_grad for x in xs)
        seeded = tuple(dy is not None for dy in dys)
        gradients = iter(apply(Pullback(self, wanted, seeded), *xs, *(dy for dy in dys if dy is not None)))
        return [next(gradients) if is_wanted else None for is_wanted in wanted]


@functools.lru_cache(maxsize=64)  # enough for a step's shape rules and its passes to share one trace
def _traced(op: Composite, inputs: tuple[tuple[Shape, DType], ...], device: Device) -> Graph:
    recording = Recording()
    tensors = [Tensor._of(recording.argument(Spec(*spec), device)) for spec in inputs]
    with changed(recorder=recording, taping=False), context.unobserved():
        recording.graph.outputs = list(map(recording.read, op.expand(tensors)))
    return recording.graph


@functools.lru_cache(maxsize=4096)
def _traced_specs(op: Composite, inputs: tuple[tuple[Shape, DType], ...], device: Device) -> tuple[Spec, ...]:
    graph = _traced(op, inputs, device)
    for node in graph.nodes:
        if node.op.has_effects:
            raise UnsupportedError(
                f"{node.op.name} has effects, so it cannot be a part of {op.name}: that is dropped if it is not used, "
                "and computed again for its gradient"
            )
    return tuple(Spec(result.shape, result.dtype) for result in graph.outputs)


@dataclass(frozen=True)
class Pullback(Composite):
    """From a composite's inputs and the gradients of its `seeded` outputs, those of its `wanted` inputs."""

    op: Composite
    wanted: tuple[bool, ...]
    seeded: tuple[bool, ...]
    differentiable_outputs = ALL_OUTPUTS

    @property
    def name(self) -> str:
        return f"{self.op.name}Grad"

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        count = len(self.wanted)
        given = iter(inputs[count:])
        seeds = [next(given) if is_seeded else None for is_seeded in self.seeded]
        with changed(taping=True):
            xs = [watched(x) if is_wanted else x for x, is_wanted in zip(inputs, self.wanted, strict=False)]
            ys = self.op.expand(xs)[: len(seeds)]
        targets = [x for x, is_wanted in zip(xs, self.wanted, strict=True) if is_wanted]
        gradients = backpropagate(ys, seeds, targets, create_graph=any(x.requires_grad for x in inputs))
        return [filled(0, x) if dx is None else dx for x, dx in zip(targets, gradients, strict=True)]


@dataclass(frozen=True)
class Fused(Composite):
    """A pure function of tensors as one op. Its other arguments are `settings`, given by keyword."""

    function: Callable[..., Tensor | Sequence[Tensor]]
    settings: tuple[tuple[str, Any], ...] = ()
    differentiable_outputs = ALL_OUTPUTS

    def __eq__(self, other: Any) -> bool:
        """Equal ops share their kernels, so settings such as 0.0 and -0.0, or 1 and 1.0, count as different."""
        is_same_function = type(other) is type(self) and other.function == self.function
        return is_same_function and other.settings == self.settings and _are_alike(other.settings, self.settings)

    @property
    def name(self) -> str:
        return self.function.__name__.strip("_").title().replace("_", "")

    @property
    def table_key(self) -> object:
        return self.function

    def decompose(self, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
        return self.function(*inputs, **dict(self.settings))


def _are_alike(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Whether the items of two equal tuples also agree in their types and in the signs of their zeros."""
    for a, b in zip(first, second, strict=True):
        if a is b:
            continue
        if type(a) is not type(b) or (isinstance(a, tuple) and not _are_alike(a, b)):
            return False
        if type(a) is float and math.copysign(1, a) != math.copysign(1, b):
            return False
    return True


def fused(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a pure function one op. Tensors are passed by position, and hashable settings by keyword."""

    @functools.wraps(function)
    def call(*inputs: Tensor, **settings: Any) -> Tensor:
        return Fused(function, tuple(settings.items()))(*inputs)

    return call
