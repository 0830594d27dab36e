"""What depthwise convolution and pooling share: each channel is on its own, so vectors run along the channels.

A task takes a band of rows of one image. The side that the window slides over is held in scratch with its padding,
so that no tap needs a test. Images here are (batch, height, width, channels).
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.values import Index, Pointer, Register, Type
from lionet._engine.devices.cpu.kernels import formulas
from lionet._engine.devices.cpu.kernels.factors import Span
from lionet._engine.devices.cpu.kernels.formulas import At
from lionet._engine.devices.cpu.kernels.product import Cut
from lionet._engine.devices.cpu.kernels.recipe import Kernel, Recipe, ceil_div, round_up
from lionet._engine.devices.cpu.kernels.sweep import Sweep
from lionet._engine.graph.formula import Formula

UNROLLED_TAPS = 9
WANTED_TASKS = 128
TASK_VECTORS = 512


@dataclass(frozen=True)
class Tap:
    y: Index
    x: Index
    number: Index
    pixel: Pointer  # in the band


Taps: TypeAlias = Callable[[], Iterator[Tap]]


def channels_last(formula: Formula) -> Formula:
    return formula.transposed(0, 2, 3, 1)


class Bands:
    """How the work is cut up. A task's rows are places of the window or, going `backwards`, pixels."""

    def __init__(
        self, recipe: Recipe, images: Formula, sweeps: tuple[Sweep, Sweep], *, backwards: bool = False
    ) -> None:
        self.down, self.across = down, across = sweeps
        self.dtype: DType = dtypes.working(images.steps[0 if backwards else -1].dtype)
        self.lanes = lanes = recipe.target.lanes(self.dtype)
        self.images, _, _, channels = images.shape
        self.width = max(across.covered(across.places), across.pixels - across.start)

        wanted = min(WANTED_TASKS, ceil_div(images.size, lanes * TASK_VECTORS))
        budget = recipe.target.l2_bytes // 8 // self.dtype.itemsize
        widest = max(budget // (self.width * down.covered(4)) // lanes, 1) * lanes
        self.channels = Cut(channels, round_up(ceil_div(channels, ceil_div(channels, min(widest, 256))), lanes), lanes)
        rows = down.pixels if backwards else down.places
        fitting = (budget // (self.width * self.channels.size) - down.reach) // (1 if backwards else down.stride) + 1
        sharing = ceil_div(rows, ceil_div(wanted, self.images * self.channels.count))
        most = max(min(fitting, max(sharing, 2 * down.reach)), 1)
        self.rows = Cut(rows, ceil_div(rows, ceil_div(rows, most)), lanes)
        self.height = self.rows.size + 2 * (down.reach - 1) if backwards else down.covered(self.rows.size)

    @property
    def parts(self) -> int:
        return self.images * self.rows.count

    @contextmanager
    def kernel(self, recipe: Recipe, name: str, flops: int) -> Iterator["Band"]:
        with recipe.kernel(name, self.parts * self.channels.count, flops) as k:
            yield Band(k, self)


class Band:
    """One task's band."""

    def __init__(self, k: Kernel, bands: Bands) -> None:
        self.k, self.bands = k, bands
        self.image, block, number = k.task_parts(bands.images, bands.channels.count, bands.rows.count)
        self.rows, self.channels = bands.rows.span(k, number), bands.channels.span(k, block)
        self.part = self.image * bands.rows.count + number
        self._memory = k.scratch(bands.height * bands.width * bands.channels.size, bands.dtype)

    def constant(self, number: float) -> Register:
        return self.k.constant(number, Type.of(self.bands.dtype, self.bands.lanes))

    def _pixel(self, row: Index, x: Index, channel: Index) -> Pointer:
        size = self.bands.channels.size
        return self._memory.moved(row * (self.bands.width * size), x * size, channel)

    def vectors(self, y: Index, x: Index) -> Iterator[tuple[At, Index]]:
        """The band's channels of one pixel: each vector's index in the image, and its channel in the band."""
        for channel, mask in self.k.masked_vectors(self.channels.length, self.bands.lanes, ragged=self.channels.ragged):
            yield At([self.image, y, x, self.channels.start + channel], self.bands.lanes, mask), channel

    def set_rows(self, row: Index, first_x: Index, stop_x: Index, number: float) -> None:
        for offset in self.k.loop(0, (stop_x - first_x) * self.bands.channels.size, self.bands.lanes):
            self._pixel(row, first_x, offset).store(self.constant(number))

    def load(self, images: Formula, padding: float) -> None:
        """Fill the band with the pixels that its places cover."""
        k, down, across, width = self.k, self.bands.down, self.bands.across, self.bands.width
        top, left = down.start + self.rows.start * down.stride, -across.start
        for row in k.loop((self.rows.length - 1) * down.stride + down.reach):
            is_inside = (k.index(top + row) >= 0) & (k.index(top + row) < down.pixels)
            with k.when(~is_inside):
                self.set_rows(row, 0, width, padding)
            with k.when(is_inside):
                self.set_rows(row, 0, left, padding)
                for x in k.loop(across.pixels):
                    for at, channel in self.vectors(top + row, x):
                        self._pixel(row, left + x, channel).store(formulas.read(k, images, at))
                self.set_rows(row, left + across.pixels, width, padding)

    def windows(self, places: Span, top: Index) -> Iterator[tuple[At, Taps]]:
        """Each vector of some rows of places, with a loop over its taps. `top` is the band's first row of pixels."""
        down, across = self.bands.down, self.bands.across
        for y in self.k.loop(places.start, places.stop):
            for x in self.k.loop(across.places):
                for at, channel in self.vectors(y, x):
                    yield (
                        at,
                        partial(
                            self._taps, self._pixel(down.start + y * down.stride - top, x * across.stride, channel)
                        ),
                    )

    def own_windows(self) -> Iterator[tuple[At, Taps]]:
        down = self.bands.down
        return self.windows(self.rows, down.start + self.rows.start * down.stride)

    def _taps(self, corner: Pointer) -> Iterator[Tap]:
        bands = self.bands
        down, across = bands.down, bands.across
        for y in range(down.taps) if down.taps * across.taps <= UNROLLED_TAPS else self.k.loop(down.taps):
            for x in range(across.taps) if across.taps <= UNROLLED_TAPS else self.k.loop(across.taps):
                rows, columns = (
                    y * (down.dilation * bands.width * bands.channels.size),
                    x * (across.dilation * bands.channels.size),
                )
                yield Tap(y, x, y * across.taps + x, corner.moved(rows, columns))

    def clear_sums(self, result: Formula) -> None:
        for at, _ in self.vectors(0, 0) if result.reductions else ():
            formulas.clear(self.k, result, at, self.part)

    def reaching_windows(self) -> Iterator[tuple[At, Taps]]:
        """Going backwards: zero the band, and give the windows that overlap it, to be added to it."""
        k, down = self.k, self.bands.down
        self.set_rows(0, 0, self.bands.height * self.bands.width, 0)
        top = self.rows.start - (down.reach - 1)
        first = (k.greatest(top - down.start, 0) + down.stride - 1) // down.stride
        stop = k.least((self.rows.stop - 1 - down.start) // down.stride + 1, down.places)
        return self.windows(Span(first, stop - first), top)

    def store(self, result: Formula) -> None:
        """Going backwards: run the epilogue on the band's own pixels."""
        k, down, across = self.k, self.bands.down, self.bands.across
        self.clear_sums(result)
        for row in k.loop(self.rows.length):
            for x in k.loop(across.pixels):
                for at, channel in self.vectors(self.rows.start + row, x):
                    vector = self._pixel(row + down.reach - 1, x - across.start, channel).load(at.lanes)
                    formulas.write(k, result, at, [vector], self.part)
