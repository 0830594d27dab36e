"""The interface of one framework's benchmark, which runs in a worker process."""

import math
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._host import system
from lionet._host.errors import LionetError
from lionet._tools.bench.workloads import VARYING_STEPS, Workload

_QUIET_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 1.0


@dataclass(frozen=True)
class Setup:
    """What all frameworks share: the workload, and a folder with its batch and its initial weights."""

    workload: Workload
    folder: Path
    threads: int
    precision: str = "float32"  # Lionet's
    shifts_norms: bool = False  # whether to load the weights that are only for checking agreement

    @property
    def batch_file(self) -> Path:
        return self.folder / "batch.npz"

    @property
    def weights_file(self) -> Path:
        return self.folder / ("shifted.npz" if self.shifts_norms else "weights.npz")

    @property
    def onnx_file(self) -> Path:
        return self.folder / "model.onnx"

    def batches(self) -> list[tuple[Array, Array]]:
        """The inputs and labels that steps take in turn. There is only one pair, unless the lengths vary."""
        with np.load(self.batch_file) as arrays:
            x, y = arrays["x"], arrays["y"]
        if self.workload.shortest is None:
            return [(x, y)]
        lengths = np.random.default_rng(0).integers(self.workload.shortest, x.shape[1], VARYING_STEPS, endpoint=True)
        return [(x[:, :length].copy(), y[: len(x) * length]) for length in lengths]


class Benchmark(ABC):
    """Runs the steps of a setup on request."""

    @abstractmethod
    def step(self) -> Any:
        """Run one step. Return the loss, or the logits for inference, as something that NumPy can read."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the steps that a GPU has only queued."""

    def compile(self) -> float | None:
        """Compile the step without running it. Return the seconds, or None if there is nothing to compile."""
        return None

    def first_steps(self, count: int) -> tuple[list[float], list[Array]]:
        """The seconds and the result of each of the next steps."""
        seconds, results = [], []
        for _ in range(count):
            start = time.perf_counter()
            result = self.step()
            self.synchronize()
            seconds.append(time.perf_counter() - start)
            results.append(np.asarray(result).copy())
        _wait_for_threads_to_sleep()
        return seconds, results

    def time_steps(self, steps: int) -> float:
        """The mean seconds of some steps in a row."""
        if steps > 1:
            self.step()  # short steps would otherwise pay for waking threads and refilling caches
        self.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            result = self.step()
        self.synchronize()
        seconds = time.perf_counter() - start
        if not np.isfinite(np.asarray(result)).all():
            raise LionetError("a step's result is not finite, so its time means nothing")
        _wait_for_threads_to_sleep()
        return seconds / steps

    def peak_memory(self) -> int | None:
        return system.peak_memory()


def _wait_for_threads_to_sleep() -> None:
    """Idle threads spin for a while, and would take CPU time from the framework that runs next."""
    for _ in range(math.ceil(_LONGEST_WAIT_SECONDS / _QUIET_SECONDS)):
        before = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - before < _QUIET_SECONDS / 10:
            return
