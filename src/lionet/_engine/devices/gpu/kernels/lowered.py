"""A lowered fusion: its kernel launches, and the temporary buffers between them."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from lionet._engine.core import DType, Shape
from lionet._engine.core.layout import Order, dense_strides
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Fusion, LoopBody

THREADS = 256  # in a work-group
GENERIC_BELOW = 1 << 20  # operations; for less, a new kernel for each shape would cost more than it saves
WIDE_FROM = 1 << 29  # elements; indices of 32 bits leave room for padding and for whole tiles below this
STATUS = -1  # the slot where a check leaves the position of the first bad index, or -1, and that index
MakeError = Callable[[int, int], Exception]  # from a bad index and its position


@dataclass(frozen=True)
class GpuTarget:
    """What kernels need to know of the device."""

    is_cpu: bool = False  # as under PoCL, where a work-group is a loop on one core
    max_threads: int = 1024  # in a work-group
    local_bytes: int = 32 << 10  # of local memory in a work-group
    has_float64: bool = True

    @property
    def threads(self) -> int:
        return min(THREADS, 1 << self.max_threads.bit_length() - 1)

    @property
    def saturating_groups(self) -> int:
        """Enough work-groups to fill a device. It decides the order of additions, so it is fixed, not queried."""
        return 16 if self.is_cpu else 512


class KernelSource(NamedTuple):
    name: str
    text: str


@dataclass(frozen=True, eq=False)
class GpuLaunch(Work):
    """Its tasks are work-groups."""

    source: KernelSource
    threads: int
    buffers: tuple[int, ...]  # slots
    scalars: tuple[tuple[str, int], ...]
    make_error: MakeError | None


class GpuLowered:
    def __init__(self, target: GpuTarget, fusion: Fusion) -> None:
        self.target = target
        self.works: list[Work] = []
        self.temporaries: list[int] = []
        self.copies: dict[LoopBody, int] = {}  # the slot that holds each of these, in row-major order
        self._first_temporary = fusion.slots
        self._extent = max(map(_extent, (*fusion.operands, fusion.epilogue, *fusion.outputs)))

    def temporary(self, nbytes: int) -> int:
        """The slot of a buffer that this fusion's launches share."""
        self.temporaries.append(nbytes)
        return self._first_temporary + len(self.temporaries) - 1

    def dense_temporary(self, shape: Shape, dtype: DType, order: Order | None = None) -> Access:
        self.allow_indices(math.prod(shape))
        return Access(self.temporary(math.prod(shape) * dtype.itemsize), dtype, dense_strides(shape, order))

    def allow_indices(self, extent: int) -> None:
        """Make the index type of later kernels wide enough for `extent`."""
        self._extent = max(self._extent, extent)

    @staticmethod
    def is_generic(flops: int) -> bool:
        return flops < GENERIC_BELOW

    @contextmanager
    def kernel(
        self, name: str, groups: int, flops: int, threads: int | None = None, make_error: MakeError | None = None
    ) -> Iterator[GpuKernel]:
        is_wide = self._extent >= WIDE_FROM
        k = GpuKernel(threads or self.target.threads, is_generic=self.is_generic(flops), is_wide=is_wide)
        yield k
        symbol = "k" + hashlib.sha256(k.text("").encode()).hexdigest()[:24]
        traffic = {slot: nbytes for slot, nbytes in k.writes.items() if slot != STATUS}
        work = name, groups, tuple(k.reads), tuple(traffic), flops, sum(k.reads.values()) + sum(traffic.values())
        launch = KernelSource(symbol, k.text(symbol)), k.threads, tuple(k.buffers), tuple(k.scalars), make_error
        self.works.append(GpuLaunch(*work, *launch, blocking=k.blocking or f"{k.threads} threads a work-group"))

    @contextmanager
    def each(self, name: str, count: int, flops: int | None = None) -> Iterator[tuple[GpuKernel, str]]:
        """A kernel with a thread for each of `count` items, and that thread's index."""
        with self.kernel(name, ceil_div(count, self.target.threads), flops or count) as k, k.each(count) as flat:
            yield k, flat


def _extent(body: LoopBody) -> int:
    spans = (
        abs(access.offset)
        + sum(abs(stride) * length for stride, length in zip(access.strides, body.shape, strict=True))
        for access in body.accesses()
    )
    return max([body.size, *spans])
