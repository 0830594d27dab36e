"""Transforms that only pick pixels: crops and flips."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lionet._array.operands import as_integer
from lionet._data.transforms.base import ImageLike, Transform, as_sequence, decoded
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

Size: TypeAlias = int | tuple[int, int]
MAX_SIDE = 10_000


def as_size(size: Size) -> tuple[int, int]:
    sides = [as_integer(side, "a size") for side in as_sequence(size, (1, 2), "a size")]
    if not all(1 <= side <= MAX_SIDE for side in sides):
        raise ArgumentError(f"a size must be from 1 to {MAX_SIDE} pixels, not {size}")
    return sides[0], sides[-1]


class _Crop(Transform):
    _is_geometric = True

    def __init__(self, size: Size) -> None:
        self.size = as_size(size)

    def _margins(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns that the crop leaves over."""
        if height < self.size[0] or width < self.size[1]:
            raise ShapeError(
                f"{self!r} does not fit in an image of height {height} and width {width}; put a Resize before it"
            )
        return height - self.size[0], width - self.size[1]

    def _crop(self, pixels: Array, top: int, left: int) -> Array:
        return pixels[top : top + self.size[0], left : left + self.size[1]]


class CenterCrop(_Crop):
    """The middle of the image. `size` is a side or (height, width)."""

    _takes_batches = True

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        rows, columns = self._margins(*image.shape[:2])
        return self._crop(decoded(image), rows // 2, columns // 2)

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        top, left = (margin // 2 for margin in self._margins(*batch.shape[2:]))
        return batch[:, :, top : top + self.size[0], left : left + self.size[1]]


class RandomCrop(_Crop):
    """A part of the image, every place being equally likely, after `padding` zeros have been added on each side."""

    _draws = 2
    _takes_batches = True

    def __init__(self, size: Size, padding: int = 0) -> None:
        super().__init__(size)
        self.padding = as_integer(padding, "padding")
        if not 0 <= self.padding <= MAX_SIDE:
            raise ArgumentError(f"padding must be from 0 to {MAX_SIDE} pixels, not {padding}")

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        pixels = decoded(image)
        if self.padding:
            pixels = self._padded(pixels.transpose(2, 0, 1)).transpose(1, 2, 0)
        rows, columns = self._margins(*pixels.shape[:2])
        return self._crop(pixels, int(draws[0] * (rows + 1)), int(draws[1] * (columns + 1)))

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        if self.padding:
            batch = self._padded(batch)
        tops, lefts = (draws * np.add(self._margins(*batch.shape[2:]), 1)).astype(np.intp).T
        windows = np.lib.stride_tricks.sliding_window_view(batch, (1, 1, *self.size))[:, :, :, :, 0, 0]
        crops: Array = windows[np.arange(len(batch)), :, tops, lefts]
        return crops

    def _padded(self, planes: Array) -> Array:
        *others, height, width = planes.shape
        edge = self.padding
        padded = np.zeros((*others, height + 2 * edge, width + 2 * edge), planes.dtype)
        padded[..., edge:-edge, edge:-edge] = planes
        return padded


class TenCrop(_Crop):
    """Ten crops, stacked: top left, top right, bottom left, bottom right and centre, then those of the mirror image."""

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        rows, columns = self._margins(*image.shape[:2])
        corners = [(0, 0), (0, columns), (rows, 0), (rows, columns), (rows // 2, columns // 2)]
        pixels = decoded(image)
        return np.stack([self._crop(side, *corner) for side in (pixels, pixels[:, ::-1]) for corner in corners])


class RandomFlip(Transform):
    """Mirrors half of the images left to right; with `vertical`, it independently turns half of them over."""

    _draws = 2
    _takes_batches = True
    _is_geometric = True

    def __init__(self, *, horizontal: bool = True, vertical: bool = False) -> None:
        if not all(isinstance(choice, bool | np.bool_) for choice in (horizontal, vertical)):
            raise DTypeError(f"RandomFlip takes True or False for each direction, not {horizontal!r} and {vertical!r}")
        self.horizontal, self.vertical = bool(horizontal), bool(vertical)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        pixels = decoded(image)
        if self.horizontal and draws[0] < 0.5:
            pixels = pixels[:, ::-1]
        if self.vertical and draws[1] < 0.5:
            pixels = pixels[::-1]
        return pixels

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        across, down = (draws < 0.5).T
        if self.horizontal:
            batch[across] = batch[across][..., ::-1]
        if self.vertical:
            batch[down] = batch[down][..., ::-1, :]
        return batch
