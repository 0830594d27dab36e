"""What a data layer does to its images: `transform_param`, and the settings of the same kind in `data_param`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lionet import random
from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.indexing import take_along_axis
from lionet._array.operands import as_float, as_tensor, cast
from lionet._array.shapes import broadcast_to, flip
from lionet._caffe.files import located, read_mean
from lionet._engine.core import Array, Tensor, dtypes
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import DataError, ShapeError, prefixed_errors
from lionet.nn import functional

TRANSFORMING = ("Data", "ImageData", "MemoryData", "WindowData", "AnnotatedData")  # the other sources ignore it

_LUMA = np.array([0.114, 0.587, 0.299], np.float32)  # of blue, green and red
_FAR_BELOW_BLACK = -16
_REMEDY = "load the net with transform=False and prepare the images yourself"


@dataclass(frozen=True, eq=False)
class DataTransformer:
    """(pixel - mean) * scale, then a crop and a mirroring that are random for each image in training."""

    layer: str
    size: tuple[int, int] | None
    channels: int | None
    mean: Array | None  # (channels, height, width) from a file, or (channels, 1, 1)
    missing_mean: Path | None  # which is an error only at a call, so that the weights can still be read
    scale: float
    crop_size: int
    mirror: bool

    def __call__(self, images: Tensor, training: bool) -> Tensor:
        with prefixed_errors(f"the transform of layer {self.layer!r}"):
            x = self._decoded(as_float(images))
            self._check_range(x)
            x = self._cropped(self._centred(x), training)
        if self.mirror and training:
            x = where(random.bernoulli((len(x), 1, 1, 1), device=x.device), flip(x, 3), x)
        return x if self.scale == 1 else x * self.scale

    def _decoded(self, x: Tensor) -> Tensor:
        if x.ndim != 4 and (self.size or self.channels or self.mean is not None or self.crop_size or self.mirror):
            raise ShapeError(f"it takes (batch, channels, height, width), but got {x.shape}")
        if self.size and self.size != x.shape[2:]:
            x = functional.interpolate(x, self.size, mode="bilinear")
        if self.channels == 1 and x.shape[1] == 3:
            return (x * as_tensor(_LUMA[:, None, None], x.device, x.dtype)).sum(1, keepdims=True)
        return broadcast_to(x, (len(x), 3, *x.shape[2:])) if self.channels == 3 and x.shape[1] == 1 else x

    def _check_range(self, x: Tensor) -> None:
        """Where the numbers are clearly meant for bytes, refuse images that have been scaled or centred already."""
        if x.size and (self.scale < 0.01 or (self.mean is not None and self.mean.min() >= 0 and self.mean.max() > 32)):
            low, high = x.detach().min(), x.detach().max()
            is_prepared = (low < _FAR_BELOW_BLACK) | ((low >= 0) & (high <= 1) & (x != x.astype(dtypes.int32)).any())
            cause = "Caffe's transform_param needs pixels from 0 to 255, and these are scaled or centred already"
            CheckRange(range(1), message=f"{cause}. Give it the pixels, or {_REMEDY}")(cast(is_prepared, dtypes.int64))

    def _centred(self, x: Tensor) -> Tensor:
        if self.missing_mean:
            raise DataError(f"there is no mean_file {self.missing_mean}. Put it beside the prototxt, or {_REMEDY}.")
        if self.mean is None:
            return x
        mean = as_tensor(self.mean, x.device, x.dtype)
        if x.shape[2:] == (self.crop_size,) * 2 and mean.shape[1:] != (1, 1):  # images that are cropped already
            mean = self._cropped(mean[None], training=False)[0]
        if len(mean) not in (1, x.shape[1]) or mean.shape[1:] not in ((1, 1), x.shape[2:]):
            raise ShapeError(f"its mean has shape {self.mean.shape}, which does not fit images of {x.shape[1:]}")
        return x - mean

    def _cropped(self, x: Tensor, training: bool) -> Tensor:
        side = self.crop_size
        if not side or x.shape[2:] == (side, side):
            return x
        if min(x.shape[2:]) < side:
            raise ShapeError(f"it cannot crop {side} pixels from images of {x.shape[2:]}")
        if not training:
            top, left = ((length - side) // 2 for length in x.shape[2:])
            return x[:, :, top : top + side, left : left + side]
        for axis, shape in ((2, (side, 1)), (3, (side,))):
            starts = random.integers((len(x), 1, 1, 1), high=x.shape[axis] - side + 1, device=x.device)
            x = take_along_axis(x, starts + positions(shape, x.device), axis)
        return x


def transform_of(layer: Any, folder: Path) -> DataTransformer | None:
    """That of a data layer, if it has one. A mean file is also looked for in `folder`."""
    settings, listed = layer.transform_param, layer.image_data_param
    if settings.mean_file and settings.mean_value:
        raise DataError(f"layer {layer.name!r} has both mean_file and mean_value")
    size = (listed.new_height, listed.new_width) if listed.new_height and listed.new_width else None
    is_grey = settings.force_gray or not listed.is_color
    channels = 1 if is_grey else 3 if settings.force_color or listed.HasField("is_color") else None
    if layer.type not in TRANSFORMING or not (settings.ListFields() or size or channels):
        return None
    file = located(settings.mean_file, folder)
    mean = np.array(settings.mean_value, np.float32)[:, None, None] if settings.mean_value else None
    if file and file.is_file():
        mean, file = read_mean(file), None
    if not np.isfinite(settings.scale) or (mean is not None and not np.isfinite(mean).all()):
        raise DataError(f"the scale and the mean of layer {layer.name!r} must be finite")
    return DataTransformer(layer.name, size, channels, mean, file, settings.scale, settings.crop_size, settings.mirror)
