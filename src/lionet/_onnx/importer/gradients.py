"""Finding the weights that cannot learn, because every path from them to an output passes a node with no gradient."""

from collections.abc import Collection, Sequence

from lionet._engine.core import dtypes
from lionet._engine.core.ir import live_nodes
from lionet._onnx.importer import registry
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode
from lionet._onnx.importer.weights import SHAPE_READERS, role_of

_ON_INTEGERS = {"ConvInteger", "DequantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
_WITHOUT_GRADIENT = {
    *_ON_INTEGERS,
    *SHAPE_READERS,
    *("ArgMax", "ArgMin", "Bernoulli", "Ceil", "DynamicQuantizeLinear", "Floor", "Hardmax", "QuantizeLinear"),
    *("Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Round", "Sign"),
}


def find_blocked(graph: OnnxGraph, parameters: Collection[str]) -> tuple[set[str], list[OnnxNode]]:
    """The parameters that no gradient reaches, and the nodes that keep it from them or from quantised weights."""
    _, reached = live_nodes(graph.nodes, graph.outputs, lambda node: (_differentiable_inputs(node), node.outputs))
    blocked = set(parameters) - reached

    following, blockers = blocked | _quantised_weights(graph), []  # those weights, and what is computed from them
    for node in graph.nodes:
        if node.kind not in SHAPE_READERS and (read := following.intersection(node.reads)):
            following.update(node.outputs)
            if not read.issubset(_differentiable_inputs(node)):
                blockers.append(node)
    return blocked, blockers


def _differentiable_inputs(node: OnnxNode) -> Sequence[str]:
    if node.kind in _WITHOUT_GRADIENT or (node.kind == "Cast" and not dtypes.is_float(node.attributes["to"])):
        return []
    if node.bodies:
        return node.reads
    return [name for place, name in enumerate(node.inputs) if role_of(node, place) not in registry.SETTINGS]


def _quantised_weights(graph: OnnxGraph) -> set[str]:
    read = {name for node in graph.nodes if node.kind in _ON_INTEGERS for name in node.inputs}
    return {name for name, array in graph.constants.items() if name in read and array.ndim > 1}
