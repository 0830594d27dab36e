"""A window axis bound to the length of an image, with the index arithmetic that kernels need."""

import math
from dataclasses import dataclass

from lionet._engine.core.value import Shape
from lionet._engine.devices.cpu.codegen.builder import Builder
from lionet._engine.devices.cpu.codegen.values import Index, Mask
from lionet._engine.ops.window import Window, WindowAxis


@dataclass(frozen=True, kw_only=True)
class Sweep(WindowAxis):
    """A window over `pixels` inputs. Its padding is negative where it leaves some of them out."""

    pixels: int

    @staticmethod
    def over(pixels: int, places: int, size: int, stride: int, dilation: int, start: int) -> "Sweep":
        """With `places` outputs, the first of which reads from pixel `start` on."""
        end = start + WindowAxis(size, stride, dilation=dilation).span(places)
        return Sweep(size, stride, -start, end - pixels, dilation, pixels=pixels)

    @property
    def places(self) -> int:
        return self.output_length(self.pixels)

    @property
    def start(self) -> int:
        return -self.before

    @property
    def stays_inside(self) -> bool:
        return self.start >= 0 and self.start + self.span(self.places) <= self.pixels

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
        used = [tap for tap in range(self.size) if (phase - self.start - tap * self.dilation) % self.stride == 0]
        common = math.gcd(self.stride, self.dilation)
        taps = range(used[-1], -1, -self.stride // common) if used else range(0)
        start = (phase - self.start - taps.start * self.dilation) // self.stride
        places = len(range(phase, self.pixels, self.stride))
        return Sweep.over(self.places, places, len(taps), 1, self.dilation // common, start), taps


def sweeps_of(window: Window, image: Shape) -> tuple[Sweep, Sweep]:
    """Down and across an image of (height, width)."""
    places = window.output_size(image)
    down, across = (
        Sweep.over(image[i], places[i], window.size[i], window.stride[i], window.dilation[i], -window.before[i])
        for i in (0, 1)
    )
    return down, across
