"""From the sizes, strides and paddings that users write to the windows that ops take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from lionet._array.operands import as_integers
from lionet._checks import as_choice
from lionet._engine.core import Tensor
from lionet._engine.ops.window import Pair, Window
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


def pooling_window(image: Pair, size: PairLike, stride: PairLike | None, padding: Padding) -> Window:
    window = window_over(image, size, size if stride is None else stride, padding)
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
