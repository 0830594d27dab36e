"""The layers for images: convolution, pooling and batch normalisation."""

import math
from typing import Any

from lionet._array.operands import as_integers
from lionet._checks import as_count, as_fraction
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError
from lionet._layers.windows import PairLike, as_pair, image_size, window_over
from lionet.singa._checks import require_shapes
from lionet.singa._handles import BatchNormHandle, ConvHandle, PoolingHandle
from lionet.singa._layers.base import Layer, ParameterizedLayer, zeros_for
from lionet.singa._operators import elementwise, network
from lionet.singa._tensor import Tensor, native

_CUDNN_HINTS = {"cudnn_prefer", "workspace_MB_limit"}


class _WindowLayer(Layer):
    def _set_window(self, kernel_size: PairLike, stride: PairLike, padding: PairLike, pad_mode: str) -> None:
        self.kernel_size, self.stride = as_pair(kernel_size, "kernel_size"), as_pair(stride, "stride")
        self.padding, self.pad_mode = as_integers(padding, "padding"), pad_mode
        if len(self.padding) not in (1, 2, 4):
            raise ArgumentError(f"padding is a number, (height, width) or (top, bottom, left, right), not {padding!r}")
        if len(self.padding) == 1:
            self.padding *= 2

    def _padding_for(self, x: Tensor, dilation: PairLike = 1) -> tuple[Pair, tuple[int, ...]]:
        """The padding that both sides of each axis have, and what (top, bottom, left, right) have beyond it."""
        size = image_size(native(x))
        if self.pad_mode in ("SAME_UPPER", "SAME_LOWER"):
            window = window_over(size, self.kernel_size, self.stride, "same", dilation)
            sides = window.before, window.after
            (top, left), (bottom, right) = sides if self.pad_mode == "SAME_UPPER" else sides[::-1]
        elif len(self.padding) == 4:
            top, bottom, left, right = self.padding
        else:
            top, left = bottom, right = self.padding
        height, width = min(top, bottom), min(left, right)
        return (height, width), (top - height, bottom - height, left - width, right - width)


def _positional_form(args: tuple[Any, ...], *keywords: Any) -> tuple[Any, ...]:
    """(out, kernel, stride, padding), from the arguments that follow two positional ones, if there are any."""
    if len(args) > 3:
        raise TypeError("a convolution takes at most (in, out, kernel, stride, padding) by position")
    return (keywords[1], *args, *keywords[1 + len(args) :]) if args else keywords


class Conv2d(_WindowLayer, ParameterizedLayer):
    """With W (out, in / group, height, width). The older form is `Conv2d(in, out, kernel[, stride[, padding]])`."""

    def __init__(
        self,
        nb_kernels: int,
        kernel_size: PairLike,
        *args: Any,
        stride: PairLike = 1,
        padding: PairLike = 0,
        dilation: PairLike = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
        activation: str = "NOTSET",
        **kwargs: Any,
    ) -> None:
        super().__init__()
        if unknown := sorted(kwargs.keys() - _CUDNN_HINTS):
            raise TypeError(f"Conv2d has no argument {unknown[0]!r}")
        nb_kernels, kernel_size, stride, padding = _positional_form(args, nb_kernels, kernel_size, stride, padding)
        self._set_window(kernel_size, stride, padding, pad_mode)
        self.nb_kernels, self.group = as_count(nb_kernels, "nb_kernels"), as_count(group, "group")
        self.dilation, self.bias, self.activation = as_pair(dilation, "dilation"), bias, activation

    def initialize(self, x: Tensor) -> None:
        image_size(native(x))
        self.in_channels = x.shape[1]
        fits = self.in_channels % self.group == self.nb_kernels % self.group == 0
        require_shapes(fits, f"{self.group} groups must divide the channels and {self.nb_kernels} filters", native(x))
        taps = self.in_channels // self.group, *self.kernel_size
        self.W = zeros_for(x, self.nb_kernels, *taps).gaussian(0, math.sqrt(2 / (math.prod(taps) + self.nb_kernels)))
        self.b = zeros_for(x, self.nb_kernels) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        even, odd = self._padding_for(x, self.dilation)
        self._match_input(x)
        sizes = self.kernel_size, self.stride, even, self.in_channels, self.nb_kernels
        handle = ConvHandle(x.data, *sizes, self.bias, self.group)
        handle._dilation = self.dilation
        y = network.conv2d(handle, x, self.W, self.b, odd)
        return elementwise.relu(y) if self.activation == "RELU" else y


class SeparableConv2d(Layer):
    """A convolution of each channel by itself, and then one of 1x1."""

    def __init__(
        self,
        nb_kernels: int,
        kernel_size: PairLike,
        *args: Any,
        stride: PairLike = 1,
        padding: PairLike = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        settings = _positional_form(args, nb_kernels, kernel_size, stride, padding)
        self.nb_kernels, self.kernel_size, self.stride, self.padding = settings
        self.bias = bias

    def initialize(self, x: Tensor) -> None:
        image_size(native(x))
        self.in_channels = channels = x.shape[1]
        geometry = {"stride": self.stride, "padding": self.padding}
        self.depthwise_conv = Conv2d(channels, self.kernel_size, **geometry, group=channels, bias=self.bias)
        self.point_conv = Conv2d(self.nb_kernels, 1, bias=self.bias)

    def forward(self, x: Tensor) -> Any:
        return self.point_conv(self.depthwise_conv(x))


class BatchNorm2d(ParameterizedLayer):
    """`momentum` is the weight of the new batch. The older form is `BatchNorm2d(channels[, momentum])`."""

    _parameters = ("scale", "bias")
    _statistics = ("running_mean", "running_var")

    def __init__(self, *args: float, momentum: float = 0.9) -> None:
        super().__init__()
        if len(args) > 2:
            raise TypeError("BatchNorm2d takes at most (channels, momentum) by position")
        is_given = len(args) == 2 or (len(args) == 1 and isinstance(args[0], float) and args[0] < 1)
        self.momentum = as_fraction(args[-1] if is_given else momentum, "momentum")

    def initialize(self, x: Tensor) -> None:
        require_shapes(native(x).ndim > 1, "expected (batch, channels, ...)", native(x))
        self.channels = x.shape[1]
        self.scale = zeros_for(x, self.channels).set_value(1)
        self.bias = zeros_for(x, self.channels)
        self.running_mean = zeros_for(x, self.channels, trained=False)
        self.running_var = zeros_for(x, self.channels, trained=False).set_value(1)

    def forward(self, x: Tensor) -> Tensor:
        self._match_input(x)
        return network.batchnorm_2d(BatchNormHandle(self.momentum, x.data), x, *self._own_tensors(states=True))


class Pooling2d(_WindowLayer):
    """The stride is the kernel's size unless given. Averages leave the padding out."""

    def __init__(
        self,
        kernel_size: PairLike,
        stride: PairLike | None = None,
        padding: PairLike = 0,
        is_max: bool = True,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__()
        self._set_window(kernel_size, kernel_size if stride is None else stride, padding, pad_mode)
        self.is_max = is_max

    def forward(self, x: Tensor) -> Tensor:
        even, odd = self._padding_for(x)
        return network.pooling_2d(PoolingHandle(x.data, self.kernel_size, self.stride, even, self.is_max), x, odd)


class MaxPool2d(Pooling2d):
    def __init__(
        self, kernel_size: PairLike, stride: PairLike | None = None, padding: PairLike = 0, pad_mode: str = "NOTSET"
    ) -> None:
        super().__init__(kernel_size, stride, padding, True, pad_mode)


class AvgPool2d(Pooling2d):
    def __init__(
        self, kernel_size: PairLike, stride: PairLike | None = None, padding: PairLike = 0, pad_mode: str = "NOTSET"
    ) -> None:
        super().__init__(kernel_size, stride, padding, False, pad_mode)


def _along_width(kernel_size: int, stride: int | None, padding: int) -> tuple[Pair, Pair, Pair]:
    return (1, kernel_size), (1, kernel_size if stride is None else stride), (0, padding)


class MaxPool1d(Pooling2d):
    """Along the width of images."""

    def __init__(self, kernel_size: int, stride: int | None = None, padding: int = 0, pad_mode: str = "NOTSET") -> None:
        super().__init__(*_along_width(kernel_size, stride, padding), True, pad_mode)


class AvgPool1d(Pooling2d):
    def __init__(self, kernel_size: int, stride: int | None = None, padding: int = 0, pad_mode: str = "NOTSET") -> None:
        super().__init__(*_along_width(kernel_size, stride, padding), False, pad_mode)
