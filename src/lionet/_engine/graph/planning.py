"""From a captured graph to a plan: all the passes, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from lionet._engine.core.device import Device
from lionet._engine.core.ir import Graph, Symbol
from lionet._engine.core.layout import Strides, dense_strides, order_of
from lionet._engine.core.value import Value
from lionet._engine.graph import loops, recompute
from lionet._engine.graph.arena import place
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.floating import find_floating
from lionet._engine.graph.formula import Fusion
from lionet._engine.graph.fusions import describe
from lionet._engine.graph.groups import Grouping
from lionet._engine.graph.jobs import Buffer, Job, Slot, Work, split_prelude
from lionet._engine.graph.layouts import choose_layouts
from lionet._engine.graph.plan import Plan, Port
from lionet._engine.graph.schedule import schedule
from lionet._engine.graph.simplify import simplify
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Concat
from lionet._host.errors import OutOfMemoryError


class Lowering(Backend, Protocol):
    def strides_of(self, value: Value) -> Strides:
        """How a value on the device lies."""

    def lower(self, fusion: Fusion) -> tuple[Sequence[Work], Sequence[int]]:
        """The kernels of a group, and the sizes of their own buffers, whose slots follow the fusion's."""


def make_plan(
    captured: Graph, device: Device, backend: Lowering, memory_limit: int | None = None, *, exact: bool = False
) -> Plan:
    """With `exact`, all inputs will lie just as their examples do. Otherwise they are expected to be dense."""
    given = {}
    for symbol in (*captured.arguments, *captured.state):
        strides = dense_strides(symbol.shape) if symbol.example is None else backend.strides_of(symbol.example)
        given[symbol] = strides if exact else dense_strides(symbol.shape, order_of(strides))
    plan = _plan(captured, given, device, backend, prepares=True)
    if memory_limit is None:
        plan.jobs, plan.arena = recompute.bargains(plan.jobs, plan.arena)
        return plan
    if plan.nbytes > memory_limit and plan.prepared:
        plan = _plan(captured, given, device, backend, prepares=False)
    if plan.nbytes > memory_limit:
        _fit(plan, memory_limit)
    return plan


def _plan(
    captured: Graph,
    strides: Mapping[Symbol, Strides],
    device: Device,
    backend: Lowering,
    prepares: bool,
    is_step: bool = False,
) -> Plan:
    """Unless it `prepares`, the plan has no prelude, and keeps nothing from one run to the next."""
    graph = simplify(captured, device)
    given = {symbol: backend.strides_of(value) for symbol, value in graph.constants.items()}
    for old, new in zip((*captured.arguments, *captured.state), (*graph.arguments, *graph.state), strict=True):
        given[new] = strides[old]
    layouts = choose_layouts(graph, given, backend, is_step)
    grouping = Grouping(graph, layouts, find_floating(graph, layouts, backend), backend)
    groups = schedule(graph, grouping)

    def port(symbol: Symbol) -> Port:
        return Port(symbol, layouts.strides(symbol), Buffer(symbol.nbytes, external=True), symbol in graph.updates)

    ports = {symbol: port(symbol) for symbol in (*graph.inputs, *graph.outputs)}
    buffers = {layouts.root(symbol): each.buffer for symbol, each in ports.items()}
    buffers.update((update, buffers[state]) for state, update in graph.updates.items())
    needed = set(map(layouts.root, (*graph.results, *(symbol for group in groups for symbol in group.reads))))
    steady = _steady_symbols(graph) if prepares else set()
    layouts.nest(graph)

    def slot(root: Symbol, offset: int) -> Slot:
        return buffers.setdefault(root, Buffer(root.nbytes)), offset * root.dtype.itemsize

    constants = [(ports[symbol], value) for symbol, value in graph.constants.items()]
    jobs: list[Job] = []
    for group in groups:
        node = group.nodes[0]
        if isinstance(node.op, Concat):
            continue
        if isinstance(node.op, Scan):
            step = _plan(*loops.step_graph(node, node.op, layouts), device, backend, prepares=True, is_step=True)
            starts = {x: slot(layouts.root(x), layouts.of[x].offset) for x in (*node.inputs, *node.outputs)}
            jobs += loops.repeated(node, node.op, step, layouts, starts, needed)
            constants += step.constants
            continue
        fusion, symbols = describe(group, grouping, needed, steady)
        works, sizes = backend.lower(replace(fusion, in_loop=True) if is_step else fusion)
        slots = [*(slot(*each) for each in symbols), *((Buffer(nbytes), 0) for nbytes in sizes)]
        jobs += [Job(work, slots, node.scope, is_pinned=node.op.has_effects) for work in works]

    unchanging = {buffers[symbol] for symbol in graph.state if symbol in steady} | {p.buffer for p, _ in constants}
    prelude, jobs = split_prelude(jobs, unchanging) if prepares else ([], jobs)
    written = {buffer for job in prelude for buffer in job.writes}
    prepared = list({buffer: None for job in jobs for buffer in job.reads if buffer in written})
    for buffer in prepared:
        buffer.external = True
    return Plan(
        arguments=[ports[symbol] for symbol in graph.arguments],
        state=[ports[symbol] for symbol in graph.state],
        constants=constants,
        outputs=[ports[symbol] for symbol in graph.outputs],
        prelude=prelude,
        prepared=prepared,
        prelude_arena=place(prelude),
        jobs=jobs,
        arena=place(jobs),
    )


def _steady_symbols(graph: Graph) -> set[Symbol]:
    """The symbols that depend only on constants, and on state that the graph leaves as it is."""
    steady = {*graph.constants, *graph.state} - graph.updates.keys()
    for node in graph.nodes:
        if steady.issuperset(node.inputs) and not node.op.has_effects:
            steady.update(node.outputs)
    return steady


def _fit(plan: Plan, memory_limit: int) -> None:
    outside = plan.nbytes - max(plan.arena.nbytes, plan.prelude_arena.nbytes)
    plan.jobs, plan.arena = recompute.fit(plan.jobs, memory_limit - outside)
    if plan.nbytes > memory_limit:
        raise OutOfMemoryError(
            f"this step does not fit in memory_limit={memory_limit}: the least that it can be made to need is "
            f"{plan.nbytes} bytes, of which {outside} are its inputs, outputs and state. Raise the limit, or use a "
            "smaller batch."
        )
