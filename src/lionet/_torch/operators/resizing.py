"""Interpolation, padding, pixel shuffle and grid sampling."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.gradients import masked, pullback
from lionet._torch.operators.operands import Ints
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional

_UPSAMPLING = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest-exact" for rank in (1, 2, 3)},
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
    "_upsample_bilinear2d_aa": "bilinear",
    "_upsample_bicubic2d_aa": "bicubic",
}
_SAMPLING_MODES = ("bilinear", "nearest", "bicubic")
_SAMPLING_PADDINGS = ("zeros", "border", "reflection")


def upsample(name: str, x: Tensor, size: Ints | None, *others: Any) -> Tensor:
    """All but nearest take `align_corners` first. Then come the scale factors, in a list or one by one."""
    mode = _UPSAMPLING[name]
    if not (dtypes.is_float(x.dtype) or mode.startswith("nearest")):
        raise UnsupportedError(f"{mode} interpolation takes floating-point numbers")
    align_corners, *given = (False, *others) if mode.startswith("nearest") else others
    scales = given[0] if isinstance(given[0], Sequence) else [scale for scale in given if scale]
    if size and scales:
        if list(size) != [math.floor(length * scale) for length, scale in zip(x.shape[2:], scales, strict=False)]:
            raise UnsupportedError(f"{name} has a size {size} that does not follow from its scale factors {scales}")
        size = None
    return functional.interpolate(
        x, size, scales or None, mode=mode, align_corners=align_corners, antialias=name.endswith("_aa")
    )


def _upsample_backward(name: str, dy: Tensor, size: Ints, input_size: Ints, *others: Any) -> Tensor:
    return pullback(lambda x: upsample(name, x, size, *others), dy, filled(0, dy, tuple(input_size)))[0]


for _name in _UPSAMPLING:
    converts(_name, f"{_name}.vec")(partial(upsample, _name))
    converts(f"{_name}_backward")(partial(_upsample_backward, _name))


@converts("constant_pad_nd")
def constant_pad(x: Tensor, widths: Ints, value: float) -> Tensor:
    """Padding comes before cropping, since a crop may reach into the padding of the other side."""
    padded = functional.pad(x, [max(width, 0) for width in widths], value=value)
    return functional.pad(padded, [min(width, 0) for width in widths])


def _pad_backward(mode: str, dy: Tensor, x: Tensor, widths: Ints) -> Tensor:
    return pullback(lambda x: functional.pad(x, widths, mode), dy, x)[0]


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    converts(*(f"{_name}_pad{rank}d" for rank in (1, 2, 3)))(partial(functional.pad, mode=_mode))
    converts(*(f"{_name}_pad{rank}d_backward" for rank in (1, 2, 3)))(partial(_pad_backward, _mode))

converts("pixel_shuffle")(functional.pixel_shuffle)
converts("pixel_unshuffle")(functional.pixel_unshuffle)


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return functional.grid_sample(
        x, grid, mode=_SAMPLING_MODES[mode], padding_mode=_SAMPLING_PADDINGS[padding], align_corners=align_corners
    )


@converts("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(dy: Tensor, x: Tensor, grid: Tensor, *others: Any) -> Results:
    *settings, output_mask = others
    return masked(pullback(lambda x, grid: grid_sample(x, grid, *settings), dy, x, grid), output_mask)
