"""Communication as ops, so that the same code serves eager and compiled steps on every device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lionet._engine.core import Array, Device, DType, Shape, Spec, Tensor, apply, dtypes, get_device, tape
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.constants import from_array
from lionet._engine.core.context import changed, context
from lionet._engine.ops.host import HostAction

NOTHING = Spec((), dtypes.bool_)  # the result of an action that only sends

# A convolution's weights and their gradients lie in memory in this order of their axes, so flattening is free.
_WIRE_ORDER = (2, 3, 1, 0)
_OWN_ORDER = (3, 2, 0, 1)


@dataclass(frozen=True)
class Communicate(HostAction):
    action: Callable[..., Array | None]
    result: Spec

    def infer(self, *inputs: Spec) -> Spec:
        return self.result

    def reference(self, *arrays: Array) -> Any:
        result = self.action(*arrays)
        return np.zeros(self.result.shape, self.result.dtype) if result is None else result


def on_host(
    action: Callable[..., Array | None], inputs: Sequence[Tensor], result: Spec, device: Device | None = None
) -> Tensor:
    """Call `action` with the inputs' arrays, which it must not keep, each time the step runs. None gives zeros."""
    op = Communicate(action, Spec(result.shape, result.dtype))
    if context.recorder is None:  # at once, or the device would keep a program for an op that never comes again
        device = inputs[0].device if inputs else get_device(device)
        array = np.asarray(op.reference(*(np.asarray(x.numpy()) for x in inputs)), result.dtype)
        return with_batch(from_array(array, device), batch_of(inputs))
    with changed(taping=False):
        return apply(op, *inputs, device=device)[0]


def differentiable(
    y: Tensor, x: Tensor | None, backward: Callable[[Tensor], Tensor | None], always: bool = False
) -> Tensor:
    """Give `y` a gradient for `x`. With `always`, `backward` runs even if this rank has no use for its result."""
    inputs = [] if x is None else [x]

    def walk_back(_: tape.Entry, dys: Sequence[Tensor | None]) -> tape.Grads:
        assert dys[0] is not None
        return [backward(dys[0])]

    if context.taping and (always or any(each.requires_grad for each in inputs)):
        tape.record(inputs, [y], walk_back, communicates=always)
    return y


class FlatLayout:
    """How tensors are packed into one flat buffer, which is the same on all ranks whatever their layouts in memory."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        is_double = any(tensor.dtype == dtypes.float64 for tensor in tensors.values())
        self.dtype: DType = dtypes.float64 if is_double else dtypes.float32
        self.shapes: dict[str, Shape] = {}
        self.spans: dict[str, slice] = {}
        self.size = 0
        for name, tensor in tensors.items():
            self.shapes[name] = tuple(tensor.shape[axis] for axis in _WIRE_ORDER) if tensor.ndim == 4 else tensor.shape
            self.spans[name] = slice(self.size, self.size + math.prod(tensor.shape))
            self.size += math.prod(tensor.shape)
        self.description = "\n".join(described(name, tensor) for name, tensor in tensors.items())

    @property
    def spec(self) -> Spec:
        return Spec((self.size,), self.dtype)

    @staticmethod
    def inputs(tensors: dict[str, Tensor]) -> list[Tensor]:
        """What an action takes in order to `pack` the tensors."""
        with changed(taping=False):
            return [tensor.transpose(*_WIRE_ORDER) if tensor.ndim == 4 else tensor for tensor in tensors.values()]

    def pack(self, arrays: Sequence[Array]) -> Array:
        flat = np.empty(self.size, self.dtype)
        for span, array in zip(self.spans.values(), arrays, strict=True):
            flat[span].reshape(array.shape)[...] = array
        return flat

    def unpack(self, flat: Tensor) -> dict[str, Tensor]:
        parts = {name: flat[span].reshape(self.shapes[name]) for name, span in self.spans.items()}
        return {name: part.transpose(*_OWN_ORDER) if part.ndim == 4 else part for name, part in parts.items()}


def described(name: str, tensor: Tensor | Array) -> str:
    return f"{name} of shape {tensor.shape} in {tensor.dtype}"
