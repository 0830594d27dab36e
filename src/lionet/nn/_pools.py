"""Pooling layers."""

from typing import Any, ClassVar, Generic, TypeVar

from lionet._array.operands import as_tensor
from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._layers.torch_hints import called_as
from lionet._layers.windows import (
    LinePadding,
    Padding,
    PairLike,
    image_size,
    line_length,
    line_pool,
    on_line,
    pooling_window,
    volume_pooling_windows,
)
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn.functional._pools import AdaptiveSize, as_adaptive_size

_Size = TypeVar("_Size", bound=PairLike)
_Padding = TypeVar("_Padding", bound=Padding)


class _Pool(Layer, Generic[_Size, _Padding]):
    _axes: ClassVar[int] = 2  # after (batch, channels)

    def __init__(
        self, kernel: _Size, stride: _Size | None, padding: _Padding | int, ceil_mode: bool, dilation: PairLike = 1
    ) -> None:
        # So that bad settings fail on the line that gave them
        if self._axes == 1:
            pooling_window((1, 1), *line_pool(kernel, stride, padding), on_line(dilation, "dilation"))
        elif self._axes == 2:
            pooling_window((1, 1), kernel, stride, padding, dilation)
        else:
            volume_pooling_windows((1, 1, 1), kernel, stride, padding, dilation)
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.ceil_mode = bool(ceil_mode)

    def _options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "ceil_mode": self.ceil_mode}


class _MaxPool(_Pool[_Size, _Padding]):
    @called_as("kernel")
    def __init__(
        self,
        kernel: _Size,
        *,
        stride: _Size | None = None,
        padding: _Padding | int = 0,
        dilation: _Size | int = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> None:
        super().__init__(kernel, stride, padding, ceil_mode, dilation)
        self.dilation = dilation
        self.return_indices = bool(return_indices)

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"dilation": self.dilation, "return_indices": self.return_indices}


class _AvgPool(_Pool[_Size, _Padding]):
    @called_as("kernel")
    def __init__(
        self,
        kernel: _Size,
        *,
        stride: _Size | None = None,
        padding: _Padding | int = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel, stride, padding, ceil_mode)
        self.count_include_pad = bool(count_include_pad)


class MaxPool2d(_MaxPool[PairLike, Padding]):
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows.

    With `return_indices` the result is a pair, whose second part has each element's row * width + column.
    """

    def forward(self, x: Tensor) -> Any:
        return functional.max_pool2d(x, self.kernel, **self._options())


class AvgPool2d(_AvgPool[PairLike, Padding]):
    """The mean of each window, to which padding adds zeros unless `count_include_pad` is False."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, self.kernel, **self._options(), count_include_pad=self.count_include_pad)


class GlobalAvgPool2d(Layer):
    """The mean of each channel: images to (batch, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        image_size(x)
        return x.mean((2, 3))


class GlobalMaxPool2d(Layer):
    """The greatest element of each channel: images to (batch, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        image_size(x)
        return x.max((2, 3))


class _AdaptivePool(Layer):
    _axes: ClassVar[int] = 2

    def __init__(self, size: AdaptiveSize) -> None:
        as_adaptive_size(size, (1,) * self._axes)
        self.size = size


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, size: AdaptiveSize, *, return_indices: bool = False) -> None:
        super().__init__(size)
        self.return_indices = bool(return_indices)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Average pooling to an output of `size`, with windows that cover the images evenly. None keeps a length."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x, self.size)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The greatest element of each of the windows that `AdaptiveAvgPool2d` has."""

    def forward(self, x: Tensor) -> Any:
        return functional.adaptive_max_pool2d(x, self.size, return_indices=self.return_indices)


# The same for sequences (batch, channels, length)


class MaxPool1d(_MaxPool[int, LinePadding]):
    """`MaxPool2d` for (batch, channels, length)."""

    _axes = 1

    def forward(self, x: Tensor) -> Any:
        return functional.max_pool1d(x, self.kernel, **self._options())


class AvgPool1d(_AvgPool[int, LinePadding]):
    """`AvgPool2d` for (batch, channels, length)."""

    _axes = 1

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool1d(x, self.kernel, **self._options(), count_include_pad=self.count_include_pad)


class GlobalAvgPool1d(Layer):
    """The mean of each channel: (batch, channels, length) to (batch, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        line_length(x)
        return x.mean(2)


class GlobalMaxPool1d(Layer):
    """The greatest element of each channel: (batch, channels, length) to (batch, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        line_length(x)
        return x.max(2)


class _AdaptiveLinePool(Layer):
    def __init__(self, size: int) -> None:
        self.size = as_count(on_line(size, "the size")[1], "the size")


class AdaptiveAvgPool1d(_AdaptiveLinePool):
    """`AdaptiveAvgPool2d` for (batch, channels, length)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool1d(x, self.size)


class AdaptiveMaxPool1d(_AdaptiveLinePool):
    """`AdaptiveMaxPool2d` for (batch, channels, length)."""

    def __init__(self, size: int, *, return_indices: bool = False) -> None:
        super().__init__(size)
        self.return_indices = bool(return_indices)

    def forward(self, x: Tensor) -> Any:
        return functional.adaptive_max_pool1d(x, self.size, return_indices=self.return_indices)


# The same for volumes (batch, channels, depth, height, width)


class MaxPool3d(_MaxPool[PairLike, Padding]):
    """`MaxPool2d` for volumes."""

    _axes = 3

    def forward(self, x: Tensor) -> Any:
        return functional.max_pool3d(x, self.kernel, **self._options())


class AvgPool3d(_AvgPool[PairLike, Padding]):
    """`AvgPool2d` for volumes."""

    _axes = 3

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool3d(x, self.kernel, **self._options(), count_include_pad=self.count_include_pad)


class AdaptiveAvgPool3d(_AdaptivePool):
    """`AdaptiveAvgPool2d` for volumes."""

    _axes = 3

    def forward(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool3d(x, self.size)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for volumes."""

    _axes = 3

    def forward(self, x: Tensor) -> Any:
        return functional.adaptive_max_pool3d(x, self.size, return_indices=self.return_indices)
