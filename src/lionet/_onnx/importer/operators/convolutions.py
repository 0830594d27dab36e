"""Convolutions. A third axis becomes more channels and a larger batch of two-dimensional ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from lionet._array.operands import promoted
from lionet._array.shapes import flip, moveaxis
from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._engine.ops.window import Window, WindowAxis
from lionet._host.errors import ShapeError
from lionet._onnx.importer.operators.shapes import along, pad
from lionet._onnx.importer.operators.windows import WindowAttributes, auto_padded, taps, window_axes
from lionet._onnx.importer.registry import Ints, Weight, operator


def _kernel(weight: Tensor, attributes: WindowAttributes) -> Sequence[int]:
    if (kernel_shape := attributes.get("kernel_shape")) and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"its kernel_shape {kernel_shape} is not that of its weight {weight.shape}")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Tensor, weight: Weight, bias: Weight | None = None, *, group: int, **attributes: Unpack[WindowAttributes]
) -> Tensor:
    windows = auto_padded(x, _kernel(weight, attributes), attributes)
    return _convolved(windows, as_count(group, "group"), *promoted(x, weight, *([] if bias is None else [bias])))


def _convolved(windows: Sequence[WindowAxis], groups: int, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    if len(windows) == 1:
        return _convolved([WindowAxis(), *windows], groups, x[:, :, None], weight[:, :, None], *bias).squeeze(2)
    if len(windows) == 2:
        op = Conv(Window.of(*windows), groups)
        return BiasedConv(op)(x, weight, *bias) if bias else op(x, weight)
    planes, depth = _as_planes(x, windows[0])
    return _as_volumes(_convolved(windows[1:], groups, planes, weight.flatten(1, 2), *bias), depth)


def _as_planes(x: Tensor, window: WindowAxis) -> tuple[Tensor, int]:
    """(batch, channels, depth, ...) as (batch * places, channels * taps, ...), and the number of places."""
    spread = moveaxis(taps(x, 2, window), 3, 1)
    return spread.flatten(2, 3).flatten(0, 1), spread.shape[1]


def _as_volumes(planes: Tensor, depth: int) -> Tensor:
    return moveaxis(planes.reshape(len(planes) // depth, depth, *planes.shape[1:]), 1, 2)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    group: int,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    given, auto_pad = window_axes(x, _kernel(weight, attributes), attributes), attributes["auto_pad"]
    windows = []  # whose padding is taken off the result; if it is negative, zeros are added
    for axis, (window, length) in enumerate(zip(given, x.shape[2:], strict=True)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(given)] if output_shape else length * window.stride
            total = window.span(length) + extra - wanted
            window = window.with_padding(max(total, 0), odd_first=auto_pad != "SAME_UPPER")
            extra -= min(total, 0)
        windows.append(replace(window, after=window.after - extra))
    y = _transposed(windows, as_count(group, "group"), *promoted(x, weight))
    return y if bias is None else y + bias.reshape((y.shape[1],) + (1,) * len(windows))


def _padded_along(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad(x, [before, after], None, [axis], mode="constant") if before or after else x


def _transposed(windows: Sequence[WindowAxis], groups: int, x: Tensor, weight: Tensor) -> Tensor:
    if len(windows) == 1:
        return _transposed([WindowAxis(), *windows], groups, x[:, :, None], weight[:, :, None]).squeeze(2)
    if len(windows) > 2:  # along the depth, an ordinary convolution of the input with zeros between its planes
        first = windows[0]
        spaced = _padded_along(x[:, :, :, None], 3, 0, first.stride - 1).flatten(2, 3)
        spaced = along(spaced, 2, slice((x.shape[2] - 1) * first.stride + 1))
        spaced = _padded_along(spaced, 2, first.reach - 1 - first.before, first.reach - 1 - first.after)
        planes, depth = _as_planes(spaced, WindowAxis(first.size, dilation=first.dilation))
        kernels = flip(weight, 2).swapaxes(1, 2).flatten(0, 1)
        return _as_volumes(_transposed(windows[1:], groups, planes, kernels), depth)
    # Less than a stride of zeros needs no padding afterwards, since the window has the same places with it.
    beyond = [max(-window.after, 0) // window.stride * window.stride for window in windows]
    height, width = (window.input_length(x.shape[2 + i]) - beyond[i] for i, window in enumerate(windows))
    if min(height, width) < 1:
        raise ShapeError(f"its pads leave nothing of the result for shape {x.shape}")
    window = Window.of(*(replace(window, after=max(window.after, 0)) for window in windows))
    y = ConvInputGrad(window, groups, (height, width))(x, weight)
    return _padded_along(_padded_along(y, 2, 0, beyond[0]), 3, 0, beyond[1])
