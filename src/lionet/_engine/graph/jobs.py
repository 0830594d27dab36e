"""A program as the last passes see it: a list of jobs that read and write buffers."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeAlias

from lionet._engine.core.timing import KernelTime
from lionet._engine.graph.packed_layout import PackedLayout


@dataclass(eq=False, slots=True)
class Buffer:
    nbytes: int
    external: bool = False  # an input, an output or state; the others lie in an arena


Slot: TypeAlias = tuple[Buffer, int]  # with an offset in bytes


@dataclass(frozen=True, eq=False)
class Work:
    """One kernel, whose buffers are known by their slots. Each device has its own kinds."""

    name: str
    tasks: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    flops: int
    nbytes: int
    blocking: str = field(default="", kw_only=True)  # in words, for LIONET_DEBUG=plan
    packed_layout: PackedLayout | None = field(default=None, kw_only=True)  # if it packs its input without loss
    runs_in_numpy: ClassVar[bool] = False

    @property
    def identity(self) -> Hashable:
        """Equal for kernels that are known to do the same."""
        return self

    @property
    def cost(self) -> float:
        return 2000 + self.flops / 50 + self.nbytes / 4  # roughly, in cycles

    def timed(self, layer: str, seconds: float) -> KernelTime:
        return KernelTime(self.name, layer, seconds, self.flops, self.nbytes, self.tasks, self.runs_in_numpy)


@dataclass(eq=False, slots=True)
class Job:
    work: Work
    slots: Sequence[Slot]
    scope: str
    is_pinned: bool = False  # whether it must run once and in its place, as a host action or a loop's step must
    reusable: Sequence[tuple[int, int]] = ()  # pairs of a slot read and a slot written that may share their memory
    reads: list[Buffer] = field(init=False)
    writes: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [self.slots[slot][0] for slot in self.work.reads]
        self.writes = [self.slots[slot][0] for slot in self.work.writes]

    def renamed(self, names: dict[Buffer, Buffer]) -> "Job":
        return self.moved({old: (new, 0) for old, new in names.items()})

    def moved(self, places: Mapping[Buffer, Slot], *, is_pinned: bool = False) -> "Job":
        """The same job, with some of its buffers lying within others."""
        slots = []
        for buffer, offset in self.slots:
            outer, start = places.get(buffer, (buffer, 0))
            slots.append((outer, start + offset))
        return Job(self.work, slots, self.scope, self.is_pinned or is_pinned, self.reusable)


def lifetimes(jobs: Iterable[Job]) -> dict[Buffer, list[int]]:
    """For each buffer of the arena, the positions of the jobs that use it."""
    uses: dict[Buffer, list[int]] = {}
    for position, job in enumerate(jobs):
        for buffer in (*job.reads, *job.writes):
            if not buffer.external:
                uses.setdefault(buffer, []).append(position)
    return uses
