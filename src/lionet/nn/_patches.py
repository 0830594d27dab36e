"""Layers that move pixels into channels and back."""

from typing import Any

from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._layers.torch_hints import called_as
from lionet._layers.windows import Padding, PairLike, as_pair, window_over
from lionet.nn import functional
from lionet.nn._layer import Layer


class PixelShuffle(Layer):
    """(..., channels * r * r, height, width) to (..., channels, height * r, width * r), for the factor r."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = as_count(upscale_factor, "upscale_factor")

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Layer):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = as_count(downscale_factor, "downscale_factor")

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_unshuffle(x, self.downscale_factor)


class _Windowed(Layer):
    @called_as("kernel")
    def __init__(self, kernel: PairLike, *, stride: PairLike = 1, padding: Padding = 0, dilation: PairLike = 1) -> None:
        window_over((1, 1), kernel, stride, padding, dilation)  # so that bad settings fail on the line that gave them
        self.kernel = kernel
        self.stride = stride
        self.padding = padding
        self.dilation = dilation

    def _options(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}


class Unfold(_Windowed):
    """im2col: images to (batch, channels * the kernel's size, windows), with a column for each window."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.unfold(x, self.kernel, **self._options())


class Fold(_Windowed):
    """col2im: put the columns of `Unfold` back into images of `size`. Where windows overlap, they are summed."""

    @called_as("size, kernel")
    def __init__(
        self, size: PairLike, kernel: PairLike, *, stride: PairLike = 1, padding: Padding = 0, dilation: PairLike = 1
    ) -> None:
        super().__init__(kernel, stride=stride, padding=padding, dilation=dilation)
        self.size = as_pair(size, "the size")

    def forward(self, x: Tensor) -> Tensor:
        return functional.fold(x, self.size, self.kernel, **self._options())
