"""The layers for images: convolution, pooling and batch normalisation."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from lionet._array.operands import as_integers
from lionet._checks import as_count, as_fraction
from lionet._engine.ops.window import Pair
from lionet._host.errors import ArgumentError
from lionet._layers.windows import PairLike, as_pair, image_size, window_over
from lionet.singa._checks import require_shapes
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._handles import BatchNormHandle, ConvHandle, PoolingHandle
from lionet.singa._layers.base import Layer, ParameterizedLayer, zeros_for
from lionet.singa._layers.older_forms import with_older_form
from lionet.singa._operators import elementwise, network
from lionet.singa._tensor import Tensor, native

_SAME = ("SAME_UPPER", "SAME_LOWER")
_OLDER_ORDER = ("nb_kernels", "kernel_size", "stride", "padding")


class _HandleLayer(Layer):
    """Its operator reads `handle`, which the first call makes, and a later change to one of `_SETTINGS` replaces."""

    _SETTINGS: ClassVar[Sequence[str]]
    handle: Any

    def _new_handle(self) -> Any:
        raise NotImplementedError

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name in self._SETTINGS and "handle" in vars(self):
            self.handle = self._new_handle()


class _WindowLayer(_HandleLayer):
    """`padding` is what both sides of each axis have, and `odd_padding` what (top, bottom, left, right) have more."""

    dilation: PairLike = 1
    odd_padding: Sequence[int] = (0, 0, 0, 0)
    _is_padding_assigned = False  # since the first call, so that it overrides `pad_mode`

    def _set_window(self, kernel_size: PairLike, stride: PairLike, padding: PairLike, pad_mode: str) -> None:
        self.kernel_size, self.stride, self.padding, self.pad_mode = kernel_size, stride, padding, pad_mode

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("kernel_size", "stride", "dilation"):
            value = as_pair(value, name)
        elif name == "padding":
            if len(sides := as_integers(value, name)) not in (1, 2, 4):
                raise ArgumentError(
                    f"padding is a number, (height, width) or (top, bottom, left, right), not {value!r}"
                )
            if len(sides) == 4:
                sides, self.odd_padding = _split_padding(*sides)
            value = as_pair(sides, name)
        if name in ("padding", "odd_padding"):
            self._is_padding_assigned = True
        super().__setattr__(name, value)

    def _same_padding(self, x: Tensor) -> tuple[Pair, tuple[int, ...]]:
        window = window_over(image_size(native(x)), self.kernel_size, self.stride, "same", self.dilation)
        sides = window.before, window.after
        (top, left), (bottom, right) = sides if self.pad_mode == "SAME_UPPER" else sides[::-1]
        return _split_padding(top, bottom, left, right)

    def _initialize_window(self, x: Tensor) -> None:
        if self.pad_mode in _SAME:
            self.padding, self.odd_padding = self._same_padding(x)
        self.handle, self._is_padding_assigned = self._new_handle(), False

    def _window_for(self, x: Tensor) -> tuple[Any, Sequence[int]]:
        """The handle and the odd padding. With a `pad_mode` they depend on the size of the images."""
        if self._is_padding_assigned or self.pad_mode not in _SAME:
            return self.handle, self.odd_padding
        handle = copy.copy(self.handle)
        (handle.pad_h, handle.pad_w), odd = self._same_padding(x)
        return handle, odd


def _split_padding(top: int, bottom: int, left: int, right: int) -> tuple[Pair, tuple[int, ...]]:
    height, width = min(top, bottom), min(left, right)
    return (height, width), (top - height, bottom - height, left - width, right - width)


class Conv2d(_WindowLayer, ParameterizedLayer):
    """With W (out, in / group, height, width).

    The older form is `Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)`.
    """

    _SETTINGS = ("kernel_size", "stride", "padding", "dilation", "group")
    _input_size_name = "in_channels"
    in_channels: int
    W: Tensor
    b: Tensor | None

    @with_older_form(
        "in_channels", *_OLDER_ORDER, "dilation", "group", "bias", out_channels="nb_kernels", groups="group"
    )
    def __init__(
        self,
        nb_kernels: int,
        kernel_size: PairLike,
        *,
        stride: PairLike = 1,
        padding: PairLike = 0,
        dilation: PairLike = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
        activation: str = "NOTSET",
        cudnn_prefer: str = "fastest",
        workspace_MB_limit: int = 1024,
    ) -> None:
        super().__init__()
        self._set_window(kernel_size, stride, padding, pad_mode)
        self.nb_kernels, self.group = as_count(nb_kernels, "nb_kernels"), as_count(group, "group")
        self.dilation, self.bias, self.activation = dilation, bias, activation
        self.inner_params = {"cudnn_prefer": cudnn_prefer, "workspace_MB_limit": workspace_MB_limit}  # only hints

    @property
    def out_channels(self) -> int:
        return self.nb_kernels

    @out_channels.setter
    def out_channels(self, count: int) -> None:
        self.nb_kernels = count

    def initialize(self, x: Tensor) -> None:
        image_size(native(x))
        self._initialize_for(x, x.shape[1])
        self._initialize_window(x)

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor | None]:
        if input_size % self.group or self.nb_kernels % self.group:
            counts = f"{input_size} channels and {self.nb_kernels} filters"
            raise ShapeAssertionError(f"{self.group} groups must divide the {counts}")
        taps = input_size // self.group, *as_pair(self.kernel_size, "kernel_size")
        W = zeros_for(x, self.nb_kernels, *taps).gaussian(0, math.sqrt(2 / (math.prod(taps) + self.nb_kernels)))
        return {"W": W, "b": zeros_for(x, self.nb_kernels) if self.bias else None}

    def _new_handle(self) -> ConvHandle:
        sizes = self.kernel_size, self.stride, self.padding, self.in_channels, self.nb_kernels
        handle = ConvHandle(None, *sizes, self.bias, self.group)
        handle._dilation = as_pair(self.dilation, "dilation")
        return handle

    def forward(self, x: Tensor) -> Tensor:
        handle, odd = self._window_for(x)
        self._match_input(x)
        y = network.conv2d(handle, x, self.W, self.b, odd)
        return elementwise.relu(y) if self.activation == "RELU" else y


class SeparableConv2d(Layer):
    """A convolution of each channel by itself, and then one of 1x1."""

    @with_older_form("in_channels", *_OLDER_ORDER, "bias", out_channels="nb_kernels")
    def __init__(
        self,
        nb_kernels: int,
        kernel_size: PairLike,
        *,
        stride: PairLike = 1,
        padding: PairLike = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        self.nb_kernels, self.kernel_size, self.stride, self.padding = nb_kernels, kernel_size, stride, padding
        self.bias = bias

    def initialize(self, x: Tensor) -> None:
        image_size(native(x))
        self.in_channels = channels = x.shape[1]
        geometry: dict[str, Any] = {"stride": self.stride, "padding": self.padding}
        self.depthwise_conv = Conv2d(channels, self.kernel_size, **geometry, group=channels, bias=self.bias)
        self.point_conv = Conv2d(self.nb_kernels, 1, bias=self.bias)

    def forward(self, x: Tensor) -> Any:
        return self.point_conv(self.depthwise_conv(x))


class BatchNorm2d(_HandleLayer, ParameterizedLayer):
    """`momentum` is the weight of the new batch. The older form is `BatchNorm2d(num_features[, momentum])`."""

    _parameters = ("scale", "bias")
    _statistics = ("running_mean", "running_var")
    _SETTINGS, _input_size_name = ("momentum",), "channels"

    def __init__(self, *args: float, momentum: float = 0.9, num_features: int | None = None) -> None:
        super().__init__()
        if len(args) > 2:
            raise TypeError("BatchNorm2d takes at most (channels, momentum) by position")
        is_given = len(args) == 2 or (len(args) == 1 and isinstance(args[0], float) and args[0] < 1)
        self.momentum = as_fraction(args[-1] if is_given else momentum, "momentum")
        if (channels := args[0] if len(args) > is_given else num_features) is not None:
            self.channels = channels

    def initialize(self, x: Tensor) -> None:
        require_shapes(native(x).ndim > 1, "expected (batch, channels, ...)", native(x))
        self._initialize_for(x, x.shape[1])
        self.handle = self._new_handle()

    def _new_tensors(self, x: Tensor, input_size: int) -> Mapping[str, Tensor]:
        return {
            "scale": zeros_for(x, input_size).set_value(1),
            "bias": zeros_for(x, input_size),
            "running_mean": zeros_for(x, input_size, trained=False),
            "running_var": zeros_for(x, input_size, trained=False).set_value(1),
        }

    def _new_handle(self) -> BatchNormHandle:
        return BatchNormHandle(self.momentum, None)

    def forward(self, x: Tensor) -> Tensor:
        self._match_input(x)
        return network.batchnorm_2d(self.handle, x, *self._own_tensors(states=True))


class Pooling2d(_WindowLayer):
    """The stride is the kernel's size unless given. Averages leave the padding out."""

    _SETTINGS = ("kernel_size", "stride", "padding", "is_max")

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

    def initialize(self, x: Tensor) -> None:
        self._initialize_window(x)

    def _new_handle(self) -> PoolingHandle:
        return PoolingHandle(None, self.kernel_size, self.stride, self.padding, self.is_max)

    def forward(self, x: Tensor) -> Tensor:
        handle, odd = self._window_for(x)
        return network.pooling_2d(handle, x, odd)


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
