"""Convolutions over sequences, images and volumes."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from lionet._array.operands import as_tensor
from lionet._checks import as_choice, as_count
from lionet._engine.core import Shape, Tensor, TensorLike
from lionet._engine.ops.window import Window, WindowAxis
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.nd_windows import output_lengths
from lionet._layers.torch_hints import without_input_size
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    image_size,
    line_padding,
    on_line,
    spatial_size,
    transposed_window,
    volume_transposed_windows,
    volume_windows,
    window_over,
)
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._weighted import Weighted

_Size = TypeVar("_Size", bound=PairLike)
_Padding = TypeVar("_Padding", bound=Padding)


class _Conv(Weighted, Generic[_Size, _Padding]):
    _axes: ClassVar[int]  # after (batch, channels)

    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: _Size,
        *,
        stride: _Size | int = 1,
        padding: _Padding | int = 0,
        dilation: _Size | int = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        super().__init__(out, bias)
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = as_count(groups, "groups")
        self.padding_mode = as_choice(padding_mode, "padding_mode", ("zeros", "reflect", "replicate", "circular"))
        self._windows((1,) * self._axes)  # so that bad settings fail on the line that gave them
        if self.out % self.groups:
            raise ArgumentError(f"{out} output channels do not divide into {groups} groups")

    def _options(self) -> dict[str, Any]:
        """The keyword arguments of the layer's function."""
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}

    def _window_settings(self) -> tuple[PairLike, PairLike, Padding, PairLike]:
        if self._axes != 1:
            return self.kernel, self.stride, self.padding, self.dilation
        kernel, stride = on_line(self.kernel, "kernel size"), on_line(self.stride, "stride")
        return kernel, stride, line_padding(self.padding), on_line(self.dilation, "dilation")

    def _windows(self, lengths: Shape) -> Sequence[WindowAxis]:
        if self._axes == 3:
            return volume_windows(lengths, *self._window_settings())
        return window_over((lengths[0], lengths[-1]), *self._window_settings()).axes[-self._axes :]

    def _channels(self, x: Tensor) -> int:
        if x.shape[1] % self.groups:
            raise ShapeError(f"the {x.shape[1]} channels of shape {x.shape} do not divide into {self.groups} groups")
        return x.shape[1]

    def _weight_shape(self, x: Tensor) -> Shape:
        windows = self._windows(spatial_size(x, self._axes))
        # An input that is too small, as images with their channels last often are, must not size the weight.
        if self._axes == 2:
            Window.of(*windows).output_size(x.shape[2:])
        output_lengths(x.shape, windows)
        return self.out, self._channels(x) // self.groups, *(window.size for window in windows)

    def _convolve(self, function: Callable[..., Tensor], x: Tensor) -> Tensor:
        if self.padding_mode == "zeros":
            return function(x, self.weight, self.bias, **self._options())
        windows = self._windows(spatial_size(as_tensor(x), self._axes))
        widths = [width for window in reversed(windows) for width in (window.before, window.after)]
        padded = functional.pad(x, widths, self.padding_mode)
        return function(padded, self.weight, self.bias, **self._options() | {"padding": 0})


class _ConvTranspose(_Conv[_Size, _Padding]):
    @without_input_size("out, kernel")
    def __init__(
        self,
        out: int,
        kernel: _Size,
        *,
        stride: _Size | int = 1,
        padding: _Padding | int = 0,
        output_padding: _Size | int = 0,
        dilation: _Size | int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(out, kernel, stride=stride, padding=padding, dilation=dilation, groups=groups, bias=bias)
        self.output_padding = output_padding
        if self._axes == 3:
            volume_transposed_windows((1, 1, 1), *self._window_settings(), output_padding)
        else:
            extra = on_line(output_padding, "output_padding", across=0) if self._axes == 1 else output_padding
            transposed_window((1, 1), *self._window_settings(), extra)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"output_padding": self.output_padding}

    def _weight_shape(self, x: Tensor) -> Shape:
        windows = self._windows(spatial_size(x, self._axes))
        return self._channels(x), self.out // self.groups, *(window.size for window in windows)


class Conv2d(_Conv[PairLike, Padding]):
    """Images to `out` channels, with a `weight` (out, channels / groups, *kernel). See `functional.conv2d`.

    `padding_mode` is "zeros", "reflect", "replicate" or "circular".
    """

    _axes = 2

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv2d, x)


class ConvTranspose2d(_ConvTranspose[PairLike, Padding]):
    """The transpose of `Conv2d`, with a `weight` (channels, out / groups, *kernel). A stride enlarges the images."""

    _axes = 2

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv_transpose2d, x)


class Conv1d(_Conv[int, LinePadding]):
    """(batch, channels, length) to `out` channels, with a `weight` (out, channels / groups, kernel)."""

    _axes = 1

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv1d, x)


class ConvTranspose1d(_ConvTranspose[int, LinePadding]):
    """The transpose of `Conv1d`, with a `weight` (channels, out / groups, kernel). A stride lengthens the sequence."""

    _axes = 1

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv_transpose1d, x)


class Conv3d(_Conv[PairLike, Padding]):
    """`Conv2d` for volumes (batch, channels, depth, height, width). See `functional.conv3d`."""

    _axes = 3

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv3d, x)


class ConvTranspose3d(_ConvTranspose[PairLike, Padding]):
    """The transpose of `Conv3d`, with a `weight` (channels, out / groups, *kernel). A stride enlarges the volumes."""

    _axes = 3

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(functional.conv_transpose3d, x)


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
        options: dict[str, Any] = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        self.depthwise = Conv2d(x.shape[1] * self.multiplier, self.kernel, **options, groups=x.shape[1], bias=False)
        self.pointwise = Conv2d(self.out, 1, bias=self.bias)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pointwise(self.depthwise(x))
        return y
