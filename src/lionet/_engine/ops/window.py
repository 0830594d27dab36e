"""The geometry of a sliding window, which convolution and pooling share on every device and in every file format."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from lionet._engine.core import Array
from lionet._engine.core.symbolic import if_negative
from lionet._host.errors import ArgumentError, ShapeError

Pair: TypeAlias = tuple[int, int]  # along the height, then the width

_LIMIT = 1 << 24  # keeps all index arithmetic far from overflow


@dataclass(frozen=True)
class WindowAxis:
    """A window along one axis: for output `i`, tap `t` reads the input at `i * stride + t * dilation - before`."""

    size: int = 1
    stride: int = 1
    before: int = 0  # padding
    after: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        """The dilated kernel size."""
        return (self.size - 1) * self.dilation + 1

    def span(self, outputs: int) -> int:
        """The length of padded input that this many consecutive outputs read."""
        return (outputs - 1) * self.stride + self.reach

    def output_length(self, length: int) -> int:
        return (length + self.before + self.after - self.reach) // self.stride + 1

    def input_length(self, outputs: int) -> int:
        """The shortest input with this many outputs, which is the output length of a transposed convolution."""
        return self.span(outputs) - self.before - self.after

    def with_padding(self, total: int, *, odd_first: bool = False) -> Self:
        before = total - total // 2 if odd_first else total // 2
        return replace(self, before=before, after=total - before)

    def with_same_padding(self, length: int, *, odd_first: bool = False) -> Self:
        """Padded to give ceil(length / stride) outputs."""
        return self.with_padding(max(self.reach - 1 - (length - 1) % self.stride, 0), odd_first=odd_first)

    def ceil_start(self, length: int) -> int:
        """Where the last window starts in the padded input, if the output length is rounded up."""
        return -((self.reach - self.before - length - self.after) // self.stride) * self.stride

    def with_ceil_mode(self, length: int, *, may_start_outside: bool = False) -> Self:
        """Padded for a last, partial window, unless that would start past the input."""
        start, end = self.ceil_start(length), self.before + length
        after = start + self.reach - end
        after = after if may_start_outside else if_negative(start - end, after, self.after)
        return replace(self, after=if_negative(start, self.after, after))


@dataclass(frozen=True)
class Window:
    """The two `axes` of a window over an image."""

    size: Pair
    stride: Pair = (1, 1)
    before: Pair = (0, 0)  # padding at the top and on the left
    after: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def __post_init__(self) -> None:
        settings = {"kernel size": self.size, "stride": self.stride, "dilation": self.dilation}
        for name, numbers in (*settings.items(), ("padding", self.before + self.after)):
            least = 0 if name == "padding" else 1
            if not all(least <= number <= _LIMIT for number in numbers):
                raise ArgumentError(f"{name} must be from {least} to {_LIMIT}, not {numbers}")

    @classmethod
    def of(cls, *axes: WindowAxis) -> Self:
        return cls(*zip(*((a.size, a.stride, a.before, a.after, a.dilation) for a in axes), strict=True))

    @property
    def axes(self) -> tuple[WindowAxis, WindowAxis]:
        rows, columns = map(WindowAxis, self.size, self.stride, self.before, self.after, self.dilation)
        return rows, columns

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    def output_size(self, image: tuple[int, ...]) -> Pair:
        rows, columns = axes = self.axes
        if min([image[i] + axis.before + axis.after - axis.reach for i, axis in enumerate(axes)]) < 0 or 0 in image:
            raise ShapeError(
                f"a window that spans {rows.reach}x{columns.reach} does not fit in an image of "
                f"{image[0]}x{image[1]} with padding {self.before} before and {self.after} after"
            )
        return rows.output_length(image[0]), columns.output_length(image[1])

    def with_same_padding(self, image: Pair) -> Self:
        return self.of(*map(WindowAxis.with_same_padding, self.axes, image))

    def with_ceil_mode(self, image: Pair, *, may_start_outside: bool = False) -> Self:
        pairs = zip(self.axes, image, strict=True)
        return self.of(*(axis.with_ceil_mode(length, may_start_outside=may_start_outside) for axis, length in pairs))

    def pad(self, images: Array, fill: float = 0) -> Array:
        return np.pad(images, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=fill)

    def unpad(self, padded: Array) -> Array:
        height, width = padded.shape[2:]
        return padded[..., self.before[0] : height - self.after[0], self.before[1] : width - self.after[1]]

    def tap_views(self, padded: Array) -> Iterator[tuple[Pair, Array]]:
        """For each tap, the pixel of the padded images that it reads for each output."""
        rows, columns = self.axes
        for row, column in itertools.product(*map(range, self.size)):
            top, left = row * self.dilation[0], column * self.dilation[1]
            bottom = top + padded.shape[2] - rows.reach + 1
            right = left + padded.shape[3] - columns.reach + 1
            yield (row, column), padded[..., top : bottom : self.stride[0], left : right : self.stride[1]]
