"""Quantised models. They give the right numbers, but are computed in wider types and so gain no speed."""

from typing import Unpack

from lionet._array.operands import as_axis, cast
from lionet._array.shapes import repeat
from lionet._engine.core import Tensor, dtypes
from lionet._onnx.importer.operators.convolutions import conv
from lionet._onnx.importer.operators.shapes import along
from lionet._onnx.importer.operators.windows import WindowAttributes
from lionet._onnx.importer.registry import ElementType, Fixed, operator
from lionet._onnx.importer.values import element_type, storage_dtype, with_element_type


def _broadcast_parameter(setting: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point for the whole of `x`, for each slice along `axis`, or for each block."""
    if block_size:
        return along(repeat(setting, block_size, axis), axis, slice(x.shape[axis]))
    if setting.size == 1:
        return setting.reshape(())
    return setting.reshape((x.shape[axis],) + (1,) * (x.ndim - 1 - as_axis(axis, x.ndim)))


def _minus_zero_point(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    wide = cast(x, dtypes.int32)
    if zero is None:
        return wide
    return wide - (zero if zero.ndim > 1 and not block_size else _broadcast_parameter(zero, x, axis, block_size))


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Fixed,
    zero: Fixed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType | None = None,
    precision: ElementType | None = None,
    saturate: int = 1,
) -> Tensor:
    element = element_type(zero) if zero is not None else dtypes.uint8 if output_dtype is None else output_dtype
    exact = scale.dtype if precision is None else precision
    steps = cast(cast(x, exact) / cast(_broadcast_parameter(scale, x, axis, block_size), exact), dtypes.float32).round()
    shifted = steps if zero is None else steps + _broadcast_parameter(zero, x, axis, block_size)
    return with_element_type(cast(shifted.clip(*dtypes.limits(element)), storage_dtype(element)), element)


@operator("DequantizeLinear")
def dequantize(
    x: Fixed,
    scale: Fixed,
    zero: Fixed | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType | None = None,
) -> Tensor:
    steps = cast(_minus_zero_point(x, zero, axis, block_size), dtypes.float32)
    y = steps * _broadcast_parameter(scale, x, axis, block_size)
    return cast(y, scale.dtype if output_dtype is None else output_dtype)


def _exact(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """Sums of products of these are exact in float64, which has fast kernels."""
    return cast(_minus_zero_point(x, zero, axis), dtypes.float64)


@operator("MatMulInteger")
def matmul_integer(a: Fixed, b: Fixed, a_zero: Fixed | None = None, b_zero: Fixed | None = None) -> Tensor:
    return cast(_exact(a, a_zero, -2) @ _exact(b, b_zero, -1), dtypes.int32)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Fixed, a_scale: Fixed, a_zero: Fixed, b: Fixed, b_scale: Fixed, b_zero: Fixed, scale: Fixed, zero: Fixed
) -> Tensor:
    pairs = ((a_scale, a, -2), (b_scale, b, -1))
    left, right = (each if each.ndim > 1 else _broadcast_parameter(each, x, axis) for each, x, axis in pairs)
    return _requantized(matmul_integer(a, b, a_zero, b_zero), left * right / scale, zero)


@operator("ConvInteger")
def conv_integer(
    x: Fixed,
    weight: Fixed,
    x_zero: Fixed | None = None,
    weight_zero: Fixed | None = None,
    *,
    group: int,
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    y = conv(_exact(x, x_zero, 1), _exact(weight, weight_zero, 0), group=group, **attributes)
    return cast(y.round(), dtypes.int32)


@operator("QLinearConv")
def quantized_conv(
    x: Fixed,
    x_scale: Fixed,
    x_zero: Fixed,
    weight: Fixed,
    weight_scale: Fixed,
    weight_zero: Fixed,
    scale: Fixed,
    zero: Fixed,
    bias: Fixed | None = None,
    *,
    group: int,
    **attributes: Unpack[WindowAttributes],
) -> Tensor:
    y = conv_integer(x, weight, x_zero, weight_zero, group=group, **attributes)
    y = y if bias is None else y + _broadcast_parameter(bias, y, 1)
    return _requantized(y, x_scale * _broadcast_parameter(weight_scale, y, 1) / scale, zero)


def _requantized(sums: Tensor, factor: Tensor, zero: Tensor) -> Tensor:
    steps = (cast(sums, dtypes.float32) * cast(factor, dtypes.float32)).round() + zero
    return with_element_type(cast(steps.clip(*dtypes.limits(element_type(zero))), zero.dtype), element_type(zero))
