"""Memory planning: place all intermediate buffers in one arena, sharing memory where lifetimes do not overlap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.graph.jobs import Buffer, Job, lifetimes

ALIGNMENT = 64
BYTES_PER_SKEW = 19_000 * ALIGNMENT  # far from a power of two
TINY_SHARE = 1 / 8  # of the largest buffer, for all the tiny ones together
MIN_REUSED_BYTES = 8 << 20  # joining two lifetimes hampers the placement, so it has to save much


@dataclass
class Arena:
    offsets: dict[Buffer, int]
    nbytes: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _skewed(nbytes: int) -> int:
    """With a gap after it, so that large buffers which a kernel reads in step do not share cache sets.

    The gap is in proportion, so that two buffers still fit where one of twice their size has been.
    """
    return aligned(nbytes) + nbytes // BYTES_PER_SKEW * ALIGNMENT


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


def _split_off_tiny(buffers: list[Buffer]) -> list[Buffer]:
    """Remove the smallest from a sorted list. Sharing memory among them would save less than its search costs."""
    room = buffers[0].nbytes * TINY_SHARE if buffers else 0
    tiny = []
    while buffers and aligned(buffers[-1].nbytes) < room:
        room -= aligned(buffers[-1].nbytes)
        tiny.append(buffers.pop())
    return tiny


def place(jobs: Sequence[Job]) -> Arena:
    """Largest first, each at the lowest offset that is free throughout its lifetime."""
    uses, owners = shared_lifetimes(jobs)
    buffers = sorted(uses, key=lambda buffer: -buffer.nbytes)
    tiny = _split_off_tiny(buffers)
    # Two sentinels are always live: one at offset 0, and one above all others.
    first_use = np.array([0, 0, *(uses[buffer][0] for buffer in buffers)])
    last_use = np.array([len(jobs), len(jobs), *(uses[buffer][-1] for buffer in buffers)])
    starts, ends = np.zeros((2, len(first_use)), np.int64)
    starts[1] = ends[1] = np.iinfo(np.int64).max
    offsets, nbytes = {}, 0
    for index, buffer in enumerate(buffers, 2):
        size, positions = _skewed(buffer.nbytes), uses[buffer]
        (live,) = ((first_use[:index] <= positions[-1]) & (last_use[:index] >= positions[0])).nonzero()
        lows, highs = starts[live], ends[live]
        lows.sort()
        highs.sort()  # apart from the lows: there is a gap wherever as many buffers have ended as begun
        offsets[buffer] = start = int(highs[(lows[1:] - highs[:-1] >= size).argmax()])
        starts[index], ends[index], nbytes = start, start + size, max(nbytes, start + size)
    for buffer in tiny:
        offsets[buffer], nbytes = nbytes, nbytes + aligned(buffer.nbytes)
    return Arena(offsets | {buffer: offsets[owner] for buffer, owner in owners.items()}, nbytes)
