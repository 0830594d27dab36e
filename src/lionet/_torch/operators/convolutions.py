"""Convolution, im2col and col2im."""

from collections.abc import Callable
from typing import Any

from lionet._engine.core import Tensor
from lionet._torch.operators.gradients import masked, pullback
from lionet._torch.operators.operands import Ints, batched, per_axis
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional

_PLAIN: dict[int, Callable[..., Tensor]] = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
_TRANSPOSED: dict[int, Callable[..., Tensor]] = {
    1: functional.conv_transpose1d,
    2: functional.conv_transpose2d,
    3: functional.conv_transpose3d,
}


@converts("convolution", "_convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *cudnn_settings: bool,
) -> Tensor:
    rank = weight.ndim - 2
    settings = {"stride": per_axis(stride, rank), "dilation": per_axis(dilation, rank), "groups": groups}
    padding, output_padding = per_axis(padding, rank), per_axis(output_padding or [0], rank)
    if not transposed:
        return _PLAIN[rank](x, weight, bias, padding=padding, **settings)
    if all(extra < step for extra, step in zip(output_padding, per_axis(stride, rank), strict=True)):
        return _TRANSPOSED[rank](x, weight, bias, padding=padding, output_padding=output_padding, **settings)
    # With dilation, PyTorch lets the output padding reach the stride.
    margins = [side for both, extra in zip(padding, output_padding, strict=True) for side in (extra - both, -both)]
    y = functional.pad(_TRANSPOSED[rank](x, weight, **settings), margins[::-1])
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


@converts("convolution_backward")
def convolution_backward(dy: Tensor, x: Tensor, weight: Tensor, bias_sizes: Ints | None, *others: Any) -> Results:
    *settings, output_mask = others
    gradients = pullback(lambda x, weight: convolution(x, weight, None, *settings), dy, x, weight)
    return masked([*gradients, dy.sum((0, *range(2, dy.ndim)))], output_mask)


@converts("im2col")
def im2col(x: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    return batched(lambda x: functional.unfold(x, kernel, stride=stride, padding=padding, dilation=dilation), x, 2)


@converts("col2im")
def col2im(x: Tensor, size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    return batched(lambda x: functional.fold(x, size, kernel, stride=stride, padding=padding, dilation=dilation), x, 1)
