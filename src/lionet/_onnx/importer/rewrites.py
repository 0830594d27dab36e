"""Graph rewrites that avoid a needless loss of precision."""

from collections.abc import Mapping
from dataclasses import replace

from lionet._engine.core import DType
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode


def without_redundant_casts(graph: OnnxGraph, given: Mapping[str, DType | None]) -> OnnxGraph:
    """Casts to the type that a value has already do nothing, even while half precision is carried as float32."""
    types, nodes = {name: array.dtype for name, array in graph.constants.items()} | dict(given), []
    for node in graph.nodes:
        for name, source in zip(node.outputs, node.typed_like, strict=False):
            if source is not None and source < len(node.inputs):
                types[name] = types.get(node.inputs[source])
        if node.kind == "Cast":
            old, types[node.outputs[0]] = types.get(node.inputs[0]), node.attributes["to"]
            if old is not None and old == node.attributes["to"]:
                node = replace(node, kind="Identity", attributes={})
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def with_log_softmax(graph: OnnxGraph) -> OnnxGraph:
    """x - log(sum(exp(x))) along one axis as LogSoftmax. As it is written, a probability near 1 gives 0."""
    producers = {name: node for node in graph.nodes for name in node.outputs}

    def rewritten(node: OnnxNode) -> OnnxNode:
        if node.kind != "Sub":
            return node
        (x, name), chain = node.inputs, []
        for kind in ("Log", "ReduceSum", "Exp"):
            if name not in producers or producers[name].kind != kind:
                return node
            chain.append(producers[name])
            name = producers[name].inputs[0]
        total = chain[1]
        given = graph.constants.get(total.inputs[1]) if len(total.inputs) > 1 else None
        axes = total.attributes.get("axes", []) if given is None else given.ravel().tolist()
        if name != x or len(axes) != 1 or not total.attributes["keepdims"]:
            return node
        return replace(node, kind="LogSoftmax", version=13, inputs=(x,), attributes={"axis": axes[0]})

    return replace(graph, nodes=tuple(map(rewritten, graph.nodes)))
