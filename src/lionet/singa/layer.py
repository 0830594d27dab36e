"""SINGA's layers. Each makes its parameters at its first call, from the shape of its input."""

from collections.abc import Sequence
from typing import Any

from lionet._checks import as_fraction
from lionet.singa._classic.branches import Concat, Merge, Slice, Split
from lionet.singa._classic.plain import LRN, Activation, BatchNormalization, Dense, Dummy, L2Norm, Softmax
from lionet.singa._classic.recurrent import GRU
from lionet.singa._classic.shared_names import accept_classic_calls, get_layer_list
from lionet.singa._classic.windows import (
    AvgPooling1D,
    AvgPooling2D,
    Conv1D,
    Conv2D,
    MaxPooling1D,
    MaxPooling2D,
    Pooling2D,
)
from lionet.singa._layers.base import Layer
from lionet.singa._layers.dense import Embedding, Gemm, Linear
from lionet.singa._layers.recurrent import LSTM, RNN, CudnnRNN, RNN_Base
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
from lionet.singa._operators import network, shapes
from lionet.singa._operators.registry import REGISTRY
from lionet.singa._tensor import Tensor

__all__ = [
    "LSTM", "RNN", "Add", "AvgPool1d", "AvgPool2d", "BatchNorm2d", "BinaryCrossEntropy", "Cat", "Conv2d",
    "CrossEntropy", "CudnnRNN", "Dropout", "Embedding", "Flatten", "Gemm", "Layer", "Linear", "MaxPool1d", "MaxPool2d",
    "MeanSquareError", "Pooling2d", "RNN_Base", "ReLU", "Reshape", "SeparableConv2d", "Sigmoid", "SoftMax",
    "SoftMaxCrossEntropy",
]  # fmt: skip
__all__ += [  # those of SINGA 1 and 2
    "GRU", "LRN", "Activation", "AvgPooling1D", "AvgPooling2D", "BatchNormalization", "Concat", "Conv1D", "Conv2D",
    "Dense", "Dummy", "L2Norm", "MaxPooling1D", "MaxPooling2D", "Merge", "Pooling2D", "Slice", "Softmax", "Split",
    "engine", "get_layer_list",
]  # fmt: skip

engine = "cudnn"  # of the classic layers


def _functional_layer(name: str, function: str) -> type[Layer]:
    """A layer class that only calls a function of `autograd`."""

    def forward(self: Layer, *inputs: Any, **options: Any) -> Any:
        return REGISTRY[function](*inputs, **options)

    return type(name, (Layer,), {"forward": forward, "__module__": __name__, "__doc__": f"`autograd.{function}`."})


ReLU = _functional_layer("ReLU", "relu")
Sigmoid = _functional_layer("Sigmoid", "sigmoid")
SoftMax = _functional_layer("SoftMax", "softmax")
Add = _functional_layer("Add", "add")
Reshape = _functional_layer("Reshape", "reshape")
SoftMaxCrossEntropy = _functional_layer("SoftMaxCrossEntropy", "softmax_cross_entropy")
CrossEntropy = _functional_layer("CrossEntropy", "cross_entropy")
BinaryCrossEntropy = _functional_layer("BinaryCrossEntropy", "binary_cross_entropy")
MeanSquareError = _functional_layer("MeanSquareError", "mse_loss")


class Flatten(Layer):
    def __init__(self, axis: int = 1) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return shapes.flatten(x, self.axis)


class Cat(Layer):
    def __init__(self, axis: int = 0) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, xs: Sequence[Tensor]) -> Tensor:
        return shapes.cat(xs, self.axis)


class Dropout(Layer):
    def __init__(self, ratio: float = 0.5) -> None:
        super().__init__()
        self.ratio = as_fraction(ratio, "ratio")

    def forward(self, x: Tensor) -> Tensor:
        return network.dropout(x, ratio=self.ratio)


accept_classic_calls(Layer, Dropout, Flatten, RNN, LSTM)
