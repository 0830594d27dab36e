"""The packed-weight cache: what programs precompute from their state, shared by all that would compute the same."""

import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from lionet._engine.devices.planned.memory import Lease
from lionet._engine.graph.jobs import Buffer, Job

ALWAYS_KEPT = 2  # layouts of one weight
MAX_BYTES = 128 << 20  # beyond those


@dataclass(eq=False)
class PackedWeight:
    sources: Hashable  # the handles that it is made from
    stamps: Hashable = None  # of their values when it was made
    leases: list[Lease] = field(default_factory=list)  # none once it has been evicted
    last_use: int = 0
    is_only_copy: bool = False  # whether a value has no other elements, so that the leases must never be overwritten


class PackedWeightCache:
    """An entry lives as long as a program that has used it, unless too many layouts of its weight pile up."""

    def __init__(self) -> None:
        self._entries: weakref.WeakValueDictionary[Hashable, PackedWeight] = weakref.WeakValueDictionary()
        self._clock = 0
        self.version = 0  # rises whenever an entry is rewritten or evicted, so that programs claim theirs again

    def claim(self, keys: Iterable[tuple[Hashable, Hashable]]) -> list[PackedWeight]:
        """The entries for pairs of a layout and its sources. New ones are empty."""
        self._clock += 1
        entries = [self._entries.setdefault(key, PackedWeight(sources=key[1])) for key in keys]
        for entry in entries:
            entry.last_use = self._clock
        if not all(entry.leases for entry in entries):
            self._evict()
        return entries

    def _evict(self) -> None:
        layouts: dict[Hashable, int] = defaultdict(int)
        surplus = 0
        for entry in sorted(self._entries.values(), key=lambda entry: -entry.last_use):
            layouts[entry.sources] += 1
            if layouts[entry.sources] > ALWAYS_KEPT and entry.last_use < self._clock:
                surplus += sum(lease.chunk.nbytes for lease in entry.leases)
                if surplus > MAX_BYTES:
                    entry.stamps, entry.leases = None, []
                    self.version += 1


def independent_groups(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs in groups of which none touches a buffer that another writes. Usually each packs one weight."""
    written = {buffer for job in jobs for buffer in job.writes}
    parents: dict[Buffer, Buffer] = {}

    def root(buffer: Buffer) -> Buffer:
        while buffer in parents:
            buffer = parents[buffer]
        return buffer

    for job in jobs:
        roots = list(dict.fromkeys(root(buffer) for buffer in (*job.writes, *job.reads) if buffer in written))
        parents.update((other, roots[0]) for other in roots[1:])
    groups: dict[Buffer, list[Job]] = defaultdict(list)
    for job in jobs:
        if job.writes:
            groups[root(job.writes[0])].append(job)
    return list(groups.values())
