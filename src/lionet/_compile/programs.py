"""The programs of one compiled function, looked up by their graphs, so that tracing again compiles nothing."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from lionet._engine.core import Graph, Tensor, Value
from lionet._engine.core.device import Device, Program
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.core.state import Persistent

MAX_PROGRAMS = 32  # the least recently used goes first


class _CachedProgram(NamedTuple):
    program: Program
    constants: list[Value | None]  # None where one has differed between traces, and is passed as an argument


class ProgramCache:
    def __init__(self, memory_limit: int | None) -> None:
        self._memory_limit = memory_limit
        self._history = ShapeHistory()
        self._entries: OrderedDict[Hashable, _CachedProgram] = OrderedDict()

    def program_for(self, graph: Graph, state: Sequence[Tensor], device: Device) -> tuple[Program, list[Value]]:
        """A program, and the constants of the graph that it takes after the graph's arguments."""
        graph.history = self._history
        if any(node.op.has_effects for node in graph.nodes):  # such an op belongs to the trace that made it
            return device.build(graph, self._memory_limit), []
        key, values = _signature(graph, state, device), list(graph.constants.values())
        entry = self._entries.get(key)
        known = values if entry is None else entry.constants
        constants = [
            old if old is not None and _equal(old, new) else None for old, new in zip(known, values, strict=True)
        ]
        if entry is None or constants != entry.constants:
            program = device.build(_with_arguments(graph, constants), self._memory_limit)
            entry = self._entries[key] = _CachedProgram(program, constants)
        self._entries.move_to_end(key)
        if len(self._entries) > MAX_PROGRAMS:
            self._entries.popitem(last=False)
        return entry.program, [value for value, fixed in zip(values, constants, strict=True) if fixed is None]


def _signature(graph: Graph, state: Sequence[Tensor], device: Device) -> Hashable:
    """Equal for graphs that differ only in the elements of their constants."""
    numbers = {symbol: number for number, symbol in enumerate(graph.inputs)}
    nodes = []
    for node in graph.nodes:
        nodes.append((node.op, node.scope, *[numbers[symbol] for symbol in node.inputs]))
        for symbol in node.outputs:
            numbers[symbol] = len(numbers)
    return (
        device,
        len(graph.arguments),
        # A program keeps packed copies of weights, so two models should not share one.
        tuple(id(handle) if isinstance(handle, Persistent) else None for handle in state),
        tuple((symbol.shape, symbol.dtype) for symbol in graph.inputs),
        tuple(nodes),
        tuple(numbers[symbol] for symbol in graph.outputs),
        tuple((numbers[old], numbers[new]) for old, new in graph.updates.items()),
    )


def _equal(old: Value, new: Value) -> bool:
    return old is new or old.device.download(old).tobytes() == new.device.download(new).tobytes()


def _with_arguments(graph: Graph, constants: Sequence[Value | None]) -> Graph:
    fixed = {symbol: value for symbol, value in zip(graph.constants, constants, strict=True) if value is not None}
    passed = [symbol for symbol in graph.constants if symbol not in fixed]
    return replace(graph, arguments=[*graph.arguments, *passed], constants=fixed)
