"""From the sizes, strides and paddings that users write to the windows that ops take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from lionet._array.operands import as_integers
from lionet._checks import as_choice
from lionet._engine.core import Shape, Tensor
from lionet._engine.ops.window import Pair, Window, WindowAxis
from lionet._host.errors import ArgumentError, ShapeError

PairLike: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int] | Sequence[Sequence[int]]
LinePadding: TypeAlias = int | str | Sequence[int]


def as_pair(numbers: Any, what: str) -> Pair:
    pair = as_integers(numbers, what)
    if len(pair) not in (1, 2):
        raise ArgumentError(f"{what} is one number, or two for the height and the width, not {numbers!r}")
    return pair[0], pair[-1]


def image_size(x: Tensor) -> Pair:
    if x.ndim != 4:
        hint = "; add a batch axis with x[None], or a channel axis with x[:, None]" if x.ndim == 3 else ""
        raise ShapeError(f"expected images (batch, channels, height, width), but got shape {x.shape}{hint}")
    return x.shape[2], x.shape[3]


def window_over(image: Pair, size: PairLike, stride: PairLike, padding: Padding, dilation: PairLike = 1) -> Window:
    """The window for an image of this size, which matters only to the padding "same"."""
    bare = Window(as_pair(size, "kernel size"), as_pair(stride, "stride"), dilation=as_pair(dilation, "dilation"))
    if isinstance(padding, str):
        is_valid = as_choice(padding, "padding given by name", ("same", "valid")) == "valid"
        return bare if is_valid else bare.with_same_padding(image)
    if isinstance(padding, Sequence) and len(padding) == 2:
        rows, columns = (as_pair(sides, "padding") for sides in padding)
    elif len(as_integers(padding, "padding")) == 1:
        rows = columns = as_pair(padding, "padding")
    else:
        raise ArgumentError(
            f'padding is a number, (height, width), ((top, bottom), (left, right)), "same" or "valid", not {padding!r}'
        )
    return replace(bare, before=(rows[0], columns[0]), after=(rows[1], columns[1]))


def pooling_window(
    image: Pair, size: PairLike, stride: PairLike | None, padding: Padding, dilation: PairLike = 1
) -> Window:
    window = window_over(image, size, size if stride is None else stride, padding, dilation)
    if any(max(window.before[axis], window.after[axis]) > window.size[axis] // 2 for axis in (0, 1)):
        raise ArgumentError(f"a pool's padding can be at most half its window of {window.size}, not {padding!r}")
    return window


def transposed_window(
    image: Pair, size: PairLike, stride: PairLike, padding: Padding, dilation: PairLike, output_padding: PairLike
) -> tuple[Window, Pair]:
    """The window of the convolution that gives images of this size, and the size of the images that it takes."""
    strides, extra = as_pair(stride, "stride"), as_pair(output_padding, "output_padding")
    enlarged = (image[0] * strides[0], image[1] * strides[1])
    window = window_over(enlarged, size, stride, padding, dilation)
    if not all(0 <= extra[axis] < strides[axis] for axis in (0, 1)):
        raise ArgumentError(f"output_padding must be from 0 to less than the stride {strides}, not {extra}")
    if padding == "same":
        if any(extra):
            raise ArgumentError('the padding "same" fixes the size of the result, so it takes no output_padding')
        return window, enlarged
    rows, columns = window.axes
    return window, (rows.input_length(image[0]) + extra[0], columns.input_length(image[1]) + extra[1])


# A sequence (batch, channels, length) goes to the ops as images of one row.


def as_images(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], 1, line_length(x))


def line_length(x: Tensor) -> int:
    if x.ndim != 3:
        hint = "; add a batch axis with x[None], or a channel axis with x[:, None]" if x.ndim == 2 else ""
        raise ShapeError(f"expected (batch, channels, length), but got shape {x.shape}{hint}")
    return x.shape[2]


def on_line(number: Any, what: str, across: int = 1) -> Pair:
    numbers = as_integers(number, what)
    if len(numbers) != 1:
        raise ArgumentError(f"{what} is one number for a sequence, not {number!r}")
    return across, numbers[0]


def line_padding(padding: Padding) -> Padding:
    if isinstance(padding, str):
        return padding
    sides = as_integers(padding, "padding")
    if len(sides) not in (1, 2):
        raise ArgumentError(f'a sequence\'s padding is a number, (before, after), "same" or "valid", not {padding!r}')
    return (0, 0), (sides[0], sides[-1])


def line_pool(kernel: PairLike, stride: PairLike | None, padding: Padding) -> tuple[Pair, Pair | None, Padding]:
    """The kernel, stride and padding of a pool over sequences, as those of one over images."""
    return on_line(kernel, "kernel size"), None if stride is None else on_line(stride, "stride"), line_padding(padding)


# Each axis of a volume (batch, channels, depth, height, width) takes its settings as a sequence would.


def volume_size(x: Tensor) -> Shape:
    if x.ndim != 5:
        hint = "; add a batch axis with x[None], or a channel axis with x[:, None]" if x.ndim == 4 else ""
        raise ShapeError(f"expected volumes (batch, channels, depth, height, width), but got shape {x.shape}{hint}")
    return x.shape[2:]


def spatial_size(x: Tensor, axes: int) -> Shape:
    """The lengths of a sequence, of images or of volumes, whichever has so many `axes` after (batch, channels)."""
    return (line_length(x),) if axes == 1 else image_size(x) if axes == 2 else volume_size(x)


def as_triple(numbers: Any, what: str) -> Shape:
    triple = as_integers(numbers, what)
    if len(triple) not in (1, 3):
        raise ArgumentError(f"{what} is one number, or three for the depth, the height and the width, not {numbers!r}")
    return triple * (3 // len(triple))


def _as_lines(
    volume: Shape, size: PairLike, stride: PairLike, padding: Padding, dilation: PairLike
) -> list[tuple[Pair, Pair, Pair, Padding, Pair]]:
    """For each axis, the arguments of `window_over` for images of one row."""
    sides: Sequence[Padding]
    if isinstance(padding, str):
        sides = [padding] * 3
    else:
        sides = padding if isinstance(padding, Sequence) and len(padding) == 3 else as_triple(padding, "padding")
    sizes, strides = as_triple(size, "kernel size"), as_triple(stride, "stride")
    dilations = as_triple(dilation, "dilation")
    return [
        ((1, volume[i]), (1, sizes[i]), (1, strides[i]), line_padding(sides[i]), (1, dilations[i])) for i in range(3)
    ]


def volume_windows(
    volume: Shape, size: PairLike, stride: PairLike, padding: Padding, dilation: PairLike
) -> list[WindowAxis]:
    return [window_over(*line).axes[1] for line in _as_lines(volume, size, stride, padding, dilation)]


def volume_pooling_windows(
    volume: Shape, size: PairLike, stride: PairLike | None, padding: Padding, dilation: PairLike = 1
) -> list[WindowAxis]:
    lines = _as_lines(volume, size, size if stride is None else stride, padding, dilation)
    return [pooling_window(*line).axes[1] for line in lines]


def volume_transposed_windows(
    volume: Shape, size: PairLike, stride: PairLike, padding: Padding, dilation: PairLike, output_padding: PairLike
) -> list[WindowAxis]:
    """Those whose `input_length` is the result's, for which the padding at the end may be negative."""
    windows, extras = [], as_triple(output_padding, "output_padding")
    for length, line, extra in zip(volume, _as_lines(volume, size, stride, padding, dilation), extras, strict=True):
        window, (_, wanted) = transposed_window(*line, (0, extra))
        axis = window.axes[1]
        windows.append(replace(axis, after=axis.span(length) - axis.before - wanted))
    return windows
