"""Interleaved timing, so that drift in the machine's speed affects all frameworks alike."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lionet._tools.bench.process import WorkerProcess

SAMPLE_SECONDS = 0.1
MIN_ROUNDS = 5


@dataclass(frozen=True)
class Quartiles:
    """A median and the quartiles around it."""

    median: float
    lower_quartile: float
    upper_quartile: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> Self:
        return cls(*np.quantile(samples, [0.5, 0.25, 0.75]).tolist())

    @classmethod
    def of_ratios(cls, numerators: Sequence[float], denominators: Sequence[float]) -> Self:
        """Each round's ratio counts, since only neighbours in time saw the same machine."""
        return cls.of(np.divide(numerators, denominators).tolist())


def time_interleaved(workers: Sequence[WorkerProcess], rounds: int | None, seconds: float) -> list[list[float]]:
    """Each worker's seconds per step in each round. Without `rounds`, keep going for `seconds`."""
    step_counts = [_calibrate(worker) for worker in workers]
    times: list[list[float]] = [[] for _ in workers]
    order = list(zip(workers, step_counts, times, strict=True))
    deadline = time.monotonic() + (0 if rounds else seconds)
    while len(times[0]) < (rounds or MIN_ROUNDS) or time.monotonic() < deadline:
        for worker, steps, own_times in order:
            own_times.append(worker.call("time_steps", steps=steps))
        order.reverse()  # nobody always goes first
    return times


def _calibrate(worker: WorkerProcess) -> int:
    steps = steps_per_sample(worker.call("time_steps", steps=1))
    if steps > 1:  # a lone short step is slower than one in a row
        steps = steps_per_sample(worker.call("time_steps", steps=steps))
    return steps


def steps_per_sample(step_seconds: float) -> int:
    return max(1, round(SAMPLE_SECONDS / step_seconds))
