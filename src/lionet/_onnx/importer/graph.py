"""A model's graph in plain Python, with its nodes in an order in which they can run."""

import difflib
import graphlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lionet._engine.core import Array
from lionet._engine.core.ir import live_nodes
from lionet._host.errors import ArgumentError, DataError

_NAMES_SHOWN = 5  # of the nodes that have the same problem


@dataclass(frozen=True, eq=False)
class OnnxNode:
    name: str
    kind: str  # the operator's name, after its domain unless that is ONNX's own
    opset: int
    inputs: tuple[str, ...]  # "" stands for one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)  # with the defaults of this version
    version: int = 0  # the opset in which the operator last changed
    typed_like: tuple[int | None, ...] = ()  # for each output, an input that must have the same element type
    call: bytes = b""  # the node as a message, if ONNX defines the operator as a function
    unsupported: tuple[str, ...] = ()  # what it needs and Lionet lacks

    @cached_property
    def bodies(self) -> list["OnnxGraph"]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]

    @cached_property
    def reads(self) -> list[str]:
        """Its inputs, and what its bodies take from the graph around them."""
        return [*filter(None, self.inputs), *(name for body in self.bodies for name in body.captured)]

    @property
    def label(self) -> str:
        return self.name or next(filter(None, self.outputs), "")

    def __str__(self) -> str:
        return f"node {self.label!r} ({self.kind})"


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[OnnxNode, ...]
    constants: dict[str, Array]

    @cached_property
    def defined(self) -> set[str]:
        return {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs if name)}

    @cached_property
    def used(self) -> set[str]:
        return {*self.outputs, *(name for node in self.nodes for name in node.reads)}

    @cached_property
    def captured(self) -> list[str]:
        """The names that it uses and does not define."""
        return sorted(self.used - self.defined)

    @cached_property
    def last_uses(self) -> dict[OnnxNode, list[str]]:
        """For each node, the values that nothing needs after it."""
        last = {name: node for node in self.nodes for name in (*node.reads, *node.outputs)}
        dying: dict[OnnxNode, list[str]] = {node: [] for node in self.nodes}
        for name in last.keys() - set(self.outputs):
            dying[last[name]].append(name)
        return dying

    def cut(self, outputs: Sequence[str]) -> "OnnxGraph":
        """The part that computes `outputs`."""
        nodes, needed = live_nodes(self.nodes, outputs, lambda node: (node.reads, node.outputs))
        constants = {name: array for name, array in self.constants.items() if name in needed}
        return replace(self, outputs=tuple(outputs), nodes=tuple(nodes), constants=constants)

    def with_bodies(self) -> Iterator["OnnxGraph"]:
        yield self
        for node in self.nodes:
            for body in node.bodies:
                yield from body.with_bodies()


def topologically_sorted(nodes: Sequence[OnnxNode], given: Collection[str]) -> tuple[OnnxNode, ...]:
    """The nodes with each after those that it reads from: as they are, if the file has them so."""
    producers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise DataError(f"{node} defines {name!r} a second time")
            producers[name] = place
    sources = {place: [producers[name] for name in node.reads if name in producers] for place, node in enumerate(nodes)}
    if all(source < place for place, found in sources.items() for source in found):
        return tuple(nodes)
    try:
        return tuple(nodes[place] for place in graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        cycle = [repr(nodes[place].label) for place in error.args[1]]
        raise DataError(f"its nodes form a cycle: {' -> '.join(cycle[:8])}{' ...' * (len(cycle) > 8)}") from None


def check_names(names: Iterable[str], known: Collection[str], what: str = "value") -> None:
    for name in names:
        if name not in known:
            similar = difflib.get_close_matches(str(name), known, n=5, cutoff=0.5)
            hint = f"; similar names are {', '.join(map(repr, similar))}" if similar else ""
            raise ArgumentError(f"the model has no {what} named {name!r}{hint}")


def group_by_problem(found: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a problem and a name, a line for each problem that lists its first names."""
    grouped: dict[str, list[str]] = {}
    for problem, name in found:
        grouped.setdefault(problem, []).append(name)
    lines = []
    for problem, names in grouped.items():
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        lines.append(f"{problem}, for {', '.join(map(repr, names[:_NAMES_SHOWN]))}{more}")
    return lines
