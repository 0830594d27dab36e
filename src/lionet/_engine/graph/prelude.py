"""Work on what seldom changes, such as packing the weights for inference, moves to a prelude that seldom runs."""

from collections.abc import Sequence

from lionet._engine.core.ir import Graph, Symbol
from lionet._engine.graph.jobs import Buffer, Job


def steady_symbols(graph: Graph) -> set[Symbol]:
    """The symbols that depend only on constants, and on state that the graph leaves as it is."""
    steady = {*graph.constants, *graph.state} - graph.updates.keys()
    for node in graph.nodes:
        if steady.issuperset(node.inputs) and not node.op.has_effects:
            steady.update(node.outputs)
    return steady


def split_prelude(jobs: Sequence[Job], steady: set[Buffer]) -> tuple[list[Job], list[Job]]:
    """The jobs that depend on `steady` buffers alone, and the others."""
    varying = {buffer for job in jobs for buffer in (*job.reads, *job.writes) if buffer.external} - steady
    prelude = list(jobs)
    count = None
    while count != len(prelude):  # more than one round where several jobs each write a part of a buffer
        count, candidates, prelude = len(prelude), prelude, []
        for job in candidates:
            if not job.is_pinned and varying.isdisjoint(job.reads) and varying.isdisjoint(job.writes):
                prelude.append(job)
            else:
                varying.update(job.writes)
    hoisted = set(prelude)
    return prelude, [job for job in jobs if job not in hoisted]


def mark_prepared(prelude: Sequence[Job], jobs: Sequence[Job]) -> list[Buffer]:
    """Take what the prelude leaves for the other jobs out of the arena, and give those buffers."""
    written = {buffer for job in prelude for buffer in job.writes}
    prepared = list(dict.fromkeys(buffer for job in jobs for buffer in job.reads if buffer in written))
    for buffer in prepared:
        buffer.external = True
    return prepared
