"""From a captured graph to a plan: all the passes, in order."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from lionet._engine.core import Device, Graph, Symbol
from lionet._engine.core.layout import Strides, dense_strides, order_of, row_major
from lionet._engine.graph import loops, rematerialisation, stages
from lionet._engine.graph.arena import place
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.debugging import PassDebugger
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.inlining import find_inlined
from lionet._engine.graph.layouts import Layouts, choose_layouts
from lionet._engine.graph.lowering import Lowering
from lionet._engine.graph.plan import Plan
from lionet._engine.graph.prepacking import invariant_symbols, mark_prepacked, split_prepack
from lionet._engine.graph.rollback import add_rollback
from lionet._engine.graph.schedule import schedule
from lionet._engine.graph.simplify import simplify
from lionet._engine.ops.scan import Scan
from lionet._host.errors import OutOfMemoryError


class _PlanMode(Enum):
    DEFAULT = auto()
    NO_PREPACKING = auto()  # so it keeps nothing from one run to the next
    LOOP_STEP = auto()


def make_plan(
    captured: Graph,
    device: Device,
    backend: Backend,
    memory_limit: int | None = None,
    *,
    strides: Sequence[Strides] | None = None,
    exact: bool = False,
    static_lengths: frozenset[int] | None = None,
) -> Plan:
    """`strides` are those of the arguments and the state: by default, the `expected_strides`.

    With `static_lengths`, the others are dynamic: the kernels may take them at run time.
    """
    strides = expected_strides(captured, backend, exact) if strides is None else strides
    debugger = PassDebugger(is_eager=exact)
    planner = _Planner(device, backend, debugger, static_lengths)
    plan = planner.plan(captured, strides, _PlanMode.DEFAULT)
    if memory_limit is None:
        plan.jobs, plan.arena = rematerialisation.automatic(plan.jobs, plan.arena)
    else:
        if plan.nbytes > memory_limit and plan.prepacked:
            plan = planner.plan(captured, strides, _PlanMode.NO_PREPACKING)
        if plan.nbytes > memory_limit:
            _fit(plan, memory_limit)
    debugger.finished(plan)
    return plan


def make_staged_plan(
    captured: Graph,
    device: Device,
    backend: Backend,
    interface: stages.Interface,
    *,
    static_lengths: frozenset[int] | None,
    checkpoints: bool,
) -> Plan:
    """A plan for a graph without state, with `stages.BOUNDARY` among its jobs.

    With `checkpoints`, the second stage may repeat as much work as the first has, to save memory.
    """
    debugger = PassDebugger(is_eager=False)
    planner = _Planner(device, backend, debugger, static_lengths)
    plan = planner.plan(captured, interface.strides, _PlanMode.NO_PREPACKING, interface)
    if checkpoints:
        first_cost = sum(job.work.cost for job in plan.jobs[: plan.jobs.index(stages.BOUNDARY)])
        plan.jobs, plan.arena = rematerialisation.within(plan.jobs, first_cost)
    else:
        plan.jobs, plan.arena = rematerialisation.automatic(plan.jobs, plan.arena)
    debugger.finished(plan)
    return plan


def expected_strides(graph: Graph, backend: Backend, exact: bool) -> list[Strides]:
    """With `exact`, all inputs will have the strides of their examples. Otherwise they are expected to be dense.

    The layout of state that is updated is chosen afresh, so that no bit depends on the shapes that it had before.
    """
    return [
        dense_strides(x.shape) if x in graph.updates and not exact else _expected_strides(x, backend, exact)
        for x in (*graph.arguments, *graph.state)
    ]


def _expected_strides(symbol: Symbol, backend: Backend, exact: bool) -> Strides:
    if symbol.example is None:
        return dense_strides(symbol.shape)
    strides = backend.strides_of(symbol.example)
    return strides if exact else dense_strides(symbol.shape, order_of(strides))


class _Planner(NamedTuple):
    device: Device
    backend: Backend
    debugger: PassDebugger
    static_lengths: frozenset[int] | None

    def plan(
        self, captured: Graph, strides: Sequence[Strides], mode: _PlanMode, interface: stages.Interface | None = None
    ) -> Plan:
        """`strides` are those of the arguments and the state."""
        backend, debugger = self.backend, self.debugger
        debugger.after("tracing", captured)
        graph = simplify(captured, self.device, backend)
        rollback = add_rollback(graph, self.device, backend)
        second_starts = stages.separate(graph, interface) if interface else set()
        debugger.after("simplify", graph)
        invariant = invariant_symbols(graph) if mode is _PlanMode.DEFAULT else set()
        orders = [row_major(y.ndim) for y in graph.outputs] if mode is _PlanMode.LOOP_STEP else None
        layouts = choose_layouts(graph, strides, backend, invariant, interface.orders if interface else orders)
        debugger.after("layouts", graph, layouts)
        inlined = find_inlined(graph, layouts, backend, rollback.stored)
        debugger.after("inlining", graph, layouts, inlined)
        late = stages.dependents(graph, second_starts)
        fused = FusionGroups(graph, layouts, inlined, backend, late)
        groups = schedule(graph, fused, rollback)
        debugger.after("fusion and scheduling", graph, layouts, inlined, groups)

        invariant = set() if mode is _PlanMode.NO_PREPACKING else invariant_symbols(graph)
        lowering = Lowering(graph, fused, invariant, self.static_lengths)
        if interface:
            first = stages.first_stage(graph.outputs[: interface.first_outputs], fused, late)
            self._lower([group for group in groups if group in first], lowering, layouts, mode)
            lowering.jobs.append(stages.BOUNDARY)
            groups = [group for group in groups if group not in first]
        self._lower(groups, lowering, layouts, mode)

        prepack, jobs = (
            ([], lowering.jobs)
            if mode is _PlanMode.NO_PREPACKING
            else split_prepack(lowering.jobs, lowering.invariant_buffers())
        )
        prepacked = mark_prepacked(prepack, jobs)
        return Plan(
            arguments=[lowering.ports[symbol] for symbol in graph.arguments],
            state=[lowering.ports[symbol] for symbol in graph.state],
            constants=lowering.constants,
            outputs=[lowering.ports[symbol] for symbol in graph.outputs],
            prepack=prepack,
            prepacked=prepacked,
            prepack_arena=place(prepack),
            jobs=jobs,
            arena=place(jobs),
        )

    def _lower(self, groups: Sequence[FusionGroup], lowering: Lowering, layouts: Layouts, mode: _PlanMode) -> None:
        for group in groups:
            node = group.nodes[0]
            if isinstance(node.op, Scan):
                step = self.plan(*loops.step_graph(node, node.op, layouts), _PlanMode.LOOP_STEP)
                lowering.add_loop(node, node.op, step)
            else:
                lowering.add_kernels(group, in_loop=mode is _PlanMode.LOOP_STEP)


def _fit(plan: Plan, memory_limit: int) -> None:
    outside = plan.nbytes - max(plan.arena.nbytes, plan.prepack_arena.nbytes)
    plan.jobs, plan.arena = rematerialisation.fit(plan.jobs, memory_limit - outside)
    if plan.nbytes > memory_limit:
        raise OutOfMemoryError(
            f"this step does not fit in memory_limit={memory_limit}: the least that it can be made to need is "
            f"{plan.nbytes} bytes, of which {outside} are its inputs, outputs and state. Raise the limit, or use a "
            "smaller batch."
        )
