"""A plan in two stages, such as a forward and a backward pass, between which its caller takes over.

The graph is planned as a whole, so the second stage recomputes and reads what it would in a single program. No kernel
spans both stages, and no buffer is written in both. The second reads no output of the first, since those are the
caller's by then.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from lionet._engine.core import Graph, Node, Order, Strides, Symbol
from lionet._engine.graph.arena import aligned
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.jobs import Buffer, Job, Slot, Work, lifetimes
from lionet._engine.graph.schedule import can_fail
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.views import Concat, View

BOUNDARY = Job(Work("end of the first stage", 0, (), (), 0, 0), (), "", is_pinned=True)  # among a plan's jobs


class Interface(NamedTuple):
    """How a graph's arguments and outputs lie in the caller's memory, and how many of each the first stage has."""

    strides: Sequence[Strides]  # of the arguments, which need not be dense
    orders: Sequence[Order]  # of the outputs
    first_arguments: int
    first_outputs: int


def separate(graph: Graph, interface: Interface) -> set[Symbol]:
    """Add the copies that keep the stages' buffers apart. Gives the symbols at which the second stage begins."""
    count = interface.first_outputs
    starts = set(graph.arguments[interface.first_arguments :])
    if count == len(graph.outputs):
        return starts
    late, users = dependents(graph, starts), graph.users()
    copies: dict[Node | None, list[Node]] = {}  # by the node that they follow

    def copy(x: Symbol, order: Order | None = None, *, is_late: bool = True) -> Symbol:
        result = Symbol(x, x.device)
        copies.setdefault(x.node, []).append(Node(Copy(order), (x,), (result,), x.node.scope if x.node else ""))
        starts.update([result] if is_late else [])
        return result

    def is_used_elsewhere(y: Symbol) -> bool:
        if len(users[y]) + graph.outputs.count(y) > 1 or (y.node and isinstance(y.node.op, Concat)):
            return True
        return y.node is not None and isinstance(y.node.op, View) and is_used_elsewhere(y.node.inputs[0])

    pairs = list(zip(graph.outputs, interface.orders, strict=True))
    graph.outputs = [
        *(copy(y, order, is_late=False) if is_used_elsewhere(y) else y for y, order in pairs[:count]),
        *(y if y in late else copy(y, order) for y, order in pairs[count:]),
    ]
    for node in graph.nodes:
        if isinstance(node.op, Concat) and node.outputs[0] in late:  # its parts are computed in its buffer
            node.inputs = tuple(part if part in late else copy(part) for part in node.inputs)
    graph.nodes = [*copies.get(None, ()), *(each for node in graph.nodes for each in (node, *copies.get(node, ())))]
    return starts


def dependents(graph: Graph, starts: set[Symbol]) -> set[Symbol]:
    found = set(starts)
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def first_stage(outputs: Sequence[Symbol], fused: FusionGroups, late: Container[Symbol]) -> set[FusionGroup]:
    """The groups that its outputs need, and the checks and effects that need not wait. Any others run later."""
    late_groups = sum(1 << group.index for group in fused.groups if group.nodes[0].outputs[0] in late)
    ends = [fused.producer_of[fused.layouts.base(y)] for y in outputs]
    ends += [group for group in fused.groups if group.root and can_fail(group.root, fused.backend)]
    needed = 0
    for group in ends:
        if not (closure := group.ancestors | 1 << group.index) & late_groups:
            needed |= closure
    return {group for group in fused.groups if needed >> group.index & 1}


def split(jobs: list[Job]) -> tuple[list[Job], list[Job], Buffer]:
    """The jobs of each stage, and the one buffer that holds all that the first saves for the second."""
    at = jobs.index(BOUNDARY)
    saved = Buffer(0, external=True)
    places: dict[Buffer, Slot] = {}
    for buffer, uses in lifetimes(jobs).items():
        if uses[0] < at < uses[-1]:
            places[buffer] = saved, saved.nbytes
            saved.nbytes += aligned(buffer.nbytes)
    return [job.moved(places) for job in jobs[:at]], [job.moved(places) for job in jobs[at + 1 :]], saved
