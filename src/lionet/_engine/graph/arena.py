"""Memory planning: place all intermediate buffers in one arena, sharing memory where lifetimes do not overlap."""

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
    """Largest first, each at the lowest offset that is free throughout its lifetime."""
    uses = lifetimes(jobs)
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
    return Arena(dict(zip(buffers, starts.tolist(), strict=True)), int(ends.max(initial=0)))
