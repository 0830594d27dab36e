"""Index arithmetic for sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.ops.window import Window


class Pixel(NamedTuple):
    at: list[str]  # a row and a column
    conditions: list[str]  # under which it exists


def input_pixel(k: GpuKernel, window: Window, size: Sequence[int], place: Sequence[str], tap: Sequence[str]) -> Pixel:
    """The pixel of an image of `size` that a tap reads for the output pixel `place`."""
    pixel = Pixel([], [])
    for axis in (0, 1):
        stride, dilation, before = (k.number(each[axis]) for each in (window.stride, window.dilation, window.before))
        at = k.let(f"{place[axis]} * {stride} + {tap[axis]} * {dilation} - {before}")
        pixel.at.append(at)
        if window.before[axis] or window.after[axis]:
            pixel.conditions.append(f"{at} >= 0 && {at} < {k.number(size[axis])}")
    return pixel


class TransposedWindow:
    """Finds the output pixels whose windows cover an input pixel.

    With a stride, only some taps can read it. Which ones depends on the pixel's *phase*, its index modulo the
    stride, so only the taps of that phase are visited.
    """

    def __init__(self, window: Window, size: Sequence[int]) -> None:
        self.window = window
        self.output_size = window.output_size(tuple(size))
        self.steps = [window.stride[axis] if window.dilation[axis] == 1 else 1 for axis in (0, 1)]
        self.phase_taps = [ceil_div(window.size[axis], self.steps[axis]) for axis in (0, 1)]

    def tap(self, k: GpuKernel, pixel: Sequence[str], phase_tap: Sequence[str]) -> Pixel:
        """One of a phase's taps, as an index into the whole window. Pixels of the same phase give the same."""
        tap = Pixel([], [])
        for axis, step in enumerate(self.steps):
            padded = f"({pixel[axis]} + {k.number(self.window.before[axis])})"
            tap.at.append(k.let(f"{padded} % {k.number(step)} + {phase_tap[axis]} * {k.number(step)}"))
            if self.window.size[axis] % step:
                tap.conditions.append(f"{tap.at[axis]} < {k.number(self.window.size[axis])}")
        return tap

    def output_pixel(self, k: GpuKernel, pixel: Sequence[str], tap: Pixel) -> Pixel:
        window, place = self.window, Pixel([], list(tap.conditions))
        for axis in (0, 1):
            stride, dilation, before = (k.number(n[axis]) for n in (window.stride, window.dilation, window.before))
            corner = k.let(f"{pixel[axis]} + {before} - {tap.at[axis]} * {dilation}")
            place.at.append(k.let(f"{corner} / {stride}"))
            place.conditions.append(f"{corner} >= 0 && {place.at[axis]} < {k.number(self.output_size[axis])}")
            if self.steps[axis] != window.stride[axis]:
                place.conditions.append(f"{corner} % {stride} == 0")
        return place
