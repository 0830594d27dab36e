"""Where a sliding window meets an image, which convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.ops.window import Window


class Pixel(NamedTuple):
    at: list[str]  # a row and a column
    conditions: list[str]  # under which it exists


def under(k: GpuKernel, window: Window, size: Sequence[int], place: Sequence[str], tap: Sequence[str]) -> Pixel:
    """The pixel of an image of `size` that a tap meets, with the window at `place`."""
    pixel = Pixel([], [])
    for axis in (0, 1):
        stride, dilation, before = (k.number(each[axis]) for each in (window.stride, window.dilation, window.before))
        at = k.let(f"{place[axis]} * {stride} + {tap[axis]} * {dilation} - {before}")
        pixel.at.append(at)
        if window.before[axis] or window.after[axis]:
            pixel.conditions.append(f"{at} >= 0 && {at} < {k.number(size[axis])}")
    return pixel


class Backwards:
    """Finds the places from which a window meets a pixel.

    Under a stride only every so many taps can meet it, and which they are depends on the pixel's *phase*: its
    index modulo the stride. So those few *turns* are tried, rather than every tap.
    """

    def __init__(self, window: Window, size: Sequence[int]) -> None:
        self.window = window
        self.places = window.output_size(tuple(size))
        self.steps = [window.stride[axis] if window.dilation[axis] == 1 else 1 for axis in (0, 1)]
        self.turns = [ceil_div(window.size[axis], self.steps[axis]) for axis in (0, 1)]

    def tap(self, k: GpuKernel, pixel: Sequence[str], turn: Sequence[str]) -> Pixel:
        """The tap of a turn. Any pixel of the same phase gives the same."""
        tap = Pixel([], [])
        for axis, step in enumerate(self.steps):
            padded = f"({pixel[axis]} + {k.number(self.window.before[axis])})"
            tap.at.append(k.let(f"{padded} % {k.number(step)} + {turn[axis]} * {k.number(step)}"))
            if self.window.size[axis] % step:
                tap.conditions.append(f"{tap.at[axis]} < {k.number(self.window.size[axis])}")
        return tap

    def place(self, k: GpuKernel, pixel: Sequence[str], tap: Pixel) -> Pixel:
        window, place = self.window, Pixel([], list(tap.conditions))
        for axis in (0, 1):
            stride, dilation, before = (k.number(n[axis]) for n in (window.stride, window.dilation, window.before))
            corner = k.let(f"{pixel[axis]} + {before} - {tap.at[axis]} * {dilation}")
            place.at.append(k.let(f"{corner} / {stride}"))
            place.conditions.append(f"{corner} >= 0 && {place.at[axis]} < {k.number(self.places[axis])}")
            if self.steps[axis] != window.stride[axis]:
                place.conditions.append(f"{corner} % {stride} == 0")
        return place
