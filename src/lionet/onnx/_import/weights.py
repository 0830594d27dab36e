"""Telling a model's weights from its other constants, which an ONNX file does not do."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import Array
from lionet.onnx._import import table
from lionet.onnx._import.graph import Graph, Node, check_names
from lionet.onnx._import.table import Use
from lionet.onnx._import.values import SMALL

SHAPE_READERS = ("Shape", "Size")

_MASKING = 1e4  # additive masks hold minus this or less, and trained weights nothing near it
_ROWS_COMPARED, _HALF_ROUNDING = 16, 4e-3
_REARRANGING = ("Cast", "Concat", "Expand", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_WITHOUT_WEIGHTS = ("NegativeLogLikelihoodLoss", "RotaryEmbedding", "SoftmaxCrossEntropyLoss")  # of ONNX's functions


def find_weights(graph: Graph, chosen: Collection[str] | None) -> tuple[Graph, list[str], list[str]]:
    """A graph that computes the same, and which of its constants are parameters and which are other state.

    If parameters are `chosen`, the others that look like weights are state.
    """
    graph, literals = _with_constants_lifted(graph)
    graph, statistics = _with_own_statistics(graph)
    direct, eventual = _uses(graph)
    untrained = statistics | _angles(graph)
    parameters, state = [], []
    for name, array in graph.constants.items():
        if name not in untrained and _is_weight(name, array, direct[name], eventual[name], name in literals):
            parameters.append(name)
        elif name in statistics or (array.size > SMALL and eventual[name].isdisjoint(table.SETTINGS)):
            state.append(name)
    if chosen is None:
        return graph, parameters, state
    floats = {name for name, array in graph.constants.items() if dtypes.is_float(array.dtype)}
    check_names(chosen, floats - statistics, "trainable constant")
    return graph, list(chosen), [name for name in (*parameters, *state) if name not in chosen]


def _is_weight(name: str, array: Array, direct: set[Use], eventual: set[Use], is_literal: bool) -> bool:
    if not dtypes.is_float(array.dtype) or array.size == 0 or not eventual.isdisjoint(table.SETTINGS):
        return False
    if Use.WEIGHT in direct:  # unless it is the ones or zeros that PyTorch writes for a norm without weights
        return not ((is_literal or name.startswith("val_")) and array.ndim == 1 and set(array.tolist()) in ({0}, {1}))
    if is_literal or eventual.isdisjoint((Use.WEIGHT, Use.DATA, Use.ANYTHING)) or _is_sinusoidal(array):
        return False
    if name.endswith(("weight", "bias")) and array.ndim in (1, 2):
        return True
    if Use.WEIGHT in eventual:  # unless it is the mask of a pruned weight
        return array.size > 1 and not (array.any() and not array.all() and np.isin(array, (0, 1)).all())
    return array.size > 1 and not _is_mask_or_grid(array)


def _is_sinusoidal(array: Array) -> bool:
    """Whether it is a table of position codes, whose first column is the sine or cosine of 0, 1, 2 and so on."""
    rows = array.squeeze()
    if rows.ndim != 2 or len(rows) < 3:
        return False
    column, places = rows[:_ROWS_COMPARED, 0].astype(np.float64), np.arange(len(rows))[:_ROWS_COMPARED]
    return any(np.allclose(column, wave(places), rtol=0, atol=_HALF_ROUNDING) for wave in (np.sin, np.cos))


def _angles(graph: Graph) -> set[str]:
    """The values of which both a sine and a cosine are taken, and their factors: the frequencies of position codes."""
    sines, cosines = ({node.inputs[0] for node in graph.nodes if node.kind == kind} for kind in ("Sin", "Cos"))
    angles, factors = sines & cosines, set[str]()
    for node in reversed(graph.nodes):
        if node.kind in _REARRANGING:
            for found in (angles, factors):
                found.update(() if found.isdisjoint(node.outputs) else node.inputs)
        elif node.kind in ("Einsum", "MatMul", "Mul") and not angles.isdisjoint(node.outputs):
            factors.update(node.inputs)
    return angles | factors


def _is_mask_or_grid(array: Array) -> bool:
    """Whether it holds what training never gives: huge negative numbers, or different ones that are all round."""
    with np.errstate(all="ignore"):
        least, greatest = float(array.min()), float(array.max())
        if not -0.99 * _MASKING < least <= greatest < np.inf:
            return True
        return least < greatest and not (array.reshape(-1)[:SMALL] % 0.5).any() and not (array % 0.5).any()


def _with_constants_lifted(graph: Graph) -> tuple[Graph, set[str]]:
    """Make constants of Constant nodes, and of copies: exporters store equal weights once, though they are separate."""
    constants, literals, nodes = dict(graph.constants), set(), []
    for node in graph.nodes:
        if node.kind == "Constant" and "value" in node.attributes:
            constants[node.outputs[0]] = node.attributes["value"]
            literals.add(node.outputs[0])
        elif node.kind == "Identity" and node.inputs[0] in graph.constants:
            constants[node.outputs[0]] = constants[node.inputs[0]]
        else:
            nodes.append(node)
    is_all_literal = not graph.constants  # as Paddle writes its models, whose weights are among the literals
    return replace(graph, nodes=tuple(nodes), constants=constants), set() if is_all_literal else literals


def _with_own_statistics(graph: Graph) -> tuple[Graph, set[str]]:
    """Give each batch norm running statistics that it can write to without disturbing another node."""
    readers = Counter(name for node in graph.nodes for name in node.reads)
    constants, statistics, nodes = dict(graph.constants), set(), []
    for node in graph.nodes:
        inputs = list(node.inputs)
        for place, name in enumerate(node.inputs):
            if name in constants and use_of(node, place) is Use.STATISTIC:
                if readers[name] > 1:
                    readers[name] -= 1
                    inputs[place] = f"{node.outputs[0]}.{('running_mean', 'running_var')[place - 3]}"
                    constants[inputs[place]] = constants[name]
                statistics.add(inputs[place])
        nodes.append(replace(node, inputs=tuple(inputs)))
    return replace(graph, nodes=tuple(nodes), constants=constants).cut(graph.outputs), statistics


def use_of(node: Node, place: int) -> Use:
    operator = table.find(node.kind, node.version)
    if operator is None:
        return Use.FIXED if place and node.kind in _WITHOUT_WEIGHTS else Use.DATA
    return operator.use(place)


def _uses(graph: Graph) -> tuple[dict[str, set[Use]], dict[str, set[Use]]]:
    """How each value is used: directly, and by the time that what is computed from it meets the model's data."""
    varying = {name for part in graph.with_bodies() for name in part.inputs}
    nodes = [node for part in graph.with_bodies() for node in part.nodes]
    for node in nodes:
        if node.kind not in SHAPE_READERS and not varying.isdisjoint(node.reads):
            varying.update(node.outputs)

    direct: dict[str, set[Use]] = defaultdict(set)
    eventual: dict[str, set[Use]] = defaultdict(set, {name: {Use.DATA} for name in graph.outputs})
    for node in reversed(nodes):
        later = {use for name in node.outputs for use in eventual[name]}
        for place, name in enumerate(node.inputs):
            use = use_of(node, place)
            passes_on = use in (Use.DATA, Use.WEIGHT, Use.ANYTHING) and varying.isdisjoint(node.outputs)
            direct[name].add(use)
            eventual[name] |= later if passes_on else {use}
    return direct, eventual
