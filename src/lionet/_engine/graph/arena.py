"""The last pass: place all intermediate buffers in one stretch of memory, overlapping where their lives do not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.graph.jobs import Buffer, Job, lifetimes

ALIGNMENT = 64


@dataclass
class Arena:
    offsets: dict[Buffer, int]
    nbytes: int


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def place(jobs: Sequence[Job]) -> Arena:
    """Largest first, each at the lowest offset that is free throughout its life."""
    uses = lifetimes(jobs)
    buffers = sorted(uses, key=lambda buffer: -buffer.nbytes)
    births = np.array([uses[buffer][0] for buffer in buffers])
    deaths = np.array([uses[buffer][-1] for buffer in buffers])
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for index, buffer in enumerate(buffers):
        size = aligned(buffer.nbytes)
        rivals = np.flatnonzero((births[:index] <= deaths[index]) & (deaths[:index] >= births[index]))
        if rivals.size:
            rivals = rivals[np.argsort(starts[rivals])]
            gap_starts = np.concatenate(([0], np.maximum.accumulate(ends[rivals])))
            is_roomy = np.append(starts[rivals] - gap_starts[:-1] >= size, True)
            starts[index] = gap_starts[is_roomy.argmax()]
        ends[index] = starts[index] + size
    return Arena(dict(zip(buffers, starts.tolist(), strict=True)), int(ends.max(initial=0)))
