"""Resize and Upsample, one axis at a time. Which pixels each new one takes is worked out on the host."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lionet._array import elementwise, shapes
from lionet._array.indexing import take
from lionet._array.operands import as_axes, as_tensor, cast
from lionet._engine.core import Array, Tensor, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.symbolic import in_float32, is_symbolic, size_oblivious
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.resampling import filter_taps
from lionet._onnx.importer.registry import Ints, Reals, operator
from lionet._onnx.importer.values import checked_arange, element_type

_Mode: TypeAlias = Literal["nearest", "linear", "cubic"]
_Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
_Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@dataclass(frozen=True)
class _AxisResize:
    """What happens to one axis."""

    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0, 1)

    def sources(self, coordinates: _Coordinates, dtype: type[np.floating]) -> Array:
        """Where each new pixel lies among the old ones."""
        places: Array = checked_arange("resizing", self.new).astype(dtype)
        scale = float(dtype(self.scale))
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            start, end = self.region
            if self.new == 1:
                return places + (0 if coordinates == "align_corners" else (start + end) / 2 * (self.old - 1))
            return np.asarray(start * (self.old - 1) + places * (end - start) * (self.old - 1) / (self.new - 1))
        if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and self.new == 1):
            return places / scale
        if coordinates == "tf_half_pixel_for_nn":
            return (places + 0.5) / scale
        shift = (self.old - self.new / self.scale) / 2 if coordinates == "half_pixel_symmetric" else 0
        return (places + 0.5) / scale - 0.5 + shift


@operator("Resize", since=11)
@size_oblivious
def resize(
    x: Tensor,
    roi: Reals | None = None,
    scales: Reals | None = None,
    sizes: Ints | None = None,
    *,
    mode: _Mode,
    coordinate_transformation_mode: _Coordinates,
    nearest_mode: _Rounding,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Tensor:
    coordinates, element = coordinate_transformation_mode, element_type(x)
    crops = coordinates == "tf_crop_and_resize"
    resizes = _axis_resizes(x, as_axes(axes, x.ndim), scales, sizes, roi if crops else None, keep_aspect_ratio_policy)
    y = x if mode == "nearest" else cast(x, dtypes.working(x.dtype) if dtypes.is_float(x.dtype) else dtypes.float64)
    for resizing in reversed(resizes):
        if (resizing.new, resizing.scale, resizing.region) == (resizing.old, 1, (0, 1)):
            continue
        # Which pixel is nearest can turn on rounding, so that is found in float32, as runtimes and PyTorch do.
        sources = resizing.sources(coordinates, np.float32 if mode == "nearest" else np.float64)
        if mode == "nearest":
            y = _nearest(y, resizing, _rounded(sources, nearest_mode))
        else:
            width = min(resizing.scale, 1) if antialias else 1
            a = cubic_coeff_a if mode == "cubic" else None
            y = _interpolated(y, resizing, sources, width, a, bool(exclude_outside))
        if crops:
            is_outside = (sources < 0) | (sources > resizing.old - 1)
            y = elementwise.where(_along_axis(is_outside, resizing.axis, y), extrapolation_value, y)
    return y if dtypes.is_float(element) or mode == "nearest" else y.round().clip(*dtypes.limits(element))


@operator("Resize", "Upsample", until=10)
def upsample(x: Tensor, scales: Reals, *, mode: Literal["nearest", "linear"]) -> Tensor:
    roundings: tuple[tuple[_Rounding, list[float]], ...] = (
        ("floor", [max(scale, 1) for scale in scales]),
        ("ceil", [min(scale, 1) for scale in scales]),
    )
    for rounding, factors in roundings:
        x = resize(x, None, factors, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
    return x


def _axis_resizes(
    x: Tensor, axes: tuple[int, ...], scales: Reals | None, sizes: Ints | None, roi: Reals | None, policy: str
) -> list[_AxisResize]:
    old = [x.shape[axis] for axis in axes]
    if bool(scales) == bool(sizes) or len(scales or sizes or ()) != len(axes):
        raise ShapeError(f"it needs either a scale or a size for each of {len(axes)} axes, not {scales} and {sizes}")
    if not all(0 < scale < math.inf for scale in scales or ()) or min(sizes or [0]) < 0:
        raise ArgumentError(f"it cannot resize by {scales or sizes}")
    if roi and (len(roi) != 2 * len(axes) or not all(map(math.isfinite, roi))):
        raise ArgumentError(f"its region needs a start and an end for each of {len(axes)} axes, not {roi}")
    regions = list(zip(roi[: len(axes)], roi[len(axes) :], strict=True)) if roi else [(0.0, 1.0)] * len(axes)
    if scales:
        new = [_scaled(length, scale) for scale, length in zip(scales, old, strict=True)]
    else:
        new = list(sizes or ())
        scales = [size / length if length else 1 for size, length in zip(new, old, strict=True)]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            new = [int(scales[0] * length + 0.5) for length in old]
    lengths = dict(enumerate(x.shape)) | dict(zip(axes, new, strict=True))
    check_size("it", tuple(lengths.values()), x.dtype.itemsize)
    return [_AxisResize(*parts) for parts in zip(axes, old, new, scales, regions, strict=True)]


def _scaled(length: int, scale: float) -> int:
    """In float32, as runtimes do. A symbolic length stays simple under a whole factor."""
    return length * int(scale) if scale % 1 == 0 else math.floor(in_float32(in_float32(scale) * in_float32(length)))


def _rounded(sources: Array, rounding: _Rounding) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    whole = np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor
    return whole(sources.astype(np.float64) + shift).astype(np.int64)


def _along_axis(vector: Array, axis: int, like: Tensor) -> Tensor:
    dtype = vector.dtype if vector.dtype == dtypes.bool_ else like.dtype
    return as_tensor(vector.reshape((len(vector),) + (1,) * (like.ndim - 1 - axis)), like.device, dtype)


def _nearest(x: Tensor, resizing: _AxisResize, pixels: Array) -> Tensor:
    pixels, factor = pixels.clip(0, resizing.old - 1), resizing.new // resizing.old
    is_fixed = not is_symbolic(resizing.old, resizing.new)
    if is_fixed and factor and np.array_equal(pixels, np.arange(resizing.old).repeat(factor)):
        return shapes.repeat(x, factor, resizing.axis)
    return take(x, pixels, resizing.axis)


def _interpolated(
    x: Tensor, resizing: _AxisResize, sources: Array, width: float, a: float | None, inside_only: bool
) -> Tensor:
    """Weighted sums by a triangle, or by the cubic with the coefficient `a`. A `width` below 1 widens either."""
    if resizing.new == 0:
        return take(x, np.zeros(0, np.int64), resizing.axis)
    taps = zip(*filter_taps(sources, resizing.old, cubic=a, scale=width, inside_only=inside_only), strict=True)
    first, *others = (take(x, row, resizing.axis) * _along_axis(shares, resizing.axis, x) for row, shares in taps)
    return sum(others, first)
