"""Convolutions over sequences, and separable ones."""

from lionet._array.operands import as_tensor
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.core.value import Shape
from lionet.nn import functional
from lionet.nn._checks import as_count
from lionet.nn._layer import Layer
from lionet.nn._sized import without_input_size
from lionet.nn._weighted import Conv2d, Convolution
from lionet.nn._windows import (
    LinePadding,
    Padding,
    PairLike,
    image_size,
    line_length,
    line_padding,
    on_line,
    transposed_window,
    window_over,
)


class _LineConvolution(Convolution):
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
