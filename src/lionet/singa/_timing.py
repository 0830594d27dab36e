"""What `SetVerbosity` measures and `PrintTimeProfiling` shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from lionet._engine.core.context import context
from lionet._engine.core.recording import Recording
from lionet._engine.core.timing import KernelTime
from lionet._profile import Profile

# The last word of a kernel's layer, for the phases of a step that follow the forward pass.
BACKWARD, UPDATE, COMMUNICATION = "(backward)", "(update)", "(communication)"
_PHASES = {BACKWARD: "Backward propagation", UPDATE: "Update", COMMUNICATION: "Communication"}
_FORWARD = "Forward propagation"


@contextmanager
def step_phase(phase: str) -> Iterator[None]:
    """Mark what a capture records inside the block as one of those phases."""
    nodes = context.recorder.graph.nodes if isinstance(context.recorder, Recording) else []
    start = len(nodes)
    yield
    for node in nodes[start:]:
        if not node.scope.endswith(tuple(_PHASES)):
            node.scope = f"{node.scope} {phase}".lstrip()


class Timings:
    """The seconds of each kernel, summed over the runs of a device's graphs."""

    def __init__(self) -> None:
        self.verbosity = 0
        self.skipped = 5
        self.clear()

    def clear(self) -> None:
        self._runs = self._counted = 0
        self._totals: dict[tuple[int, str, str], KernelTime] = {}

    def new_record(self) -> list[KernelTime] | None:
        """Where the coming run should put its times, if they are wanted."""
        return [] if self.verbosity else None

    def add(self, times: list[KernelTime] | None) -> None:
        if times is None:
            return
        self._runs += 1
        if self._runs > self.skipped:
            self._counted += 1
            for place, kernel in enumerate(times):
                earlier = self._totals.get(key := (place, kernel.layer, kernel.name))
                self._totals[key] = replace(kernel, seconds=kernel.seconds + (earlier.seconds if earlier else 0))

    def report(self) -> str:
        if not self._counted:
            return f"Time profiling: nothing yet. It times graph mode only, after the first {self.skipped} iterations."
        kernels = [replace(each, seconds=max(each.seconds / self._counted, 1e-9)) for each in self._totals.values()]
        heading = f"Time profiling, mean of {self._counted} iterations:"
        if self.verbosity == 1:
            totals = dict.fromkeys([_FORWARD, *_PHASES.values()], 0.0)
            for kernel in kernels:
                totals[_PHASES.get(kernel.layer.rpartition(" ")[2], _FORWARD)] += kernel.seconds
            return "\n".join([heading, *(f"{phase} time: {seconds:.6f} sec" for phase, seconds in totals.items())])
        if self.verbosity == 3:
            kernels = [kernel for kernel in kernels if kernel.layer.endswith(COMMUNICATION)]
        return f"{heading}\n{Profile(kernels, None).table(None) if kernels else 'no communication'}"
