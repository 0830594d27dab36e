"""SINGA's differentiable functions and their operators. `_operators` defines them."""

from collections.abc import Sequence
from typing import Any

from lionet._array.operands import as_integer, as_shape
from lionet._engine.core import Array
from lionet.singa._checks import require_shapes
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._layers.base import Layer
from lionet.singa._layers.dense import Linear
from lionet.singa._layers.recurrent import LSTM, RNN, RNN_Base
from lionet.singa._layers.windows import (
    AvgPool1d,
    AvgPool2d,
    BatchNorm2d,
    Conv2d,
    MaxPool1d,
    MaxPool2d,
    Pooling2d,
    SeparableConv2d,
)
from lionet.singa._operators import elementwise, network, shapes
from lionet.singa._operators.base import Operator, mode
from lionet.singa._operators.registry import REGISTRY
from lionet.singa._operators.traversal import backward, gradients
from lionet.singa._raw import Raw, require_raw
from lionet.singa._tensor import Dummy, Tensor, native, require_tensor

__all__ = [
    "LSTM", "RNN", "AvgPool1d", "AvgPool2d", "BatchNorm2d", "CTensor", "Conv2d", "Dummy", "Layer", "Linear",
    "MaxPool1d", "MaxPool2d", "Operation", "Operator", "Pooling2d", "RNN_Base", "SeparableConv2d", "Tensor", "add_all",
    "back_broadcast", "backward", "ctensor2numpy", "gradients", "soft_max",
]  # fmt: skip
__all__ += ["training", *REGISTRY]

CTensor, Operation = Raw, Operator

training = mode.training  # whether operators keep what their gradients need, and dropout and batch norm train
mode.namespace = globals()


def add_all(*xs: Tensor) -> Tensor:
    return elementwise.sum(*xs)


def soft_max(x: Tensor, axis: int = 0) -> Tensor:
    """SINGA 1.2's softmax of a matrix: over each row, or with axis 1 over each column."""
    if as_integer(axis, "an axis") not in (0, 1) or require_tensor(x).ndim() != 2:
        raise ArgumentAssertionError(f"soft_max takes a matrix and axis 0 or 1, not shape {native(x).shape} and {axis}")
    return shapes.transpose(network.softmax(shapes.transpose(x, (1, 0))), (1, 0)) if axis else network.softmax(x)


def back_broadcast(y_shape: Sequence[int], x_shape: Sequence[int], dy: Raw) -> Raw:
    """The gradient of an input of `x_shape` that was broadcast to `y_shape`."""
    whole, part = require_raw(dy)._reshaped(y_shape)._read(), as_shape(x_shape)
    padded = (1,) * (whole.ndim - len(part)) + part
    fits = len(padded) == whole.ndim and all(n in (1, m) for n, m in zip(padded, whole.shape, strict=True))
    require_shapes(fits, f"back_broadcast needs a gradient that shape {part} broadcasts to", whole)
    axes = [axis for axis, length in enumerate(padded) if length != whole.shape[axis]]
    return Raw._of((whole.sum(axes) if axes else whole).reshape(part), dy.device())


def ctensor2numpy(x: Raw) -> Array:
    return require_raw(x).GetFloatValue(x.Size()).reshape(x.shape())


def __getattr__(name: str) -> Any:
    if name not in REGISTRY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return REGISTRY[name]


def __dir__() -> list[str]:
    return __all__
