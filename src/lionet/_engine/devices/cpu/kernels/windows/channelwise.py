"""The stencil kernel behind depthwise convolution and pooling. Channels are independent, so vectors run along them.

Each pixel of the *target* gathers from a window of the *source*. A task takes a block of rows of one image, and holds
their source in scratch with its padding, so that no tap needs a test. Images are (batch, height, width, channels).
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lionet._engine.core import DType, Shape, dtypes
from lionet._engine.core.sizes import example_of, maximum, minimum, opaque
from lionet._engine.devices.cpu.codegen.target import CACHE_LINE
from lionet._engine.devices.cpu.codegen.values import Index, IRType, Mask, Pointer, Register, both
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.blocks import Partition
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel, Lowered
from lionet._engine.devices.cpu.kernels.pointwise import partial_reductions
from lionet._engine.devices.cpu.kernels.windows.stencil import Stencil, StridePhase
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import LoopBody

UNROLLED_TAPS = 9
TARGET_TASKS = 64
TASK_VECTORS = 768  # a smaller task is not worth handing to another thread


def channels_last(body: LoopBody) -> LoopBody:
    return body.transposed(0, 2, 3, 1)


class RowBlocking:
    """The partition into blocks of rows and channels. `dtype` is the one that is computed in."""

    def __init__(self, lowered: Lowered, target: LoopBody, stencil: Stencil, dtype: DType) -> None:
        self.down, self.across = down, across = stencil
        self.dtype = dtypes.working(dtype)
        self.lanes = lanes = lowered.target.lanes(self.dtype)
        self.images, _, _, channels = target.shape
        self.width = across.span(across.steps)

        room = lowered.target.l2_bytes // 2 // self.dtype.itemsize
        vectors, steps = _block_shape(target.shape, stencil, lanes, room)
        self.channels = Partition(channels, example_of(vectors) * lanes, lanes)  # which changes no sum
        self.steps = Partition(down.steps, steps, 1)
        self.height = down.span(self.steps.size)
        self.parts = self.images * self.steps.count  # partial results of a reduction
        self.tasks = self.parts * self.channels.count


@opaque
def _block_shape(target: Shape, stencil: Stencil, lanes: int, room: int) -> tuple[int, int]:
    """A block's vectors of channels, and its steps down. Its source should fit in `room` elements."""
    (images, _, _, channels), (down, across) = target, stencil
    width = across.span(across.steps)
    size = math.prod(target) * down.source_stride * across.source_stride
    tasks = min(ceil_div(size, lanes * TASK_VECTORS), TARGET_TASKS)

    # Whole rows are read fastest. So channels are divided only if the rows are very long, or too few to share.
    to_fit = ceil_div(down.span(2) * width * channels, 2 * room)
    to_share = ceil_div(tasks, images * ceil_div(down.steps, 2))
    vectors = max(ceil_div(channels, lanes) // max(to_fit, to_share), 1)

    fitting = (room // (width * vectors * lanes) - down.span(1)) // down.source_stride + 1
    evenly = ceil_div(down.steps, ceil_div(down.steps, max(fitting, 1)))
    sharing = down.steps // ceil_div(tasks, images * ceil_div(channels, vectors * lanes))
    return vectors, min(max(min(evenly, sharing), 2), down.steps)


@dataclass(frozen=True)
class Tap:
    number: Index  # in the op's window, row by row
    exists: Mask  # some phases have fewer taps than others
    offset: tuple[Index, Index]  # from the window's corner, in the block
    index: tuple[Index, Index]  # among its phase's taps

    def load(self, source: Pointer, corner: Index, lanes: int) -> Register:
        return source.moved(corner, *self.offset).load(lanes)


class RowBlock:
    """One task's block."""

    def __init__(self, k: Kernel, blocking: RowBlocking) -> None:
        self.k, self.blocking = k, blocking
        channel_block, self.image, number = k.task_parts(blocking.channels.count, blocking.images, blocking.steps.count)
        self.steps, self.channels = blocking.steps.span(k, number), blocking.channels.span(k, channel_block)
        self.part = self.image * blocking.steps.count + number
        self.pixel_stride = blocking.channels.size
        self.top = blocking.down.first + self.steps.start * blocking.down.source_stride  # the first source row
        self.sources: list[LoopBody] = []
        k.blocking = f"stencil in blocks of {blocking.steps.size} rows x {blocking.channels.size} channels"

    def constant(self, number: float, dtype: DType | None = None) -> Register:
        return self.k.constant(number, IRType.of(dtype or self.blocking.dtype, self.blocking.lanes))

    def vectors(self) -> Iterator[tuple[Index, Mask]]:
        """The block's channels, counted from its first."""
        return self.k.vectors(self.channels.length, self.blocking.lanes, self.channels.tail)

    def at(self, y: Index, x: Index, channel: Index, mask: Mask = None) -> At:
        return At([self.image, y, x, self.channels.start + channel], self.blocking.lanes, mask)

    def load(self, source: LoopBody, padding: float, dtype: DType | None = None) -> Pointer:
        """Copy the pixels that the block's windows cover to scratch."""
        k, blocking, dtype = self.k, self.blocking, dtype or self.blocking.dtype
        down, across = blocking.down, blocking.across
        memory = k.scratch(blocking.height * blocking.width * self.pixel_stride, dtype)
        first, stop = (minimum(x, blocking.width) for x in (max(-across.first, 0), across.source - across.first))
        self.sources.append(source)

        def pad(line: Pointer, first: int, stop: int) -> None:
            for offset in k.loop(first * self.pixel_stride, stop * self.pixel_stride, blocking.lanes):
                (line + offset).store(self.constant(padding, dtype))

        for row in k.loop(down.span(self.steps.length)):
            line, y = memory + row * (blocking.width * self.pixel_stride), k.index(self.top + row)
            is_inside = (y >= 0) & (y < down.source)
            with k.when(~is_inside):
                pad(line, 0, blocking.width)
            with k.when(is_inside):
                pad(line, 0, first)
                for x in k.loop(first, stop):
                    for channel, mask in self.vectors():
                        vector = loop_bodies.read(k, source, self.at(y, across.first + x, channel, mask))
                        line.moved(x * self.pixel_stride, channel).store(elementwise.convert(vector, dtype))
                pad(line, maximum(stop, first), blocking.width)
        return memory

    def outputs(self, target: LoopBody) -> Iterator[tuple["OutputRow", At, Index, loop_bodies.Writer]]:
        """Each vector of the target: its row, its index, where its window begins, and what runs the epilogue."""
        for channel, mask in self.vectors() if target.reductions else ():
            loop_bodies.clear(self.k, target, self.at(0, 0, channel, mask), self.part)
        for row in self.output_rows():
            with loop_bodies.writing(self.k, target, row.start, self.part) as write:
                for at, corner in row.pixels(target):
                    yield row, at, corner, write

    def output_rows(self) -> Iterator["OutputRow"]:
        """A vector of channels at a time, so that what belongs to them stays in registers along a row."""
        k, down, across = self.k, self.blocking.down, self.blocking.across
        for step in k.loop(self.steps.start, self.steps.stop):
            for row_phase in down.each_phase(k):
                y = step * down.target_stride + row_phase.number
                with k.when(None if down.is_even else k.index(y) < down.target):
                    for channel, mask in self.vectors():
                        for phase in across.each_phase(k):
                            yield OutputRow(self, step, y, k.pinned(k.index(channel)), mask, (row_phase, phase))


@dataclass(frozen=True)
class OutputRow:
    """Those pixels of one row of the target that have the same taps, and a vector of their channels."""

    block: RowBlock
    step: Index
    y: Index
    channel: Index  # pinned to the row's loop, so that what is loaded for it is loaded there
    mask: Mask
    phases: tuple[StridePhase, StridePhase]

    @property
    def start(self) -> At:
        return self.block.at(self.y, 0, self.channel, self.mask)

    def tap_sets(self) -> Iterator[list[Tap]]:
        """A loop over all the taps, as many at a time as are worth unrolling: all, a row, or one."""
        k, down, across = self.block.k, self.block.blocking.down, self.block.blocking.across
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
        block, (row_phase, phase) = self.block, self.phases
        down, across = block.blocking.down, block.blocking.across
        number = down.number(row_phase, y) * across.window + across.number(phase, x)
        exists = both(down.has_tap(block.k, row_phase, y), across.has_tap(block.k, phase, x))
        row_stride = block.blocking.width * block.pixel_stride
        offset = y * (down.dilation * row_stride), x * (across.dilation * block.pixel_stride)
        return Tap(number, exists, offset, (y, x))

    def has_source(self, at: At, tap: Tap) -> Register:
        """Whether a tap of a pixel of the target lies on the source, and not on padding."""
        k, blocking, (row_phase, phase), (y, x) = self.block.k, self.block.blocking, self.phases, tap.index
        return blocking.down.has_source(k, row_phase, self.y, y) & blocking.across.has_source(k, phase, at.start[2], x)

    def pixels(self, target: LoopBody) -> Iterator[tuple[At, Index]]:
        """Each pixel's index in `target`, and where its window begins in the block."""
        block, (row_phase, phase) = self.block, self.phases
        k, down, across = block.k, block.blocking.down, block.blocking.across
        row = self.step * down.source_stride + row_phase.start - block.top
        corner = (row * block.blocking.width + phase.start - across.first) * block.pixel_stride + self.channel
        for step in k.loop(across.steps_of(phase)):
            at = block.at(self.y, step * across.target_stride + phase.number, self.channel, self.mask)
            if block.blocking.channels.count == 1:
                self._prefetch(target, self.channel * across.target + at.start[2] * at.lanes)
            yield at, corner + step * (across.source_stride * block.pixel_stride)

    def _prefetch(self, target: LoopBody, offset: Index) -> None:
        """A share of the target's next row and of the next block's source, taken in the order of memory."""
        block, k = self.block, self.block.k
        down, across = block.blocking.down, block.blocking.across
        loop_bodies.prefetch(k, target, block.at(self.y + 1, 0, offset))
        top = down.first + self.step * down.source_stride + down.span(block.steps.length)
        offset = offset * across.source_stride // across.target_stride
        line = CACHE_LINE // block.blocking.dtype.itemsize
        for source, y in itertools.product(block.sources, range(min(down.source_stride, 4))):
            for further in range(0, min(across.source_stride, 4) * block.blocking.lanes, line):
                loop_bodies.prefetch(k, source, block.at(top + y, 0, offset + further))


@contextmanager
def channelwise_kernel(
    lowered: Lowered, name: str, flops: int, target: LoopBody, stencil: Stencil, dtype: DType
) -> Iterator[tuple[RowBlock, LoopBody]]:
    """Yields a task's block, and the epilogue to run on it."""
    blocking = RowBlocking(lowered, target, stencil, dtype)
    with partial_reductions(lowered, target, blocking.parts) as body, lowered.kernel(name, blocking.tasks, flops) as k:
        yield RowBlock(k, blocking), body
