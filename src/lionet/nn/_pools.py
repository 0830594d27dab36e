"""Pooling layers, for images (batch, channels, height, width)."""

from lionet._array.operands import as_tensor
from lionet._engine.core.tensor import Tensor
from lionet.nn import functional
from lionet.nn._layer import Layer
from lionet.nn._windows import Padding, PairLike, image_size, pooling_window


class _Pool(Layer):
    def __init__(
        self, kernel: PairLike, *, stride: PairLike | None = None, padding: Padding = 0, ceil_mode: bool = False
    ) -> None:
        pooling_window((1, 1), kernel, stride, padding)  # so that bad settings fail on the line that gave them
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode


class MaxPool2d(_Pool):
    """The greatest element of each window. The stride is `kernel` unless given; `ceil_mode` keeps partial windows."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, self.kernel, stride=self.stride, padding=self.padding, ceil_mode=self.ceil_mode)


class AvgPool2d(_Pool):
    """The mean of each window, to which padding adds zeros unless `count_include_pad` is False."""

    def __init__(
        self,
        kernel: PairLike,
        *,
        stride: PairLike | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel, stride=stride, padding=padding, ceil_mode=ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(
            x,
            self.kernel,
            stride=self.stride,
            padding=self.padding,
            ceil_mode=self.ceil_mode,
            count_include_pad=self.count_include_pad,
        )


class GlobalAvgPool2d(Layer):
    """The mean of each channel: images to (batch, channels)."""

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        image_size(x)
        return x.mean((2, 3))
