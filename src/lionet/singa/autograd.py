"""SINGA's differentiable functions and their operators. `_operators` defines them."""

from typing import Any

from lionet._engine.core import Array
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
from lionet.singa._operators import elementwise
from lionet.singa._operators.base import Operator, mode
from lionet.singa._operators.registry import REGISTRY
from lionet.singa._operators.traversal import backward, gradients
from lionet.singa._raw import Raw, require_raw
from lionet.singa._tensor import Dummy, Tensor

__all__ = [
    "LSTM", "RNN", "AvgPool1d", "AvgPool2d", "BatchNorm2d", "Conv2d", "Dummy", "Layer", "Linear", "MaxPool1d",
    "MaxPool2d", "Operation", "Operator", "Pooling2d", "RNN_Base", "SeparableConv2d", "Tensor", "add_all", "backward",
    "ctensor2numpy", "gradients",
]  # fmt: skip
__all__ += ["training", *REGISTRY]

Operation = Operator

training = mode.training  # whether operators keep what their gradients need, and dropout and batch norm train
mode.namespace = globals()


def add_all(*xs: Tensor) -> Tensor:
    return elementwise.sum(*xs)


def ctensor2numpy(x: Raw) -> Array:
    return require_raw(x).GetFloatValue(x.Size()).reshape(x.shape())


def __getattr__(name: str) -> Any:
    if name not in REGISTRY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return REGISTRY[name]


def __dir__() -> list[str]:
    return __all__
