"""From a captured graph to a plan: all the passes, in order."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from lionet._engine.core import Device, Graph, Symbol
from lionet._engine.core.layout import Strides, dense_strides, order_of, row_major
from lionet._engine.graph import loops, rematerialisation, stages
from lionet._engine.graph.arena import place
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.debugging import PassDebugger
from lionet._engine.graph.fused_graph import FusedGraph, FusedGraphBuilder, FusionCall
from lionet._engine.graph.fusion import FusionGroups
from lionet._engine.graph.inlining import find_inlined
from lionet._engine.graph.layouts import choose_layouts
from lionet._engine.graph.lowering import Lowering
from lionet._engine.graph.pass_cache import PassCache
from lionet._engine.graph.plan import Plan
from lionet._engine.graph.prepacking import invariant_symbols, mark_prepacked, split_prepack
from lionet._engine.graph.rollback import Rollback, add_rollback
from lionet._engine.graph.schedule import schedule
from lionet._engine.graph.simplify import simplify
from lionet._engine.graph.slice_propagation import propagate_slices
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
    pass_cache: PassCache | None = None,
) -> Plan:
    """`strides` are those of the arguments and the state: by default, the `expected_strides`.

    With `static_lengths`, the others are dynamic: the kernels may take them at run time, and the passes are replayed
    from the `pass_cache`, if there is one.
    """
    strides = expected_strides(captured, backend, exact) if strides is None else strides
    debugger = PassDebugger(is_eager=exact)
    planner = _Planner(device, backend, debugger, static_lengths, pass_cache)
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
    pass_cache: PassCache,
    checkpoints: bool,
) -> Plan:
    """A plan for a graph without state, with `stages.BOUNDARY` among its jobs.

    With `checkpoints`, the second stage may repeat as much work as the first has, to save memory.
    """
    debugger = PassDebugger(is_eager=False)
    planner = _Planner(device, backend, debugger, static_lengths, pass_cache)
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
    pass_cache: PassCache | None

    def plan(
        self, captured: Graph, strides: Sequence[Strides], mode: _PlanMode, interface: stages.Interface | None = None
    ) -> Plan:
        """`strides` are those of the arguments and the state."""
        self.debugger.after("tracing", captured)
        graph = simplify(captured, self.device, self.backend)
        if propagate_slices(graph, graph.arguments[interface.first_arguments :] if interface else ()):
            graph = simplify(graph, self.device, self.backend)
        rollback = add_rollback(graph, self.device, self.backend)
        strides = [*strides, *map(self.backend.strides_of, graph.constants.values())]
        fused = self._fused_graph(graph, strides, rollback, mode, interface)

        lowering = Lowering(graph, fused, self.backend, self.static_lengths)
        for number, stage in enumerate(fused.stages):
            lowering.jobs += [stages.BOUNDARY] if number else []
            for call in stage:
                if isinstance(call, FusionCall):
                    lowering.add_kernels(call)
                else:
                    step = self.plan(*loops.step_graph(call.node, call.op, call.layouts), _PlanMode.LOOP_STEP)
                    lowering.add_loop(call, step)

        prepack, jobs = (
            ([], lowering.jobs) if mode is _PlanMode.NO_PREPACKING else split_prepack(lowering.jobs, lowering.invariant)
        )
        prepacked = mark_prepacked(prepack, jobs)
        return Plan(
            arguments=lowering.arguments,
            state=lowering.state,
            constants=lowering.constants,
            outputs=lowering.outputs,
            prepack=prepack,
            prepacked=prepacked,
            prepack_arena=place(prepack),
            jobs=jobs,
            arena=place(jobs),
        )

    def _fused_graph(
        self,
        graph: Graph,
        strides: Sequence[Strides],
        rollback: Rollback,
        mode: _PlanMode,
        interface: stages.Interface | None,
    ) -> FusedGraph:
        """From a template if the shapes vary. The verifier runs the passes as well, and compares."""
        passes = partial(_graph_passes, backend=self.backend, mode=mode, interface=interface)
        replayed = None
        if self.pass_cache is not None and self.static_lengths is not None:
            options = mode, interface and (tuple(interface.orders), interface.first_arguments, interface.first_outputs)
            silent = partial(passes, debugger=PassDebugger.silent())
            replayed = self.pass_cache.fused_graph(graph, strides, rollback, silent, options)
        if replayed is None:
            return passes(graph, strides, rollback, debugger=self.debugger)
        if self.debugger.verifies:
            self.debugger.replayed(replayed, passes(graph, strides, rollback, debugger=self.debugger))
        return replayed


def _graph_passes(
    graph: Graph,
    strides: Sequence[Strides],
    rollback: Rollback,
    *,
    backend: Backend,
    mode: _PlanMode,
    interface: stages.Interface | None,
    debugger: PassDebugger,
) -> FusedGraph:
    """Lengths and strides may be `Size`s here. So compare them, and never look them up in a dict or a set."""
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
    builder = FusedGraphBuilder(graph, fused, invariant, in_loop=mode is _PlanMode.LOOP_STEP)
    if interface is None:
        return builder.build([groups])
    first = stages.first_stage(graph.outputs[: interface.first_outputs], fused, late)
    return builder.build([[each for each in groups if each in first], [each for each in groups if each not in first]])


def _fit(plan: Plan, memory_limit: int) -> None:
    outside = plan.nbytes - max(plan.arena.nbytes, plan.prepack_arena.nbytes)
    plan.jobs, plan.arena = rematerialisation.fit(plan.jobs, memory_limit - outside)
    if plan.nbytes > memory_limit:
        raise OutOfMemoryError(
            f"this step does not fit in memory_limit={memory_limit}: the least that it can be made to need is "
            f"{plan.nbytes} bytes, of which {outside} are its inputs, outputs and state. Raise the limit, or use a "
            "smaller batch."
        )
