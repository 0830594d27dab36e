"""Giving each tensor that a model stores, wherever in the file, a name of its own among the main graph's constants."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from lionet._engine.core import Array, dtypes
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode
from lionet._onnx.importer.provenance import Slot

_STATISTICS = {3: "running_mean", 4: "running_var"}  # by their places among BatchNormalization's inputs


def with_constants_lifted(graph: OnnxGraph) -> tuple[OnnxGraph, set[str]]:
    """The graph with its Constant nodes, its copies and the floats of its bodies as constants, and which were nodes.

    Copies count because exporters store equal weights once, though they are separate.
    """
    parts = list(graph.with_bodies())
    taken = {name for part in parts for name in part.defined}
    computed = {name for part in parts for name in part.inputs}
    computed |= {name for part in parts for node in part.nodes if node.kind != "Constant" for name in node.outputs}
    lifted: dict[str, Array] = {}
    literals: set[str] = set()

    def lift(part: OnnxGraph) -> OnnxGraph:
        constants, nodes, own_literals = dict(part.constants), [], set()
        for node in part.nodes:
            if node.kind == "Constant" and "value" in node.attributes:
                constants[node.outputs[0]] = node.attributes["value"]
                own_literals.add(node.outputs[0])
            elif node.kind == "Identity" and (name := node.inputs[0]) in part.constants:
                constants[node.outputs[0]] = constants[name]
            else:
                nodes.append(node)
        names = {}
        for name in [name for name, array in constants.items() if part is graph or dtypes.is_float(array.dtype)]:
            numbered = (f"{name}#{number}" for number in itertools.count(2))
            is_shared = name in lifted or (part is not graph and name in computed)  # as between two branches
            names[name] = next(each for each in numbered if each not in taken) if is_shared else name
            taken.add(names[name])
            lifted[names[name]] = constants.pop(name)
        literals.update(names[name] for name in own_literals & names.keys())
        part = _renamed(replace(part, nodes=tuple(nodes), constants=constants), names)
        return replace(part, nodes=tuple(_with_bodies(node, lift) for node in part.nodes))

    return replace(lift(graph), constants=lifted), literals


def with_separate_copies(graph: OnnxGraph, merged: Mapping[Slot, str]) -> tuple[OnnxGraph, set[str]]:
    """The graph with a copy of its constant for each input in `merged`, and the names of the running statistics.

    Each batch norm gets statistics that it can write to without disturbing another node.
    """
    constants, statistics = dict(graph.constants), set()
    readers = Counter(name for part in graph.with_bodies() for node in part.nodes for name in node.inputs)

    def separate(node: OnnxNode) -> OnnxNode:
        inputs = list(node.inputs)
        for place, name in enumerate(node.inputs):
            if name not in constants:
                continue
            is_statistic = node.kind == "BatchNormalization" and place in _STATISTICS
            own = merged.get(("".join(node.outputs[:1]), place))
            if own is None and is_statistic and readers[name] > 1:
                own = f"{node.outputs[0]}.{_STATISTICS[place]}"
            if own is not None:
                readers[name] -= 1
                inputs[place], constants[own] = own, constants[name]
            if is_statistic:
                statistics.add(inputs[place])
        return _with_bodies(replace(node, inputs=tuple(inputs)), throughout)

    def throughout(part: OnnxGraph) -> OnnxGraph:
        return replace(part, nodes=tuple(map(separate, part.nodes)))

    return replace(throughout(graph), constants=constants).cut(graph.outputs), statistics


def _with_bodies(node: OnnxNode, change: Callable[[OnnxGraph], OnnxGraph]) -> OnnxNode:
    if not node.bodies or node.call:  # an operator that ONNX defines as a function reads its body from the call
        return node
    changed = {name: change(item) for name, item in node.attributes.items() if isinstance(item, OnnxGraph)}
    return replace(node, attributes=node.attributes | changed)


def _renamed(graph: OnnxGraph, names: Mapping[str, str]) -> OnnxGraph:
    """The graph with other names for values that it takes from the graphs around it."""
    names = {old: new for old, new in names.items() if old != new and old not in graph.defined}
    if not names:
        return graph
    nodes = [replace(node, inputs=tuple(names.get(name, name) for name in node.inputs)) for node in graph.nodes]
    return replace(
        graph,
        nodes=tuple(_with_bodies(node, lambda body: _renamed(body, names)) for node in nodes),
        outputs=tuple(names.get(name, name) for name in graph.outputs),
    )
