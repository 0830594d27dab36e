"""The geometry of ONNX's windows, which have any number of axes where Lionet's have two."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from lionet._array.shapes import pad, stack
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.symbolic import if_negative
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.window import Window
from lionet._host.errors import ArgumentError, ShapeError
from lionet.onnx._import.operators.shapes import along

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
Lengths: TypeAlias = Sequence[int] | None


class Slide(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def places(self, length: int) -> int:
        return (length + self.before + self.after - self.reach) // self.stride + 1

    def padded_by(self, total: int, auto_pad: AutoPad) -> "Slide":
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return self._replace(before=before, after=total - before)

    def rounded_up(self, length: int) -> "Slide":
        """With padding for a last, partial place, unless that would start past the input."""
        end = self.before + length
        last_start = -((self.reach - end - self.after) // self.stride) * self.stride
        last_start = if_negative(last_start - end, last_start, last_start - self.stride)
        return self._replace(after=max(last_start + self.reach - end, 0))


def slides_of(x: Tensor, kernel: Sequence[int], strides: Lengths, pads: Lengths, dilations: Lengths) -> list[Slide]:
    count = len(kernel)
    if count == 0 or x.ndim != count + 2:
        raise ShapeError(f"a window of {tuple(kernel)} needs (batch, channels) and {count} more axes, not {x.shape}")
    strides, pads, dilations = strides or [1] * count, pads or [0] * 2 * count, dilations or [1] * count
    if (len(strides), len(pads), len(dilations)) != (count, 2 * count, count):
        raise ShapeError(f"strides {strides}, pads {pads} and dilations {dilations} do not fit {count} axes")
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ArgumentError("its kernel, strides and dilations must be positive, and its pads not negative")
    padded = map(sum, zip(x.shape[2:], pads[:count], pads[count:], strict=True))
    check_size("its padding", (*x.shape[:2], *padded), x.dtype.itemsize)
    return list(map(Slide, kernel, strides, pads[:count], pads[count:], dilations))


def auto_padded(slides: Sequence[Slide], x: Tensor, auto_pad: AutoPad) -> list[Slide]:
    if auto_pad in ("NOTSET", ""):
        return list(slides)
    check_size("its padding", (*x.shape[:2], *(slide.reach for slide in slides)), x.dtype.itemsize)
    padded = []
    for slide, length in zip(slides, x.shape[2:], strict=True):
        total = slide.reach - 1 - (length - 1) % slide.stride
        padded.append(slide.padded_by(0 if auto_pad == "VALID" else max(total, 0), auto_pad))
    return padded


def window_of(rows: Slide, columns: Slide) -> Window:
    return Window(*zip(rows, columns, strict=True))


def taps(x: Tensor, axis: int, slide: Slide, fill: float = 0) -> Tensor:
    """`x` with one of its axes replaced by two: the window's taps, and its places."""
    count = slide.places(x.shape[axis])
    if count < 1:
        raise ShapeError(f"a window that spans {slide.reach} does not fit axis {axis} of shape {x.shape}")
    padded = pad(
        x,
        [(slide.before, slide.after) if each == axis else (0, 0) for each in range(x.ndim)],
        "constant",
        constant_values=fill,
    )
    starts = range(0, slide.reach, slide.dilation)
    span = (count - 1) * slide.stride + 1
    return stack([along(padded, axis, slice(start, start + span, slide.stride)) for start in starts], axis)
