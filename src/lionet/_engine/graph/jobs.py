"""A program as the last passes see it: a list of jobs that read and write buffers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias


@dataclass(eq=False, slots=True)
class Buffer:
    nbytes: int
    external: bool = False  # an input, an output or state; the others lie in an arena


Slot: TypeAlias = tuple[Buffer, int]  # with an offset in bytes


class Work(Protocol):
    """One kernel, whose buffers are known by their slots."""

    @property
    def reads(self) -> Sequence[int]: ...
    @property
    def writes(self) -> Sequence[int]: ...
    @property
    def cost(self) -> float:
        """An estimate of its time, in any unit."""


@dataclass(eq=False, slots=True)
class Job:
    work: Any  # a Work, of the device's own kind
    slots: Sequence[Slot]
    scope: str
    is_pinned: bool = False  # whether it must run once and in its place, as a host action or a loop's step must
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
        return Job(self.work, slots, self.scope, self.is_pinned or is_pinned)


def lifetimes(jobs: Iterable[Job]) -> dict[Buffer, list[int]]:
    """For each buffer of the arena, the positions of the jobs that use it."""
    uses: dict[Buffer, list[int]] = {}
    for position, job in enumerate(jobs):
        for buffer in (*job.reads, *job.writes):
            if not buffer.external:
                uses.setdefault(buffer, []).append(position)
    return uses


def split_prelude(jobs: Sequence[Job], steady: set[Buffer]) -> tuple[list[Job], list[Job]]:
    """The jobs that depend on `steady` buffers alone, and the others.

    The first, such as packing the weights for inference, need to run only when one of those buffers has changed.
    """
    varying = {buffer for job in jobs for buffer in (*job.reads, *job.writes) if buffer.external} - steady
    prelude = list(jobs)
    count = None
    while count != len(prelude):  # more than one round where several jobs each write a part of a buffer
        count, candidates, prelude = len(prelude), prelude, []
        for job in candidates:
            if not job.is_pinned and varying.isdisjoint(job.reads) and varying.isdisjoint(job.writes):
                prelude.append(job)
            else:
                varying.update(job.writes)
    hoisted = set(prelude)
    return prelude, [job for job in jobs if job not in hoisted]
