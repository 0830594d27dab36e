"""The geometry of a window that slides over an image, which convolution and pooling share."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, ShapeError

Pair: TypeAlias = tuple[int, int]  # along the height, then the width

_LIMIT = 1 << 24  # keeps all index arithmetic far from overflow


@dataclass(frozen=True)
class Window:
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

    @property
    def taps(self) -> int:
        return self.size[0] * self.size[1]

    def reach(self, axis: int) -> int:
        """How many pixels the window spans."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def output_size(self, image: tuple[int, ...]) -> Pair:
        room = [image[axis] + self.before[axis] + self.after[axis] - self.reach(axis) for axis in (0, 1)]
        if min(room) < 0 or 0 in image:
            raise ShapeError(
                f"a window that spans {self.reach(0)}x{self.reach(1)} does not fit in an image of "
                f"{image[0]}x{image[1]} with padding {self.before} before and {self.after} after"
            )
        return room[0] // self.stride[0] + 1, room[1] // self.stride[1] + 1

    def pad(self, images: Array, fill: float = 0) -> Array:
        return np.pad(images, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)], constant_values=fill)

    def unpad(self, padded: Array) -> Array:
        height, width = padded.shape[2:]
        return padded[..., self.before[0] : height - self.after[0], self.before[1] : width - self.after[1]]

    def tap_views(self, padded: Array) -> Iterator[tuple[Pair, Array]]:
        """For each tap, the pixel of the padded images that it meets at each place of the window."""
        for row, column in itertools.product(*map(range, self.size)):
            top, left = row * self.dilation[0], column * self.dilation[1]
            bottom = top + padded.shape[2] - self.reach(0) + 1
            right = left + padded.shape[3] - self.reach(1) + 1
            yield (row, column), padded[..., top : bottom : self.stride[0], left : right : self.stride[1]]
