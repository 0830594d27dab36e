"""Pooling over any number of axes, two at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from lionet._array.creation import positions, zeros
from lionet._array.elementwise import where
from lionet._array.indexing import take_along_axis
from lionet._array.linalg import vector_norm
from lionet._array.operands import as_float, as_shape
from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._engine.ops.lookup import AddRows
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._engine.ops.window import Window, WindowAxis
from lionet._host.errors import ShapeError
from lionet._onnx.importer.operators.indexing import scatter_elements
from lionet._onnx.importer.operators.windows import WindowAttributes, auto_padded, taps, window_axes, with_ceil_mode
from lionet._onnx.importer.registry import Fixed, Ints, operator

MAX_PADDING = 128  # on each side, unless the input is longer: no weights bound a pool's window, and so its work

_Axis = tuple[WindowAxis, WindowAxis]  # the window with the padding that ceil_mode adds, and without it
_UNTOUCHED: _Axis = (WindowAxis(), WindowAxis())


def _axes(x: Tensor, attributes: WindowAttributes, ceil_mode: int) -> list[_Axis]:
    axes = []
    for given, length in zip(auto_padded(x, attributes["kernel_shape"], attributes), x.shape[2:], strict=True):
        window = with_ceil_mode(given, length) if ceil_mode else given
        if max(window.before, window.after) > max(length, MAX_PADDING):
            raise ShapeError(
                f"it pads {length} pixels by {window.before} and {window.after}; the limit is {MAX_PADDING}"
            )
        axes.append((window, given))
    return axes


def _pooled(pool: Callable[[Tensor, _Axis, _Axis], Tensor], x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    if len(axes) == 1:
        return pool(x[:, :, None], _UNTOUCHED, axes[0]).squeeze(2)
    if len(axes) == 2:
        return pool(x, *axes)
    planes = _pooled(pool, x.flatten(1, 2), axes[1:])
    y = pool(planes.reshape(*x.shape[:3], math.prod(planes.shape[2:])), axes[0], _UNTOUCHED)
    return y.reshape(*y.shape[:3], *planes.shape[2:])


def _max_pool2d(x: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    return MaxPool(Window.of(rows[0], columns[0]))(x)


def _mean_inside(x: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    return AvgPool(Window.of(rows[0], columns[0]), ((0, 0), (0, 0)))(x)


def _mean_with_pads(x: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    after = min(rows[0].after, rows[1].after), min(columns[0].after, columns[1].after)
    window = Window.of(rows[0], columns[0])
    return AvgPool(window, (window.before, after))(x)


@operator("MaxPool")
def max_pool(
    x: Tensor, *, outputs: int, ceil_mode: int = 0, storage_order: int = 0, **attributes: Unpack[WindowAttributes]
) -> tuple[Tensor, ...]:
    axes = _axes(x, attributes, ceil_mode)
    y = _pooled(_max_pool2d, as_float(x), axes)
    windows = [window for window, _ in axes]
    return (y,) if outputs == 1 else (y, _argmax_indices(as_float(x), windows, bool(storage_order)))


def _argmax_indices(x: Tensor, windows: Sequence[WindowAxis], column_major: bool) -> Tensor:
    """Where in the flattened input each window's greatest element lies."""
    places = positions(x.shape, x.device)
    if column_major:
        backwards = (0, 1, *range(x.ndim - 1, 1, -1))
        places = positions(tuple(x.shape[axis] for axis in backwards), x.device).transpose(backwards)
    values = x.detach()
    for axis, window in reversed(list(enumerate(windows, 2))):
        candidates, sources = taps(values, axis, window, -math.inf), taps(places, axis, window, -1)
        best = candidates.argmax(axis, keepdims=True)
        chosen = take_along_axis(sources, best, axis).squeeze(axis)
        values, places = candidates.max(axis), where(chosen < 0, sources.max(axis), chosen)  # never the padding
    return places


def _ambiguous_settings(attributes: Mapping[str, Any]) -> Iterator[str]:
    """ONNX's tests and onnxruntime divide by different counts where a dilated window overhangs the padding."""
    steps = zip(attributes.get("dilations", ()), attributes.get("strides", ()), strict=False)
    if attributes.get("ceil_mode") and attributes["count_include_pad"] and any(min(pair) > 1 for pair in steps):
        yield "dilations, strides, ceil_mode and count_include_pad all at once"


@operator("AveragePool", find_unsupported=_ambiguous_settings)
def average_pool(
    x: Tensor, *, count_include_pad: int, ceil_mode: int = 0, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    return _pooled(_mean_with_pads if count_include_pad else _mean_inside, x, _axes(x, attributes, ceil_mode))


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **attributes: Unpack[WindowAttributes]) -> Tensor:
    axes = [(window, window) for window, _ in _axes(x, attributes, ceil_mode)]
    sums = _pooled(_mean_with_pads, abs(x) ** as_count(p, "p"), axes) * math.prod(attributes["kernel_shape"])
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
    """Add each patch to the pixels that it came from. Those of the padding go to a spare one."""
    if x.ndim != 3 or not 0 < math.prod(block) <= x.shape[1]:
        raise ShapeError(f"shape {x.shape} does not hold columns of blocks of {block}")
    pixels = positions((1, 1, *as_shape(image)), x.device)
    windows = window_axes(pixels, block, attributes)
    for axis, window in reversed(list(enumerate(windows, 2))):
        pixels = taps(pixels, axis, window, math.prod(image))
    targets = pixels.transpose(0, 1, *range(2, pixels.ndim, 2), *range(3, pixels.ndim, 2)).flatten()
    patches = x.reshape(len(x), x.shape[1] // math.prod(block), len(targets)).transpose(2, 0, 1)
    sums = AddRows()(zeros((math.prod(image) + 1, *patches.shape[1:]), x.dtype, device=x.device), targets, patches)
    return sums[:-1].transpose(1, 2, 0).reshape(*patches.shape[1:], *image)
