"""The operators for matmul, reductions, convolution, pooling and normalisation."""

from collections.abc import Sequence
from typing import Any

import lionet as ln
from lionet._array.operands import as_float, as_integer
from lionet._checks import as_choice
from lionet._engine.ops.pool import AvgPool, MaxPool
from lionet._layers.windows import image_size, window_over
from lionet.nn import functional as F
from lionet.singa import _formulas
from lionet.singa._checks import as_instance, require_shapes
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._handles import BatchNormHandle, ConvHandle, PoolingHandle, WindowHandle, as_sides
from lionet.singa._operators.base import mode
from lionet.singa._operators.registry import integers, operator
from lionet.singa._raw import Raw, number
from lionet.singa._tensor import Tensor, raw_of
from lionet.singa._types import Native

_NO_PADDING = (0, 0, 0, 0)


@operator("Matmul")
def matmul(x: Native, w: Native) -> Native:
    return x @ w


@operator("AddBias")
def add_bias(x: Native, b: Native, axis: int = 0) -> Native:
    """Add `b` to each row of a matrix, or with axis 1 to each column."""
    if as_integer(axis, "an axis") not in (0, 1):
        raise ArgumentAssertionError(f"add_bias needs axis 0 or 1, not {axis!r}")
    fits = x.ndim == 2 and b.size == x.shape[1 - axis]
    require_shapes(fits, f"add_bias needs a matrix and one {'column' if axis else 'row'} of it", x, b)
    return x + b.reshape((-1, 1) if axis else (-1,))


@operator("Gemm")
def gemm(
    A: Native,
    B: Native,
    C: Native | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Native:
    require_shapes(A.ndim == B.ndim == 2, "gemm needs two matrices", A, B)
    alpha, beta = number(alpha), number(beta)
    y = (A.T if transA else A) @ (B.T if transB else B)
    y = y if alpha == 1 else alpha * y
    return y if C is None else y + ln.broadcast_to(C if beta == 1 else beta * C, y.shape)


@operator("CosSim")
def cossim(a: Native, b: Native) -> Native:
    """The cosine between each row of `a` and that of `b`."""
    require_shapes(a.ndim == 2 and a.shape == b.shape, "cossim needs two matrices of one shape", a, b)
    return (a * b).sum(1) / (a.square().sum(1).sqrt() * b.square().sum(1).sqrt())


@operator("SoftMax")
def softmax(x: Native, axis: int = 1) -> Native:
    """Normalise over all the axes from `axis` on, taken together."""
    return _formulas.softmax(x, axis)


def reduction_axes(axes: Any) -> list[int] | None:
    return None if axes is None else integers(axes) or None


@operator("ReduceSum")
def reduce_sum(x: Native, axes: Any = None, keepdims: int = 1) -> Native:
    return x.sum(reduction_axes(axes), keepdims=bool(keepdims))


@operator("ReduceMean")
def reduce_mean(x: Native, axes: Any = None, keepdims: int = 1) -> Native:
    return x.mean(reduction_axes(axes), keepdims=bool(keepdims))


@operator("GlobalAveragePool")
def globalaveragepool(x: Native, data_format: str = "channels_first") -> Native:
    as_choice(data_format, "data_format", ("channels_first", "channels_last", "channel_last"))
    is_first = data_format == "channels_first"
    require_shapes(x.ndim > 2, "globalaveragepool needs a batch, channels and at least one more axis", x)
    return x.mean(range(2, x.ndim) if is_first else range(1, x.ndim - 1), keepdims=True)


@operator("Dropout")
def dropout(x: Native, seed: int = 0, ratio: float = 0.5) -> Native:
    """While training, drop a share `ratio` and scale the rest up. The seed is that of `SetRandSeed`, not this one."""
    return F.dropout(x, ratio, training=mode.training)


def stride_and_padding(handle: WindowHandle, odd_padding: Sequence[int]) -> dict[str, Any]:
    top, bottom, left, right = as_sides(odd_padding)
    padding = (handle.pad_h + top, handle.pad_h + bottom), (handle.pad_w + left, handle.pad_w + right)
    return {"stride": (handle.stride_h, handle.stride_w), "padding": padding}


@operator("_Conv2d")
def conv2d(
    handle: ConvHandle, x: Native, W: Native, b: Native | None = None, odd_padding: Sequence[int] = _NO_PADDING
) -> Native:
    """`odd_padding` adds (top, bottom, left, right) to the padding of the handle."""
    as_instance(handle, ConvHandle, "a singa_wrap.ConvHandle")
    if W.ndim != 4:
        W = W.reshape(handle.num_filters, -1, handle.kernel_h, handle.kernel_w)
    return F.conv2d(x, W, b, **stride_and_padding(handle, odd_padding), dilation=handle._dilation, groups=handle.group)


@operator("_Pooling2d")
def pooling_2d(handle: PoolingHandle, x: Native, odd_padding: Sequence[int] = _NO_PADDING) -> Native:
    as_instance(handle, PoolingHandle, "a singa_wrap.PoolingHandle")
    kernel = handle.kernel_h, handle.kernel_w
    window = window_over(image_size(x), kernel, **stride_and_padding(handle, odd_padding))
    if any(width >= length for width, length in zip(window.before + window.after, kernel * 2, strict=True)):
        raise ArgumentAssertionError(f"a pool's padding must be less than its kernel {kernel}, or a window is empty")
    if handle.is_max_pooling:
        return MaxPool(window)(as_float(x))
    if x.shape[2:] == kernel and not any(window.before + window.after):
        return x.mean((2, 3), keepdims=True)  # how SINGA's networks pool globally
    return AvgPool(window, counted=((0, 0), (0, 0)))(as_float(x))


@operator("_BatchNorm2d")
def batchnorm_2d(
    handle: BatchNormHandle,
    x: Native,
    scale: Native,
    bias: Native,
    running_mean: Tensor | Raw,
    running_var: Tensor | Raw,
) -> Native:
    """While training, this moves the running statistics towards those of the batch."""
    as_instance(handle, BatchNormHandle, "a singa_wrap.BatchNormHandle")
    raws = raw_of(running_mean), raw_of(running_var)
    mean, variance = (raw._read() for raw in raws)
    y = F.batch_norm(x, mean, variance, scale, bias, training=mode.training, momentum=handle.factor)
    if mode.training:
        raws[0]._write(mean)
        raws[1]._write(variance)
    return y
