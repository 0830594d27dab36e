"""A window axis bound to the length of an image, with the index arithmetic that kernels need."""

import math
from dataclasses import dataclass

from lionet._engine.core import Shape
from lionet._engine.core.sizes import is_static, maximum
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import Index, Mask
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.ops.window import Window, WindowAxis


@dataclass(frozen=True, kw_only=True)
class ImageAxis(WindowAxis):
    """A window over `pixels` inputs. Its padding is negative where it leaves some of them out."""

    pixels: int

    @staticmethod
    def over(pixels: int, outputs: int, size: int, stride: int, dilation: int, start: int) -> "ImageAxis":
        """An axis with this many `outputs`, the first of which reads from pixel `start` on."""
        end = start + WindowAxis(size, stride, dilation=dilation).span(outputs)
        return ImageAxis(size, stride, -start, end - pixels, dilation, pixels=pixels)

    @staticmethod
    def tiled(pixels: int, size: int) -> "ImageAxis":
        """Non-overlapping tiles that cover the image."""
        return ImageAxis(size, size, 0, -pixels % size, pixels=pixels)

    @property
    def outputs(self) -> int:
        return self.output_length(self.pixels)

    @property
    def start(self) -> int:
        return -self.before

    @property
    def has_padding(self) -> bool:
        return self.start < 0 or self.start + self.span(self.outputs) > self.pixels

    @property
    def is_unpadded(self) -> bool:
        """Whether it certainly has no padding. That of a dynamic length is left to run time."""
        return is_static(self.pixels, self.after) and not self.has_padding

    @property
    def interior(self) -> tuple[int, int]:
        """The start and the stop of the outputs where no tap lies on padding."""
        first = max(-(self.start // self.stride), 0)
        return first, maximum((self.pixels - self.reach - self.start) // self.stride + 1, first)

    def pixel(self, k: IRBuilder, output: Index, tap: Index) -> tuple[Index, Mask]:
        """The pixel under a tap, and whether it is inside the image. If it is not, the nearest one that is."""
        pixel = self.start + output * self.stride + tap * self.dilation
        if self.is_unpadded:
            return pixel, None
        nearest = k.index(k.min(k.max(pixel, 0), self.pixels - 1))
        return nearest, nearest.equals(pixel)

    def backwards(self, phase: int) -> tuple["ImageAxis", range]:
        """The transposed window: over the outputs, it gathers the gradient of every `stride`th pixel from `phase` on.

        Also gives the taps that it uses, in its own order. There may be none.
        """
        used = [tap for tap in range(self.size) if (phase - self.start - tap * self.dilation) % self.stride == 0]
        common = math.gcd(self.stride, self.dilation)
        taps = range(used[-1], -1, -self.stride // common) if used else range(0)
        start = (phase - self.start - taps.start * self.dilation) // self.stride
        outputs = ceil_div(self.pixels - phase, self.stride)
        return ImageAxis.over(self.outputs, outputs, len(taps), 1, self.dilation // common, start), taps


ImageAxes = tuple[ImageAxis, ImageAxis]  # the height, then the width


def image_axes(window: Window, image: Shape) -> ImageAxes:
    axes = zip(image, window.axes, strict=True)
    down, across = (ImageAxis.over(n, a.output_length(n), a.size, a.stride, a.dilation, -a.before) for n, a in axes)
    return down, across
