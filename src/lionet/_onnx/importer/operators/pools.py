"""Pooling over any number of axes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Unpack

from lionet._array.creation import positions, zeros
from lionet._array.elementwise import where
from lionet._array.linalg import vector_norm
from lionet._array.operands import as_float, as_shape
from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._host.errors import ShapeError
from lionet._layers.nd_windows import PoolAxis, average_pooled, folded, max_pool_indices, max_pooled
from lionet._onnx.importer.operators.indexing import scatter_elements
from lionet._onnx.importer.operators.windows import WindowAttributes, auto_padded, window_axes, with_ceil_mode
from lionet._onnx.importer.registry import Fixed, Ints, operator

MAX_PADDING = 128  # on each side, unless the input is longer: no weights bound a pool's window, and so its work


def _axes(x: Tensor, attributes: WindowAttributes, ceil_mode: int) -> list[PoolAxis]:
    """The windows with the padding that `ceil_mode` adds, of which only the given padding is counted."""
    axes = []
    for given, length in zip(auto_padded(x, attributes["kernel_shape"], attributes), x.shape[2:], strict=True):
        window = with_ceil_mode(given, length) if ceil_mode else given
        if max(window.before, window.after) > max(length, MAX_PADDING):
            raise ShapeError(
                f"it pads {length} pixels by {window.before} and {window.after}; the limit is {MAX_PADDING}"
            )
        axes.append(PoolAxis(window, (window.before, min(window.after, given.after))))
    return axes


@operator("MaxPool")
def max_pool(
    x: Tensor, *, outputs: int, ceil_mode: int = 0, storage_order: int = 0, **attributes: Unpack[WindowAttributes]
) -> tuple[Tensor, ...]:
    x, windows = as_float(x), tuple(axis.window for axis in _axes(x, attributes, ceil_mode))
    y = max_pooled(x, windows)
    if outputs == 1:
        return (y,)
    indices = max_pool_indices(x.detach(), windows=windows)
    if storage_order:  # column-major
        indices = positions(x.shape[:1:-1], x.device).transpose().flatten()[indices]
    return y, indices + positions(x.shape[:2] + (1,) * len(windows), x.device) * math.prod(x.shape[2:])


def _ambiguous_settings(attributes: Mapping[str, Any]) -> Iterator[str]:
    """ONNX's tests and onnxruntime divide by different counts where a dilated window overhangs the padding."""
    steps = zip(attributes.get("dilations", ()), attributes.get("strides", ()), strict=False)
    if attributes.get("ceil_mode") and attributes["count_include_pad"] and any(min(pair) > 1 for pair in steps):
        yield "dilations, strides, ceil_mode and count_include_pad all at once"


@operator("AveragePool", find_unsupported=_ambiguous_settings)
def average_pool(
    x: Tensor, *, count_include_pad: int, ceil_mode: int = 0, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    axes = _axes(x, attributes, ceil_mode)
    return average_pooled(x, axes if count_include_pad else [PoolAxis(axis.window) for axis in axes])


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **attributes: Unpack[WindowAttributes]) -> Tensor:
    axes = [PoolAxis(window, (window.before, window.after)) for window, _ in _axes(x, attributes, ceil_mode)]
    sums = average_pooled(abs(x) ** as_count(p, "p"), axes) * math.prod(attributes["kernel_shape"])
    return where(sums == 0, 0, where(sums == 0, 1, sums) ** (1 / p))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(range(2, x.ndim), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(range(2, x.ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return vector_norm(x, range(2, x.ndim), ord=as_count(p, "p"), keepdims=True)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Fixed, output_shape: Ints | None = None, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    pairs = zip(window_axes(x, attributes["kernel_shape"], attributes), x.shape[2:], strict=True)
    lengths = [window.input_length(length) for window, length in pairs]
    canvas = zeros(output_shape or (*x.shape[:2], *lengths), x.dtype, device=x.device)
    return scatter_elements(canvas.flatten(), indices.flatten(), x.flatten(), axis=0).reshape(canvas.shape)


@operator("Col2Im")
def col2im(x: Tensor, image: Ints, block: Ints, **attributes: Unpack[WindowAttributes]) -> Tensor:
    canvas = zeros((1, 1, *as_shape(image)), x.dtype, device=x.device)
    return folded(x, window_axes(canvas, block, attributes), canvas.shape[2:])
