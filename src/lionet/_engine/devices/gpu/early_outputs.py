"""A training step's small outputs, such as its loss, go to the host as soon as they are computed.

So reading them does not wait for the backward pass, during which the host can prepare the next step.
"""

from collections.abc import Collection, Sequence
from itertools import islice

from lionet._engine.graph.jobs import Buffer, Job

MAX_BYTES = 256 << 10  # of one output
MAX_OUTPUTS = 8  # each costs a copy, whether or not it is read


def early_outputs(jobs: Sequence[Job], per_call: Collection[Buffer]) -> dict[Job, list[Buffer]]:
    """The small outputs that are complete before the last of the state is written, by their last writers."""
    last_writers = {buffer: place for place, job in enumerate(jobs) for buffer in job.writes if buffer.external}
    end = max((place for buffer, place in last_writers.items() if buffer not in per_call), default=0)
    small = (buffer for buffer in last_writers if buffer in per_call and 0 < buffer.nbytes <= MAX_BYTES)
    early = (buffer for buffer in small if last_writers[buffer] < end)
    outputs: dict[Job, list[Buffer]] = {}
    for buffer in islice(early, MAX_OUTPUTS):
        outputs.setdefault(jobs[last_writers[buffer]], []).append(buffer)
    return outputs
