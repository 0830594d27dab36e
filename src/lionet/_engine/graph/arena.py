"""Memory planning: place all intermediate buffers in one arena, sharing memory where lifetimes do not overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.graph.jobs import Buffer, Job, lifetimes

ALIGNMENT = 64
MIN_REUSED_BYTES = 8 << 20  # joining two lifetimes hampers the placement, so it has to save much


@dataclass
class Arena:
    offsets: dict[Buffer, int]
    nbytes: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def shared_lifetimes(jobs: Sequence[Job]) -> tuple[dict[Buffer, list[int]], dict[Buffer, Buffer]]:
    """Buffer reuse: an element-wise kernel writes its result over an input that no later job reads.

    So the gradient of a loss replaces the logits. Gives the lifetimes of the buffers that have memory of their own,
    and for each of the others the one whose memory it takes.
    """
    uses, owners = lifetimes(jobs), dict[Buffer, Buffer]()
    for position, job in enumerate(jobs):
        for source, target in job.reusable:
            (old, old_offset), (new, new_offset) = job.slots[source], job.slots[target]
            owner = owners.get(old, old)
            if (
                old.nbytes == new.nbytes >= MIN_REUSED_BYTES
                and old_offset == new_offset
                and source in job.work.reads
                and target in job.work.writes
                and _ends_at(uses.get(owner, []), position)
                and _ends_at(uses.get(new, [])[::-1], position)
            ):
                owners[new] = owner
                uses[owner] += uses.pop(new)
    return uses, owners


def _ends_at(uses: list[int], position: int) -> bool:
    """Whether the last of the uses is at a position, and is the only one there."""
    return uses[-1:] == [position] and uses[-2:-1] != [position]


def place(jobs: Sequence[Job]) -> Arena:
    """Largest first, each at the lowest offset that is free throughout its lifetime."""
    uses, owners = shared_lifetimes(jobs)
    buffers = sorted(uses, key=lambda buffer: -buffer.nbytes)
    first_use = np.array([uses[buffer][0] for buffer in buffers])
    last_use = np.array([uses[buffer][-1] for buffer in buffers])
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for index, buffer in enumerate(buffers):
        size = aligned(buffer.nbytes)
        live = np.flatnonzero((first_use[:index] <= last_use[index]) & (last_use[:index] >= first_use[index]))
        if live.size:
            live = live[np.argsort(starts[live])]
            gap_starts = np.concatenate(([0], np.maximum.accumulate(ends[live])))
            fits = np.append(starts[live] - gap_starts[:-1] >= size, True)
            starts[index] = gap_starts[fits.argmax()]
        ends[index] = starts[index] + size
    offsets = dict(zip(buffers, starts.tolist(), strict=True))
    return Arena(offsets | {buffer: offsets[owner] for buffer, owner in owners.items()}, int(ends.max(initial=0)))
