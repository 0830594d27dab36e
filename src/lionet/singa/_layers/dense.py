"""Fully connected and embedding layers."""

import math
from collections.abc import Mapping, Sequence

from lionet._checks import as_choice, as_count
from lionet._engine.core import Array
from lionet.singa._checks import require_shapes
from lionet.singa._layers.base import ParameterizedLayer, copy_values, zeros_for
from lionet.singa._layers.older_forms import with_older_form
from lionet.singa._operators import network, shapes
from lionet.singa._tensor import Tensor, native


def _require_rows(x: Tensor) -> None:
    require_shapes(native(x).ndim == 2, "expected a matrix, such as layer.Flatten gives", native(x))


def _glorot_normal(x: Tensor, rows: int, columns: int) -> Tensor:
    return zeros_for(x, rows, columns).gaussian(0, math.sqrt(2 / (rows + columns)))


class Linear(ParameterizedLayer):
    """x @ W + b, with W (in, out). The older form is `Linear(in_features, out_features[, bias])`."""

    _input_size_name = "in_features"
    W: Tensor
    b: Tensor | None

    @with_older_form("in_features", "out_features", "bias")
    def __init__(self, out_features: int, *, bias: bool = True) -> None:
        super().__init__()
        self.out_features, self.bias = as_count(out_features, "out_features"), bias

    def initialize(self, x: Tensor) -> None:
        _require_rows(x)
        self._initialize_for(x, x.shape[1])

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor | None]:
        W = _glorot_normal(x, input_size, self.out_features)
        return {"W": W, "b": zeros_for(x, self.out_features) if self.bias else None}

    def forward(self, x: Tensor) -> Tensor:
        _require_rows(x)
        self._match_input(x)
        y = network.matmul(x, self.W)
        return network.add_bias(y, self.b) if self.bias and self.b else y


class Gemm(ParameterizedLayer):
    """alpha * x @ W + beta * b, where `transA` and `transB` transpose x and W."""

    _input_size_name = "in_features"
    W: Tensor
    b: Tensor | None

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
        self._initialize_for(x, x.shape[0 if self.transA else 1])

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor | None]:
        shape = input_size, self.nb_kernels
        W = _glorot_normal(x, *(shape[::-1] if self.transB else shape))
        return {"W": W, "b": zeros_for(x, *(self.bias_shape or (1, self.nb_kernels))) if self.bias else None}

    def forward(self, x: Tensor) -> Tensor:
        self._match_input(x)
        return network.gemm(x, self.W, self.b, self.alpha, self.beta, self.transA, self.transB)


class Embedding(ParameterizedLayer):
    """The row of W (input_dim, output_dim) for each index."""

    _parameters, _input_size_name = ("W",), "input_dim"
    W: Tensor

    def __init__(self, input_dim: int, output_dim: int, initializer: str = "gaussian") -> None:
        super().__init__()
        self.input_dim, self.output_dim = as_count(input_dim, "input_dim"), as_count(output_dim, "output_dim")
        self.initializer = as_choice(initializer, "initializer", ("gaussian", "uniform"))

    def initialize(self, x: Tensor) -> None:
        self._initialize_for(x, self.input_dim)

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor]:
        W = zeros_for(x, input_size, self.output_dim)
        return {"W": W.uniform(-1, 1) if self.initializer == "uniform" else W.gaussian(0, 1)}

    def from_pretrained(self, W: Tensor | Array, freeze: bool = True) -> None:
        copy_values([self.W], {self.W.name: W})
        self.W.requires_grad = self.W.stores_grad = not freeze

    def forward(self, x: Tensor) -> Tensor:
        self.device_check(x, self.W)
        return shapes.embedding(x, self.W)
