"""Weight prepacking: hoist jobs that read only invariant state, so that they run only when that state changes."""

from collections.abc import Sequence

from lionet._engine.core import Graph, Symbol
from lionet._engine.graph.jobs import Buffer, Job

MIN_FROZEN_BYTES = 256 << 10


def invariant_symbols(graph: Graph) -> set[Symbol]:
    """The symbols that depend only on constants, and on state that the graph leaves as it is."""
    invariant = {*graph.constants, *graph.state} - graph.updates.keys()
    if any(state.ndim > 1 for state in graph.updates):
        # Frozen weights in a training step, as under LoRA: a packed copy for each direction would triple their memory.
        invariant -= {state for state in graph.state if state.ndim == 2 and state.nbytes >= MIN_FROZEN_BYTES}
    for node in graph.nodes:
        if invariant.issuperset(node.inputs) and not node.op.has_effects:
            invariant.update(node.outputs)
    return invariant


def split_prepack(jobs: Sequence[Job], invariant: set[Buffer]) -> tuple[list[Job], list[Job]]:
    """The jobs that depend on `invariant` buffers alone, and the others."""
    varying = {buffer for job in jobs for buffer in (*job.reads, *job.writes) if buffer.external} - invariant
    prepack = list(jobs)
    count = None
    while count != len(prepack):  # more than one round where several jobs each write a part of a buffer
        count, candidates, prepack = len(prepack), prepack, []
        for job in candidates:
            if not job.is_pinned and varying.isdisjoint(job.reads) and varying.isdisjoint(job.writes):
                prepack.append(job)
            else:
                varying.update(job.writes)
    hoisted = set(prepack)
    return prepack, [job for job in jobs if job not in hoisted]


def mark_prepacked(prepack: Sequence[Job], jobs: Sequence[Job]) -> list[Buffer]:
    """Take what prepacking leaves for the other jobs out of the arena, and give those buffers."""
    written = {buffer for job in prepack for buffer in job.writes}
    prepacked = list(dict.fromkeys(buffer for job in jobs for buffer in job.reads if buffer in written))
    for buffer in prepacked:
        buffer.external = True
    return prepacked
