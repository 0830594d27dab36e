"""What LIONET_DEBUG asks for after each pass: the verifier, and dumps to standard error."""

import sys
from collections.abc import Container, Iterable, Sequence
from itertools import chain

from lionet._engine.core import Graph, Symbol
from lionet._engine.graph import verifier
from lionet._engine.graph.dumps import GraphPrinter, plan_lines
from lionet._engine.graph.fused_graph import FusedGraph
from lionet._engine.graph.fusion import FusionGroup
from lionet._engine.graph.layouts import Layouts
from lionet._engine.graph.plan import Plan
from lionet._host import settings


def dump(title: str, lines: Iterable[str]) -> None:
    print(f"== {title} ==", *lines, "", sep="\n", file=sys.stderr)


class PassDebugger:
    """Follows one graph through the passes. Asking for any dump turns the verifier on too."""

    def __init__(self, *, is_eager: bool) -> None:
        self._suffix = ", for an eager op" if is_eager else ""
        self.verifies = settings.debugging("verify", "passes", "plan", "llvm", "asm")
        self._printer = GraphPrinter()

    @staticmethod
    def silent() -> "PassDebugger":
        debugger = PassDebugger(is_eager=False)
        debugger.verifies = False
        return debugger

    def after(
        self,
        name: str,
        graph: Graph,
        layouts: Layouts | None = None,
        inlined: Container[Symbol] = (),
        groups: Sequence[FusionGroup] | None = None,
    ) -> None:
        if not self.verifies:
            return
        if settings.debugging("passes"):
            self._printer.layouts, self._printer.inlined = layouts, inlined
            dump(f"after {name}{self._suffix}", self._printer.lines(graph, groups))
        if layouts is not None and groups is not None:
            _require_none(name, verifier.schedule_faults(graph, layouts, groups))
        elif inlined:
            _require_none(name, verifier.inlining_faults(graph, inlined))
        else:
            _require_none(name, chain(verifier.graph_faults(graph), verifier.layout_faults(layouts) if layouts else ()))

    def replayed(self, found: FusedGraph, wanted: FusedGraph) -> None:
        if found.expanded() != wanted.expanded():
            _require_none("replaying the passes", ["the result is not what the passes give"])

    def finished(self, plan: Plan) -> None:
        if settings.debugging("plan"):
            dump(f"plan{self._suffix}", plan_lines(plan))
        if self.verifies:
            _require_none("prepacking", verifier.memory_faults(plan.prepack, plan.prepack_arena))
            _require_none("memory planning", verifier.memory_faults(plan.jobs, plan.arena))


def _require_none(name: str, faults: Iterable[str]) -> None:
    for fault in faults:
        raise AssertionError(f"Lionet's compiler has a bug: after {name}, {fault}")
