"""The layers that only apply a function of `autograd`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lionet._checks import as_fraction
from lionet.singa._layers.base import Layer
from lionet.singa._operators import network, shapes
from lionet.singa._operators.catalogue import CATALOGUE
from lionet.singa._tensor import Tensor


class _Plain(Layer):
    _function: ClassVar[str]

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return CATALOGUE[self._function](*inputs, **options)


class ReLU(_Plain):
    _function = "relu"


class Sigmoid(_Plain):
    _function = "sigmoid"


class SoftMax(_Plain):
    _function = "softmax"


class Add(_Plain):
    _function = "add"


class Reshape(_Plain):
    _function = "reshape"


class SoftMaxCrossEntropy(_Plain):
    _function = "softmax_cross_entropy"


class CrossEntropy(_Plain):
    _function = "cross_entropy"


class BinaryCrossEntropy(_Plain):
    _function = "binary_cross_entropy"


class MeanSquareError(_Plain):
    _function = "mse_loss"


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
