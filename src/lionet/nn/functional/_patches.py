"""Moving pixels into channels and back: pixel shuffle, im2col and col2im."""

import math

from lionet._array.operands import as_float, as_shape, as_tensor
from lionet._checks import as_count
from lionet._engine.core import Tensor, TensorLike
from lionet._host.errors import ShapeError
from lionet._layers.nd_windows import folded, unfolded
from lionet._layers.pixel_shuffle import depth_to_space, space_to_depth
from lionet._layers.windows import Padding, PairLike, as_pair, image_size, window_over


def pixel_shuffle(x: TensorLike, upscale_factor: int) -> Tensor:
    """(..., channels * r * r, height, width) to (..., channels, height * r, width * r), for the factor r."""
    x, factor = as_tensor(x), as_count(upscale_factor, "upscale_factor")
    if x.ndim < 3 or x.shape[-3] % factor**2:
        raise ShapeError(f"pixel_shuffle needs (..., channels * {factor**2}, height, width), but got shape {x.shape}")
    y = depth_to_space(_with_one_batch_axis(x), blocksize=factor, mode="CRD")
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def pixel_unshuffle(x: TensorLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, factor = as_tensor(x), as_count(downscale_factor, "downscale_factor")
    if x.ndim < 3 or x.shape[-2] % factor or x.shape[-1] % factor:
        wanted = f"(..., channels, height * {factor}, width * {factor})"
        raise ShapeError(f"pixel_unshuffle needs {wanted}, but got shape {x.shape}")
    y = space_to_depth(_with_one_batch_axis(x), blocksize=factor, mode="CRD")
    return y.reshape(*x.shape[:-3], *y.shape[1:])


def _with_one_batch_axis(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:])


def unfold(
    x: TensorLike, kernel: PairLike, *, stride: PairLike = 1, padding: Padding = 0, dilation: PairLike = 1
) -> Tensor:
    """im2col: images to (batch, channels * the kernel's size, windows), with a column for each window."""
    x = as_tensor(x)
    return unfolded(x, window_over(image_size(x), kernel, stride, padding, dilation).axes)


def fold(
    x: TensorLike,
    size: PairLike,
    kernel: PairLike,
    *,
    stride: PairLike = 1,
    padding: Padding = 0,
    dilation: PairLike = 1,
) -> Tensor:
    """col2im: put the columns of `unfold` back into images of `size`. Where windows overlap, they are summed."""
    image = as_pair(size, "the size")
    return folded(as_float(x), window_over(image, kernel, stride, padding, dilation).axes, as_shape(image))
