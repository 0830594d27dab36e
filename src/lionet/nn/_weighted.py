"""Dense layers and embeddings, and the weight and bias that convolutions have too."""

import math
from collections.abc import Iterator

from lionet import random
from lionet._array import streams
from lionet._checks import as_choice, as_count
from lionet._engine.core import DType, Shape, Tensor, TensorLike
from lionet._host.errors import ShapeError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._lazy import LazyLayer, lazy
from lionet.nn._state import Parameter
from lionet.nn.functional._embedding_bag import MODES
from lionet.nn.functional._weighted import padding_row


class Weighted(LazyLayer):
    """A weight and perhaps a bias, both drawn uniformly from within 1 / sqrt(fan-in) of zero."""

    weight: Parameter = lazy()
    bias: Parameter | None = lazy()

    def __init__(self, out: int, bias: bool) -> None:
        self.out = as_count(out, "the number of outputs")
        if not bias:
            self.bias = None

    def _weight_shape(self, x: Tensor) -> Shape:
        raise NotImplementedError

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        shapes = {"weight": self._weight_shape(x), "bias": (self.out,)}
        bound = 1 / math.sqrt(max(math.prod(shapes["weight"][1:]), 1))
        for name, shape in shapes.items():
            yield name, self._uniform_parameter(name, shape, bound, dtype, x.device)


class Linear(Weighted):
    """(..., in) to (..., out), with a `weight` (out, in) and a `bias` (out,)."""

    @without_input_size("out")
    def __init__(self, out: int, *, bias: bool = True) -> None:
        super().__init__(out, bias)

    def _weight_shape(self, x: Tensor) -> Shape:
        if x.ndim == 0:
            raise ShapeError("expected an input (..., features), but got a single number")
        return self.out, x.shape[-1]

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Embedding(Layer):
    """Integers (...) from 0 to count - 1 to their rows (..., width) of `weight`, which starts as Gaussian noise.

    Row `padding_idx` starts as zeros and gets no gradient. The weight exists at once, so it can be shared.

    With `sparse`, a step updates only the rows that it looked up, and their moments, as PyTorch's `SparseAdam` does.
    Plain SGD and AdaGrad do that anyway. SGD with momentum, or any other use of the weight, still updates all rows.
    """

    def __init__(self, count: int, width: int, *, padding_idx: int | None = None, sparse: bool = False) -> None:
        self.count = as_count(count, "the number of rows")
        self.width = as_count(width, "the width")
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, self.count)
        self.sparse = bool(sparse)
        with streams.own_stream(streams.next_seed()):
            weight = random.normal((self.count, self.width))
        if self.padding_idx is not None:
            weight[self.padding_idx] = 0
        self.weight = Parameter(weight)

    def forward(self, indices: Tensor) -> Tensor:
        return functional.embedding(indices, self.weight, padding_idx=self.padding_idx, sparse=self.sparse)


class EmbeddingBag(Embedding):
    """The "sum", "mean" or "max" of each bag's rows of `weight`, as (bags, width). See `functional.embedding_bag`."""

    def __init__(
        self,
        count: int,
        width: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        sparse: bool = False,
    ) -> None:
        super().__init__(count, width, padding_idx=padding_idx, sparse=sparse)
        self.mode = as_choice(mode, "mode", MODES)
        self.include_last_offset = bool(include_last_offset)

    def forward(
        self, indices: Tensor, offsets: TensorLike | None = None, per_sample_weights: TensorLike | None = None
    ) -> Tensor:
        return functional.embedding_bag(
            indices,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
            sparse=self.sparse,
        )
