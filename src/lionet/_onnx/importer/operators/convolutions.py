"""Convolutions over any number of axes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from lionet._array.operands import promoted
from lionet._checks import as_count
from lionet._engine.core import Tensor
from lionet._host.errors import ShapeError
from lionet._layers.nd_windows import convolved, transposed
from lionet._onnx.importer.operators.windows import WindowAttributes, auto_padded, window_axes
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
    return convolved(windows, as_count(group, "group"), *promoted(x, weight, *([] if bias is None else [bias])))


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
    y = transposed(windows, as_count(group, "group"), *promoted(x, weight))
    return y if bias is None else y + bias.reshape((y.shape[1],) + (1,) * len(windows))
