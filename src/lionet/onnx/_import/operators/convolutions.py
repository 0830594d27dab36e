"""Convolutions. A third axis becomes more channels and a larger batch of two-dimensional ones."""

from collections.abc import Sequence

from lionet._array.operands import promoted
from lionet._array.shapes import flip, moveaxis
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.conv import BiasedConv, Conv, ConvInputGrad
from lionet._host.errors import ShapeError
from lionet.nn._checks import as_count
from lionet.onnx._import.operators.shapes import along, pad
from lionet.onnx._import.operators.sliding import AutoPad, Lengths, Slide, auto_padded, slides_of, taps, window_of
from lionet.onnx._import.table import Weight, operator


def _kernel(weight: Tensor, kernel_shape: Lengths) -> Sequence[int]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ShapeError(f"its kernel_shape {kernel_shape} is not that of its weight {weight.shape}")
    return weight.shape[2:]


@operator("Conv")
def conv(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Lengths = None,
    kernel_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    slides = auto_padded(slides_of(x, _kernel(weight, kernel_shape), strides, pads, dilations), x, auto_pad)
    return _convolved(slides, as_count(group, "group"), *promoted(x, weight, *([] if bias is None else [bias])))


def _convolved(slides: Sequence[Slide], groups: int, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
    if len(slides) == 1:
        return _convolved([Slide(), *slides], groups, x[:, :, None], weight[:, :, None], *bias).squeeze(2)
    if len(slides) == 2:
        op = Conv(window_of(*slides), groups)
        return BiasedConv(op)(x, weight, *bias) if bias else op(x, weight)
    planes, depth = _as_planes(x, slides[0])
    return _as_volumes(_convolved(slides[1:], groups, planes, weight.flatten(1, 2), *bias), depth)


def _as_planes(x: Tensor, slide: Slide) -> tuple[Tensor, int]:
    """(batch, channels, depth, ...) as (batch * places, channels * taps, ...), and the number of places."""
    spread = moveaxis(taps(x, 2, slide), 3, 1)
    return spread.flatten(2, 3).flatten(0, 1), spread.shape[1]


def _as_volumes(planes: Tensor, depth: int) -> Tensor:
    return moveaxis(planes.reshape(len(planes) // depth, depth, *planes.shape[1:]), 1, 2)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Weight,
    bias: Weight | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Lengths = None,
    kernel_shape: Lengths = None,
    output_padding: Lengths = None,
    output_shape: Lengths = None,
    pads: Lengths = None,
    strides: Lengths = None,
) -> Tensor:
    given = slides_of(x, _kernel(weight, kernel_shape), strides, pads, dilations)
    slides = []  # whose padding is taken off the result; if it is negative, zeros are added
    for axis, (slide, length) in enumerate(zip(given, x.shape[2:], strict=True)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(given)] if output_shape else length * slide.stride
            total = (length - 1) * slide.stride + slide.reach + extra - wanted
            slide = slide.padded_by(max(total, 0), auto_pad)
            extra -= min(total, 0)
        slides.append(slide._replace(after=slide.after - extra))
    y = _transposed(slides, as_count(group, "group"), *promoted(x, weight))
    return y if bias is None else y + bias.reshape((y.shape[1],) + (1,) * len(slides))


def _padded_along(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return pad(x, [before, after], None, [axis], mode="constant") if before or after else x


def _transposed(slides: Sequence[Slide], groups: int, x: Tensor, weight: Tensor) -> Tensor:
    if len(slides) == 1:
        return _transposed([Slide(), *slides], groups, x[:, :, None], weight[:, :, None]).squeeze(2)
    if len(slides) > 2:  # along the depth, an ordinary convolution of the input with zeros between its planes
        first = slides[0]
        spaced = _padded_along(x[:, :, :, None], 3, 0, first.stride - 1).flatten(2, 3)
        spaced = along(spaced, 2, slice((x.shape[2] - 1) * first.stride + 1))
        spaced = _padded_along(spaced, 2, first.reach - 1 - first.before, first.reach - 1 - first.after)
        planes, depth = _as_planes(spaced, Slide(first.size, dilation=first.dilation))
        return _as_volumes(_transposed(slides[1:], groups, planes, flip(weight, 2).swapaxes(1, 2).flatten(0, 1)), depth)

    def length(axis: int) -> int:
        slide = slides[axis]
        return (x.shape[2 + axis] - 1) * slide.stride + slide.reach - slide.before - slide.after

    # Less than a stride of zeros needs no padding afterwards, since the window has the same places with it.
    beyond = [max(-slide.after, 0) // slide.stride * slide.stride for slide in slides]
    if min(length(0) - beyond[0], length(1) - beyond[1]) < 1:
        raise ShapeError(f"its pads leave nothing of the result for shape {x.shape}")
    window = window_of(*(slide._replace(after=max(slide.after, 0)) for slide in slides))
    y = ConvInputGrad(window, groups, (length(0) - beyond[0], length(1) - beyond[1]))(x, weight)
    return _padded_along(_padded_along(y, 2, 0, beyond[0]), 3, 0, beyond[1])
