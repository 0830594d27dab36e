"""Graphs and plans as text."""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Sequence

from lionet._engine.core import Graph, Node, Symbol
from lionet._engine.core.layout import dense_strides
from lionet._engine.graph.fusion import FusionGroup
from lionet._engine.graph.jobs import Buffer, Job, lifetimes
from lionet._engine.graph.layouts import Layouts
from lionet._engine.graph.plan import Plan
from lionet._engine.ops.composite import Fused


class GraphPrinter:
    """A symbol keeps its name from one dump to the next."""

    def __init__(self) -> None:
        self.layouts: Layouts | None = None  # once they are chosen
        self.inlined: Container[Symbol] = ()
        self._names: dict[Symbol, str] = {}

    def lines(self, graph: Graph, groups: Sequence[FusionGroup] | None = None) -> Iterator[str]:
        for prefix, symbols in (("arg", graph.arguments), ("state", graph.state), ("const", graph.constants)):
            for number, symbol in enumerate(symbols):
                self._names[symbol] = f"{prefix}{number}"
                yield self._typed(symbol) + _elements(graph, symbol)
        if groups is None:
            yield from map(self._node, graph.nodes)
        for number, group in enumerate(groups or ()):
            yield f"group {number}, reading {', '.join(map(self._name, group.reads)) or 'nothing'}:"
            yield from (f"  {self._node(node)}" for node in dict.fromkeys(self._with_inlined(group.nodes)))
        yield from (f"{self._name(state)} <- {self._name(update)}" for state, update in graph.updates.items())
        yield f"return {', '.join(map(self._name, graph.outputs))}".rstrip()

    def _with_inlined(self, nodes: Iterable[Node]) -> Iterator[Node]:
        for node in nodes:
            yield from self._with_inlined(x.node for x in node.inputs if x.node and x in self.inlined)
            yield node

    def _name(self, symbol: Symbol) -> str:
        return self._names.setdefault(symbol, f"%{len(self._names)}")

    def _typed(self, symbol: Symbol) -> str:
        layout = self.layouts and self.layouts.of.get(symbol)
        is_row_major = layout is None or layout.strides == dense_strides(symbol.shape)
        return f"{self._name(symbol)}: {symbol}" + (f" strides {layout.strides}" if layout and not is_row_major else "")

    def _node(self, node: Node) -> str:
        op = node.op
        shown = (each for each in dataclasses.fields(op) if not each.kw_only or getattr(op, each.name) != each.default)
        fields = {each.name: getattr(op, each.name) for each in shown}
        settings = dict(op.settings) if isinstance(op, Fused) else fields
        arguments = [*map(self._name, node.inputs), *(f"{name}={value}" for name, value in settings.items())]
        remarks = ", ".join(filter(None, (node.scope, "inlined" * (node.outputs[0] in self.inlined))))
        text = f"{', '.join(map(self._typed, node.outputs))} = {op.name}({', '.join(arguments)})"
        return f"{text}  # {remarks}" if remarks else text


def _elements(graph: Graph, symbol: Symbol) -> str:
    value = graph.constants.get(symbol)
    return f" = {value.device.download(value).item()}" if value is not None and value.size == 1 else ""


def plan_lines(plan: Plan) -> Iterator[str]:
    """Its buffers, and then each kernel with its algorithm and blocking."""
    names: dict[Buffer, str] = {}
    constants = [port for port, _ in plan.constants]
    for prefix, ports in (("arg", plan.arguments), ("state", plan.state), ("const", constants), ("out", plan.outputs)):
        for number, port in enumerate(ports):
            names[port.buffer] = f"{prefix}{number}"
            yield f"{prefix}{number}: {port.spec}" + ", updated in place" * port.is_updated
    for number, buffer in enumerate(plan.prepacked):
        names[buffer] = f"packed{number}"
        yield f"packed{number}: {buffer.nbytes} bytes"
    for title, jobs, arena in (("prepacking", plan.prepack, plan.prepack_arena), ("each call", plan.jobs, plan.arena)):
        if jobs:
            yield f"{title}, in an arena of {arena.nbytes} bytes:"
        for buffer, uses in lifetimes(jobs).items():
            names[buffer] = f"t{len(names)}"
            offset = arena.offsets[buffer]
            yield f"  {names[buffer]}: {buffer.nbytes} bytes at {offset}, kernels {uses[0]} to {uses[-1]}"
        yield from (f"  {number}. {_job(job, names)}" for number, job in enumerate(jobs))


def _job(job: Job, names: dict[Buffer, str]) -> str:
    reads, writes = (", ".join(dict.fromkeys(names[each] for each in side)) for side in (job.reads, job.writes))
    remarks = [job.scope, f"tasks={job.work.tasks}", job.work.blocking, "NumPy fallback" * job.work.runs_in_numpy]
    return f"{job.work.name}: {reads} -> {writes}  # {', '.join(filter(None, remarks))}"
