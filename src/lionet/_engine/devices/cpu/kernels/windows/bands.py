"""What depthwise convolution and pooling share: each channel is on its own, so vectors run along the channels.

Each pixel of the *target* gathers from a window of the *source*. A task takes a band of rows of one image, and holds
their source in scratch with its padding, so that no tap needs a test. Images are (batch, height, width, channels).
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.target import LINE
from lionet._engine.devices.cpu.codegen.values import Index, Mask, Pointer, Register, Type, both
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import Cut
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.cpu.kernels.windows.walk import Phase, Walk
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody

UNROLLED_TAPS = 9
WANTED_TASKS = 64
TASK_VECTORS = 768  # a smaller task is not worth handing to another thread


def channels_last(body: LoopBody) -> LoopBody:
    return body.transposed(0, 2, 3, 1)


class Bands:
    """How the work is cut up. `dtype` is the one that it is done in."""

    def __init__(self, lowered: Lowered, target: LoopBody, walks: tuple[Walk, Walk], dtype: DType) -> None:
        self.down, self.across = down, across = walks
        self.dtype = dtypes.working(dtype)
        self.lanes = lanes = lowered.target.lanes(self.dtype)
        self.images, _, _, channels = target.shape
        self.width = across.covered(across.steps)

        room = lowered.target.l2_bytes // 2 // self.dtype.itemsize
        size = target.size * down.source_stride * across.source_stride
        tasks = min(ceil_div(size, lanes * TASK_VECTORS), WANTED_TASKS)

        # Whole rows are read fastest. So channels are divided only if the rows are very long, or too few to share.
        to_fit = ceil_div(down.covered(2) * self.width * channels, 2 * room)
        to_share = ceil_div(tasks, self.images * ceil_div(down.steps, 2))
        vectors = max(ceil_div(channels, lanes) // max(to_fit, to_share), 1)
        self.channels = Cut(channels, vectors * lanes, lanes)

        fitting = (room // (self.width * self.channels.size) - down.covered(1)) // down.source_stride + 1
        evenly = ceil_div(down.steps, ceil_div(down.steps, max(fitting, 1)))
        sharing = down.steps // ceil_div(tasks, self.images * self.channels.count)
        self.steps = Cut(down.steps, min(max(min(evenly, sharing), 2), down.steps), 1)
        self.height = down.covered(self.steps.size)

    @property
    def parts(self) -> int:
        return self.images * self.steps.count

    @contextmanager
    def kernel(self, lowered: Lowered, name: str, flops: int) -> Iterator["Band"]:
        with lowered.kernel(name, self.parts * self.channels.count, flops) as k:
            yield Band(k, self)


@dataclass(frozen=True)
class Tap:
    number: Index  # in the op's window, row by row
    exists: Mask  # some phases have fewer taps than others
    offset: tuple[Index, Index]  # from the window's corner, in the band
    index: tuple[Index, Index]  # among its phase's taps


class Band:
    """One task's band."""

    def __init__(self, k: Kernel, bands: Bands) -> None:
        self.k, self.bands = k, bands
        block, self.image, number = k.task_parts(bands.channels.count, bands.images, bands.steps.count)
        self.steps, self.channels = bands.steps.span(k, number), bands.channels.span(k, block)
        self.part = self.image * bands.steps.count + number
        self.pixel_stride = bands.channels.size
        self.top = bands.down.first + self.steps.start * bands.down.source_stride  # the source's row at the band's top
        self.sources: list[LoopBody] = []

    def constant(self, number: float, dtype: DType | None = None) -> Register:
        return self.k.constant(number, Type.of(dtype or self.bands.dtype, self.bands.lanes))

    def vectors(self) -> Iterator[tuple[Index, Mask]]:
        """The band's channels, counted from its first."""
        return self.k.vectors(self.channels.length, self.bands.lanes, self.channels.tail)

    def at(self, y: Index, x: Index, channel: Index, mask: Mask = None) -> At:
        return At([self.image, y, x, self.channels.start + channel], self.bands.lanes, mask)

    def load(self, source: LoopBody, padding: float, dtype: DType | None = None) -> Pointer:
        """Copy the pixels that the band's windows cover to scratch."""
        k, bands, dtype = self.k, self.bands, dtype or self.bands.dtype
        down, across = bands.down, bands.across
        memory = k.scratch(bands.height * bands.width * self.pixel_stride, dtype)
        first, stop = min(max(-across.first, 0), bands.width), min(across.source - across.first, bands.width)
        self.sources.append(source)

        def pad(line: Pointer, first: int, stop: int) -> None:
            for offset in k.loop(first * self.pixel_stride, stop * self.pixel_stride, bands.lanes):
                (line + offset).store(self.constant(padding, dtype))

        for row in k.loop(down.covered(self.steps.length)):
            line, y = memory + row * (bands.width * self.pixel_stride), k.index(self.top + row)
            is_inside = (y >= 0) & (y < down.source)
            with k.when(~is_inside):
                pad(line, 0, bands.width)
            with k.when(is_inside):
                pad(line, 0, first)
                for x in k.loop(first, stop):
                    for channel, mask in self.vectors():
                        vector = loop_bodies.read(k, source, self.at(y, across.first + x, channel, mask))
                        line.moved(x * self.pixel_stride, channel).store(elementwise.convert(vector, dtype))
                pad(line, max(stop, first), bands.width)
        return memory

    def outputs(self, target: LoopBody) -> Iterator[tuple["Line", At, Index, loop_bodies.Writer]]:
        """Each vector of the target: its line, its index, where its window begins, and what runs the epilogue."""
        for channel, mask in self.vectors() if target.reductions else ():
            loop_bodies.clear(self.k, target, self.at(0, 0, channel, mask), self.part)
        for line in self.lines():
            with loop_bodies.writing(self.k, target, line.start, self.part) as write:
                for at, corner in line.pixels(target):
                    yield line, at, corner, write

    def lines(self) -> Iterator["Line"]:
        """A vector of channels at a time, so that what belongs to them stays in registers along a row."""
        k, down, across = self.k, self.bands.down, self.bands.across
        for step in k.loop(self.steps.start, self.steps.stop):
            for row_phase in down.each_phase(k):
                y = step * down.target_stride + row_phase.number
                with k.when(None if down.is_even else k.index(y) < down.target):
                    for channel, mask in self.vectors():
                        for phase in across.each_phase(k):
                            yield Line(self, step, y, k.pinned(k.index(channel)), mask, (row_phase, phase))


@dataclass(frozen=True)
class Line:
    """Those pixels of one row of the target that have the same taps, and a vector of their channels."""

    band: Band
    step: Index
    y: Index
    channel: Index  # tied to the line, so that what is loaded for it is loaded there
    mask: Mask
    phases: tuple[Phase, Phase]

    @property
    def start(self) -> At:
        return self.band.at(self.y, 0, self.channel, self.mask)

    def tap_sets(self) -> Iterator[list[Tap]]:
        """A loop over all the taps, as many at a time as are worth unrolling: all, a row, or one."""
        k, down, across = self.band.k, self.band.bands.down, self.band.bands.across
        if down.taps * across.taps <= UNROLLED_TAPS:
            yield [self._tap(y, x) for y in range(down.taps) for x in range(across.taps)]
            return
        for y in k.loop(down.taps):
            if across.taps <= UNROLLED_TAPS:
                yield [self._tap(y, x) for x in range(across.taps)]
            else:
                yield from ([self._tap(y, x)] for x in k.loop(across.taps))

    def taps(self) -> Iterator[Tap]:
        for taps in self.tap_sets():
            yield from taps

    def _tap(self, y: Index, x: Index) -> Tap:
        band, (row_phase, phase) = self.band, self.phases
        down, across = band.bands.down, band.bands.across
        number = down.number(row_phase, y) * across.window + across.number(phase, x)
        exists = both(down.has_tap(band.k, row_phase, y), across.has_tap(band.k, phase, x))
        row_stride = band.bands.width * band.pixel_stride
        offset = y * (down.dilation * row_stride), x * (across.dilation * band.pixel_stride)
        return Tap(number, exists, offset, (y, x))

    def has_source(self, at: At, tap: Tap) -> Register:
        """Whether a tap of a pixel of the target lies on the source, and not on padding."""
        k, bands, (row_phase, phase), (y, x) = self.band.k, self.band.bands, self.phases, tap.index
        return bands.down.has_source(k, row_phase, self.y, y) & bands.across.has_source(k, phase, at.start[2], x)

    def pixels(self, target: LoopBody) -> Iterator[tuple[At, Index]]:
        """Each pixel's index in `target`, and where its window begins in the band."""
        band, (row_phase, phase) = self.band, self.phases
        k, down, across = band.k, band.bands.down, band.bands.across
        row = self.step * down.source_stride + row_phase.start - band.top
        corner = (row * band.bands.width + phase.start - across.first) * band.pixel_stride + self.channel
        for step in k.loop(across.steps_of(phase)):
            at = band.at(self.y, step * across.target_stride + phase.number, self.channel, self.mask)
            if band.bands.channels.count == 1:
                self._prefetch(target, self.channel * across.target + at.start[2] * at.lanes)
            yield at, corner + step * (across.source_stride * band.pixel_stride)

    def _prefetch(self, target: LoopBody, offset: Index) -> None:
        """A share of the target's next row and of the next band's source, taken in the order of memory."""
        band, k = self.band, self.band.k
        down, across = band.bands.down, band.bands.across
        loop_bodies.prefetch(k, target, band.at(self.y + 1, 0, offset))
        top = down.first + self.step * down.source_stride + down.covered(band.steps.length)
        offset = offset * across.source_stride // across.target_stride
        for source, y in itertools.product(band.sources, range(min(down.source_stride, 4))):
            for further in range(0, min(across.source_stride, 4) * band.bands.lanes, LINE // band.bands.dtype.itemsize):
                loop_bodies.prefetch(k, source, band.at(top + y, 0, offset + further))


def under(source: Pointer, corner: Index, tap: Tap, lanes: int) -> Register:
    """The vector of a band that lies under a tap."""
    return source.moved(corner, *tap.offset).load(lanes)
