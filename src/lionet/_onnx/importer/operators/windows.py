"""The geometry of ONNX's windows, which have any number of axes where Lionet's have two."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypedDict

from lionet._engine.core import Tensor
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.symbolic import if_negative
from lionet._engine.ops.window import WindowAxis
from lionet._host.errors import ArgumentError, ShapeError


class WindowAttributes(TypedDict, total=False):
    """Those of convolutions and pools. Each operator's schema says which of them it may have, and which it must."""

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
    dilations: Sequence[int]
    kernel_shape: Sequence[int]
    pads: Sequence[int]
    strides: Sequence[int]


def with_ceil_mode(window: WindowAxis, length: int) -> WindowAxis:
    """Unlike `WindowAxis.with_ceil_mode`, it also drops a last window that lies wholly in the given padding."""
    start, end = window.ceil_start(length), window.before + length
    start = if_negative(start - end, start, start - window.stride)
    return replace(window, after=max(start + window.reach - end, 0))


def window_axes(x: Tensor, kernel: Sequence[int], attributes: WindowAttributes) -> list[WindowAxis]:
    count = len(kernel)
    if count == 0 or x.ndim != count + 2:
        raise ShapeError(f"a window of {tuple(kernel)} needs (batch, channels) and {count} more axes, not {x.shape}")
    strides, dilations = attributes.get("strides") or [1] * count, attributes.get("dilations") or [1] * count
    pads = attributes.get("pads") or [0] * 2 * count
    if (len(strides), len(pads), len(dilations)) != (count, 2 * count, count):
        raise ShapeError(f"strides {strides}, pads {pads} and dilations {dilations} do not fit {count} axes")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ArgumentError("its kernel, strides and dilations must be positive, and its pads not negative")
    padded = map(sum, zip(x.shape[2:], pads[:count], pads[count:], strict=True))
    check_size("its padding", (*x.shape[:2], *padded), x.dtype.itemsize)
    return list(map(WindowAxis, kernel, strides, pads[:count], pads[count:], dilations))


def auto_padded(x: Tensor, kernel: Sequence[int], attributes: WindowAttributes) -> list[WindowAxis]:
    windows, auto_pad = window_axes(x, kernel, attributes), attributes["auto_pad"]
    if auto_pad in ("NOTSET", ""):
        return windows
    check_size("its padding", (*x.shape[:2], *(window.reach for window in windows)), x.dtype.itemsize)
    if auto_pad == "VALID":
        return [window.with_padding(0) for window in windows]
    pairs = zip(windows, x.shape[2:], strict=True)
    return [window.with_same_padding(length, odd_first=auto_pad == "SAME_LOWER") for window, length in pairs]
