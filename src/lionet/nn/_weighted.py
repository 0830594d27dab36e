"""Dense and convolutional layers, and embeddings."""

import math
from collections.abc import Iterator

from lionet import random
from lionet._array import streams
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Shape
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn import functional
from lionet.nn._checks import as_count
from lionet.nn._layer import Layer
from lionet.nn._sized import SizedLayer, lazy, without_input_size
from lionet.nn._state import Parameter
from lionet.nn._windows import Padding, PairLike, as_pair, image_size, transposed_window, window_over
from lionet.nn.functional._weighted import padding_row


class _Weighted(SizedLayer):
    """A weight and perhaps a bias, both drawn evenly from within 1 / sqrt(fan-in) of zero."""

    weight: Parameter = lazy()
    bias: Parameter | None = lazy()

    def __init__(self, out: int, bias: bool) -> None:
        self.out = as_count(out, "the number of outputs")
        if not bias:
            self.bias = None

    def _weight_shape(self, x: Tensor) -> Shape:
        raise NotImplementedError

    def _first_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        shapes = {"weight": self._weight_shape(x), "bias": (self.out,)}
        bound = 1 / math.sqrt(max(math.prod(shapes["weight"][1:]), 1))
        for name, shape in shapes.items():
            yield name, self._drawn(name, shape, bound, dtype, x.device)


class Linear(_Weighted):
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


class Convolution(_Weighted):
    def __init__(
        self,
        out: int,
        kernel: PairLike,
        stride: PairLike,
        padding: Padding,
        dilation: PairLike,
        groups: int,
        bias: bool,
    ) -> None:
        super().__init__(out, bias)
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = as_count(groups, "groups")
        window_over((1, 1), *self._window_settings())  # so that bad settings fail on the line that gave them
        if self.out % self.groups:
            raise ArgumentError(f"{out} output channels do not divide into {groups} groups")

    def _window_settings(self) -> tuple[PairLike, PairLike, Padding, PairLike]:
        return self.kernel, self.stride, self.padding, self.dilation

    def _channels(self, x: Tensor) -> int:
        if x.shape[1] % self.groups:
            raise ShapeError(f"the {x.shape[1]} channels of shape {x.shape} do not divide into {self.groups} groups")
        return x.shape[1]


class Conv2d(Convolution):
    """Images to `out` channels, with a `weight` (out, channels / groups, *kernel). See `functional.conv2d`."""

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: PairLike,
        *,
        stride: PairLike = 1,
        padding: Padding = 0,
        dilation: PairLike = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(out, kernel, stride, padding, dilation, groups, bias)

    def _weight_shape(self, x: Tensor) -> Shape:
        # Images that are too small, as those with their channels last often are, must not size the weight.
        window = window_over(image_size(x), self.kernel, self.stride, self.padding, self.dilation)
        window.output_size(image_size(x))
        return self.out, self._channels(x) // self.groups, *window.size

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class ConvTranspose2d(Convolution):
    """The transpose of `Conv2d`, with a `weight` (channels, out / groups, *kernel). A stride enlarges the images."""

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: PairLike,
        *,
        stride: PairLike = 1,
        padding: Padding = 0,
        output_padding: PairLike = 0,
        dilation: PairLike = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(out, kernel, stride, padding, dilation, groups, bias)
        self.output_padding = output_padding
        transposed_window((1, 1), kernel, stride, padding, dilation, output_padding)

    def _weight_shape(self, x: Tensor) -> Shape:
        image_size(x)
        return self._channels(x), self.out // self.groups, *as_pair(self.kernel, "kernel size")

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv_transpose2d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class Embedding(Layer):
    """Integers (...) from 0 to count - 1 to their rows (..., width) of `weight`, which starts as Gaussian noise.

    Row `padding_idx` starts as zeros and gets no gradient. The weight exists at once, so it can be shared.
    """

    def __init__(self, count: int, width: int, *, padding_idx: int | None = None) -> None:
        self.count = as_count(count, "the number of rows")
        self.width = as_count(width, "the width")
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, self.count)
        with streams.own_stream(streams.next_seed()):
            weight = random.normal((self.count, self.width))
        if self.padding_idx is not None:
            weight[self.padding_idx] = 0
        self.weight = Parameter(weight)

    def forward(self, indices: Tensor) -> Tensor:
        return functional.embedding(indices, self.weight, padding_idx=self.padding_idx)
