"""Fully connected and embedding layers."""

import math
from collections.abc import Sequence
from typing import Any

from lionet._checks import as_choice, as_count
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError
from lionet.singa._checks import require_shapes
from lionet.singa._layers.base import ParameterizedLayer, copy_values, zeros_for
from lionet.singa._operators import network, shapes
from lionet.singa._tensor import Tensor, native


def _require_rows(x: Tensor) -> None:
    require_shapes(native(x).ndim == 2, "expected a matrix, such as layer.Flatten gives", native(x))


class Linear(ParameterizedLayer):
    """x @ W + b, with W (in, out). The older form is `Linear(in, out[, bias])`."""

    def __init__(self, out_features: int, *args: Any, bias: bool = True, **kwargs: Any) -> None:
        super().__init__()
        if len(args) > 2 or kwargs.keys() - {"in_features"}:
            raise TypeError("Linear takes (out_features, bias=True), or (in_features, out_features, bias)")
        self.out_features = as_count(args[0] if args else out_features, "out_features")
        self.bias = args[1] if len(args) > 1 else bias

    def initialize(self, x: Tensor) -> None:
        _require_rows(x)
        self.in_features = x.shape[1]
        self.W = zeros_for(x, self.in_features, self.out_features)
        self.W.gaussian(0, math.sqrt(2 / sum(self.W.shape)))
        self.b = zeros_for(x, self.out_features) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        _require_rows(x)
        self._match_input(x)
        y = network.matmul(x, self.W)
        return network.add_bias(y, self.b) if self.b else y


class Gemm(ParameterizedLayer):
    """alpha * x @ W + beta * b, where `transA` and `transB` transpose x and W."""

    def __init__(
        self,
        nb_kernels: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: bool = False,
        transB: bool = True,
        bias: bool = True,
        bias_shape: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.nb_kernels = as_count(nb_kernels, "nb_kernels")
        self.alpha, self.beta, self.transA, self.transB = alpha, beta, int(transA), int(transB)
        self.bias, self.bias_shape = bias, bias_shape

    def initialize(self, x: Tensor) -> None:
        _require_rows(x)
        self.in_features = x.shape[0 if self.transA else 1]
        shape = self.in_features, self.nb_kernels
        self.W = zeros_for(x, *(shape[::-1] if self.transB else shape)).gaussian(0, math.sqrt(2 / sum(shape)))
        self.b = zeros_for(x, *(self.bias_shape or (1, self.nb_kernels))) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        self._match_input(x)
        return network.gemm(x, self.W, self.b, self.alpha, self.beta, self.transA, self.transB)


class Embedding(ParameterizedLayer):
    """The row of W (input_dim, output_dim) for each index."""

    def __init__(self, input_dim: int, output_dim: int, initializer: str = "gaussian") -> None:
        super().__init__()
        self.input_dim, self.output_dim = as_count(input_dim, "input_dim"), as_count(output_dim, "output_dim")
        self.initializer = as_choice(initializer, "initializer", ("gaussian", "uniform"))

    def initialize(self, x: Tensor) -> None:
        self.W = zeros_for(x, self.input_dim, self.output_dim)
        if self.initializer == "uniform":
            self.W.uniform(-1, 1)
        else:
            self.W.gaussian(0, 1)

    def from_pretrained(self, W: Tensor | Array, freeze: bool = True) -> None:
        if not self._initialized:
            raise ArgumentError("an Embedding has no W before its first call; call its initialize(x) first")
        copy_values([self.W], {self.W.name: W})
        self.W.requires_grad = self.W.stores_grad = not freeze

    def forward(self, x: Tensor) -> Tensor:
        self.device_check(x, self.W)
        return shapes.embedding(x, self.W)
