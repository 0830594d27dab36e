"""Convolutions over images and over sequences."""

from lionet._array.operands import as_tensor
from lionet._checks import as_count
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.core.value import Shape
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.torch_hints import without_input_size
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    as_pair,
    image_size,
    line_length,
    line_padding,
    on_line,
    transposed_window,
    window_over,
)
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._weighted import Weighted


class _Convolution(Weighted):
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


class Conv2d(_Convolution):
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
        window = window_over(image_size(x), *self._window_settings())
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


class ConvTranspose2d(_Convolution):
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


class _LineConvolution(_Convolution):
    kernel: int
    stride: int
    padding: LinePadding
    dilation: int

    def _window_settings(self) -> tuple[PairLike, PairLike, Padding, PairLike]:
        kernel, stride = on_line(self.kernel, "kernel size"), on_line(self.stride, "stride")
        return kernel, stride, line_padding(self.padding), on_line(self.dilation, "dilation")


class Conv1d(_LineConvolution):
    """(batch, channels, length) to `out` channels, with a `weight` (out, channels / groups, kernel)."""

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: int,
        *,
        stride: int = 1,
        padding: LinePadding = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(out, kernel, stride, padding, dilation, groups, bias)

    def _weight_shape(self, x: Tensor) -> Shape:
        size = (1, line_length(x))
        window = window_over(size, *self._window_settings())
        window.output_size(size)  # a sequence that is too short must not size the weight
        return self.out, self._channels(x) // self.groups, window.size[1]

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv1d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class ConvTranspose1d(_LineConvolution):
    """The transpose of `Conv1d`, with a `weight` (channels, out / groups, kernel). A stride lengthens the sequence."""

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: int,
        *,
        stride: int = 1,
        padding: LinePadding = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(out, kernel, stride, padding, dilation, groups, bias)
        self.output_padding = output_padding
        transposed_window((1, 1), *self._window_settings(), on_line(output_padding, "output_padding", across=0))

    def _weight_shape(self, x: Tensor) -> Shape:
        line_length(x)
        return self._channels(x), self.out // self.groups, on_line(self.kernel, "kernel size")[1]

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv_transpose1d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            output_padding=self.output_padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class SeparableConv2d(Layer):
    """`depthwise`, with `multiplier` filters for each channel by itself, then `pointwise`, 1x1 with the bias."""

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: PairLike,
        *,
        stride: PairLike = 1,
        padding: Padding = 0,
        dilation: PairLike = 1,
        multiplier: int = 1,
        bias: bool = True,
    ) -> None:
        window_over((1, 1), kernel, stride, padding, dilation)  # so that bad settings fail on the line that gave them
        self.out = as_count(out, "the number of outputs")
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.multiplier = as_count(multiplier, "multiplier")
        self.bias = bool(bias)

    def initialize(self, x: TensorLike) -> None:
        x = as_tensor(x)
        window_over(image_size(x), self.kernel, self.stride, self.padding, self.dilation).output_size(image_size(x))
        self.depthwise = Conv2d(
            x.shape[1] * self.multiplier,
            self.kernel,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=x.shape[1],
            bias=False,
        )
        self.pointwise = Conv2d(self.out, 1, bias=self.bias)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pointwise(self.depthwise(x))
        return y
