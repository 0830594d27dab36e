"""How a window moves along one axis of an image."""

import math
from dataclasses import dataclass

from lionet._engine.core.value import Shape
from lionet._engine.devices.cpu.codegen.builder import Builder
from lionet._engine.devices.cpu.codegen.values import Index, Mask
from lionet._engine.ops.window import Window


@dataclass(frozen=True)
class Sweep:
    """At `place`, tap number `tap` lies on pixel `start + place * stride + tap * dilation`."""

    pixels: int
    places: int
    taps: int
    stride: int
    dilation: int
    start: int  # negative where there is padding

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def covered(self, places: int) -> int:
        """How many pixels so many places in a row span."""
        return (places - 1) * self.stride + self.reach

    @property
    def stays_inside(self) -> bool:
        return self.start >= 0 and self.start + self.covered(self.places) <= self.pixels

    @property
    def places_inside(self) -> range:
        """Those where no tap lies on padding."""
        first = max(-(self.start // self.stride), 0)
        return range(first, max((self.pixels - self.reach - self.start) // self.stride + 1, first))

    def pixel(self, k: Builder, place: Index, tap: Index) -> tuple[Index, Mask]:
        """The pixel under a tap, and whether it is inside the image. If it is not, the nearest one that is."""
        pixel = self.start + place * self.stride + tap * self.dilation
        if self.stays_inside:
            return pixel, None
        nearest = k.index(k.least(k.greatest(pixel, 0), self.pixels - 1))
        return nearest, nearest.equals(pixel)

    def backwards(self, phase: int) -> tuple["Sweep", range]:
        """The sweep over the places that gathers, for every `stride`th pixel from `phase` on, what falls on it.

        Also gives the taps that it uses, in its own order. There may be none.
        """
        used = [tap for tap in range(self.taps) if (phase - self.start - tap * self.dilation) % self.stride == 0]
        common = math.gcd(self.stride, self.dilation)
        taps = range(used[-1], -1, -self.stride // common) if used else range(0)
        start = (phase - self.start - taps.start * self.dilation) // self.stride
        places = len(range(phase, self.pixels, self.stride))
        return Sweep(self.places, places, len(taps), 1, self.dilation // common, start), taps


def sweeps_of(window: Window, image: Shape) -> tuple[Sweep, Sweep]:
    """Down and across an image of (height, width)."""
    places = window.output_size(image)
    down, across = (
        Sweep(image[i], places[i], window.size[i], window.stride[i], window.dilation[i], -window.before[i])
        for i in (0, 1)
    )
    return down, across
