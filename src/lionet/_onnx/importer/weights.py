"""Distinguishing a model's weights from its other constants.

The rule: every float tensor that a gradient can reach is a parameter, unless the file shows that it was never learned.
Where the signs leave doubt it is one, since a constant that drifts costs less than a weight that cannot learn.
"""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from lionet._engine.core import Array, dtypes
from lionet._onnx.importer import registry
from lionet._onnx.importer.constant_lifting import with_constants_lifted, with_separate_copies
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode, check_names
from lionet._onnx.importer.provenance import Provenance
from lionet._onnx.importer.registry import InputRole
from lionet._onnx.importer.values import MAX_HOST_ELEMENTS

SHAPE_READERS = ("Shape", "Size")

_DIFFERENTIABLE = (InputRole.DATA, InputRole.WEIGHT, InputRole.ANY_VALUE)
_MASKING = 1e4  # additive masks hold minus this or less, and trained weights nothing near it
_ROWS_COMPARED, _HALF_ROUNDING = 16, 4e-3
_WITHOUT_WEIGHTS = ("NegativeLogLikelihoodLoss", "RotaryEmbedding", "SoftmaxCrossEntropyLoss")  # of ONNX's functions

# Names: what exporters call a number in the code, what else they make up, and what people call weights and buffers
_LITERAL = re.compile(r"(.*/)?Constant(OfShape)?_?\d*(_output_0)?(#\d+)?")
_GENERATED = re.compile(r"\d+|(val|const_fold_opt_)_\d+|.*[/:].*")
_WEIGHT = re.compile(r"weight|bias|gamma|beta|ReadVariableOp|Parameter|\.[wb]_\d")
_STATISTIC = re.compile(r"(running|moving)_(mean|var)")
_NORMALISING = re.compile(r"(mean|std)[^.]*$")
_BUFFER = re.compile(r"(mean|std|window|mask|grid|anchor|stride|coord|table|enc|sin|cos|freq|div_term|\bpe\b)[^.]*$")


def find_weights(
    graph: OnnxGraph, provenance: Provenance, chosen: Collection[str] | None
) -> tuple[OnnxGraph, list[str], list[str]]:
    """A graph that computes the same, and which of its constants are parameters and which are other state.

    If parameters are `chosen`, the others that the rule finds are state.
    """
    has_initialisers = any(part.constants for part in graph.with_bodies())  # Paddle writes weights as Constant nodes
    graph, literals = with_constants_lifted(graph)
    graph, statistics = with_separate_copies(graph, provenance.merged)
    evidence = _Evidence(graph, provenance, literals if has_initialisers else None)
    roles, parameters, state = evidence.roles, [], []
    for name, array in graph.constants.items():
        is_setting = not roles[name].isdisjoint(registry.SETTINGS)
        is_reached = dtypes.is_float(array.dtype) and array.size > 0 and not roles[name].isdisjoint(_DIFFERENTIABLE)
        could_learn = is_reached and not is_setting and name not in statistics
        is_buffer = could_learn and provenance.names_attributes and array.size > 1 and name not in literals
        if could_learn and not evidence.is_constant(name, array):
            parameters.append(name)
        elif (
            name in statistics
            or (is_buffer and not _is_neutral(array))
            or (array.size > MAX_HOST_ELEMENTS and not is_setting)
        ):
            state.append(name)
    if chosen is None:
        return graph, parameters, state
    floats = {name for name, array in graph.constants.items() if dtypes.is_float(array.dtype)}
    check_names(chosen, floats - statistics, "trainable constant")
    return graph, list(chosen), [name for name in (*parameters, *state) if name not in chosen]


def possible_buffers(graph: OnnxGraph, parameters: Collection[str]) -> list[str]:
    """Those of the parameters that are neither named like a weight, nor folded into the weight of a layer."""
    roles = _roles(graph)
    folded = {name for name in parameters if _GENERATED.fullmatch(name) and InputRole.WEIGHT in roles[name]}
    return [name for name in parameters if name not in folded and not _WEIGHT.search(name)]


class _Evidence:
    """What a file tells of its tensors. `literals` are the values of Constant nodes, unless weights are among them."""

    def __init__(self, graph: OnnxGraph, provenance: Provenance, literals: set[str] | None) -> None:
        self.provenance, self.literals, self.roles = provenance, literals, _roles(graph)
        self.used_as_constants = _input_statistics(graph) | _defaults(graph)
        products = [node for part in graph.with_bodies() for node in part.nodes if node.kind == "Mul"]
        self.factors = {name for node in products for name in node.inputs}

    def is_constant(self, name: str, array: Array) -> bool:
        if name in self.provenance.is_parameter:
            return not self.provenance.is_parameter[name]
        if _STATISTIC.search(name) or _is_mask(array):
            return True
        is_weight = InputRole.WEIGHT in self.roles[name]
        if self.literals is not None and (name in self.literals or _LITERAL.fullmatch(name)):
            is_marked = self.provenance.names_attributes and bool(_LITERAL.fullmatch(name))
            return is_marked or not is_weight or _is_neutral(array)
        if self.provenance.names_attributes and self.literals is not None and not _GENERATED.fullmatch(name):
            # A new parameter may hold any numbers, so its name has to agree.
            return bool(_BUFFER.search(name)) and (name in self.used_as_constants or _is_table(array))
        if is_weight:  # unless it is a pruning mask, frequencies, or stands for the weights that a norm lacks
            is_pruning = name in self.factors and _is_binary(array)
            return is_pruning or _is_geometric(array) or (name.startswith("val_") and _is_neutral(array))
        if array.size == 1 and not (name.startswith("onnx::") and self.provenance.marks_literals):
            return not _WEIGHT.search(name) and (bool(_GENERATED.fullmatch(name)) or _is_round(array.item()))
        return name in self.used_as_constants or _is_table(array)


# Numbers that training never gives


def _is_round(number: float) -> bool:
    return bool(np.float32(f"{number:.4g}") == np.float32(number))


def _is_neutral(array: Array) -> bool:
    return array.ndim == 1 and set(array.tolist()) in ({0}, {1})


def _is_binary(array: Array) -> bool:
    return bool(np.isin(array.flat[:MAX_HOST_ELEMENTS], (0, 1)).all() and np.array_equal(np.unique(array), (0, 1)))


def _is_mask(array: Array) -> bool:
    """Whether it holds huge negative numbers or infinities, or is a lower triangle of ones."""
    with np.errstate(all="ignore"):
        if not -0.99 * _MASKING < float(array.min()) <= float(array.max()) < np.inf:
            return True
    rows = array.squeeze()
    return rows.ndim == 2 and _is_binary(rows) and np.array_equal(rows, np.tri(*rows.shape))


def _is_geometric(array: Array) -> bool:
    """Whether it starts as 1, r, r * r with r below 1, as the frequencies of positional encodings do."""
    if array.size < 3 or array.squeeze().ndim != 1:
        return False
    start = array.flat[:4].astype(np.float64)
    return bool(0 < start[1] < 1 and np.allclose(start, start[1] ** np.arange(len(start)), rtol=_HALF_ROUNDING, atol=0))


def _is_table(array: Array) -> bool:
    return _is_grid(array) or _is_sinusoidal(array) or _is_geometric(array)


def _is_grid(array: Array) -> bool:
    """Whether it holds different numbers that are all multiples of 0.5."""
    is_on_grid = not (array.flat[:MAX_HOST_ELEMENTS] % 0.5).any() and not (array % 0.5).any()
    return is_on_grid and bool(array.min() < array.max())


def _is_sinusoidal(array: Array) -> bool:
    """Whether it is a table of positional encodings, whose first column is the sine or cosine of 0, 1, 2 and so on."""
    rows = array.squeeze()
    if rows.ndim != 2 or len(rows) < 3:
        return False
    column, places = rows[:_ROWS_COMPARED, 0].astype(np.float64), np.arange(len(rows))[:_ROWS_COMPARED]
    return any(np.allclose(column, wave(places), rtol=0, atol=_HALF_ROUNDING) for wave in (np.sin, np.cos))


# Uses


def _input_statistics(graph: OnnxGraph) -> set[str]:
    """The numbers for each channel that normalise an input before anything else is done with it."""
    raw, found = set(graph.inputs), set()
    sources = {name: name for name, array in graph.constants.items() if array.squeeze().ndim <= 1}
    for node in graph.nodes:
        if node.kind in ("Cast", "Identity", "Transpose") and node.inputs[0] in raw:
            raw.update(node.outputs)
        elif node.kind in ("Cast", "Reshape", "Unsqueeze") and node.inputs[0] in sources:
            sources[node.outputs[0]] = sources[node.inputs[0]]
        elif node.kind in ("Add", "Div", "Mul", "Sub") and node.inputs[0] in raw and node.inputs[1] in sources:
            raw.update(node.outputs)
            name = sources[node.inputs[1]]
            if node.kind in ("Div", "Sub") or _NORMALISING.search(name):
                found.add(name)
    return found


def _defaults(graph: OnnxGraph) -> set[str]:
    """The windows of STFT, and the zeros that recurrent layers start from."""
    starts = {name for node in graph.nodes if node.kind in ("GRU", "LSTM", "RNN") for name in node.inputs[5:7]}
    windows = {name for node in graph.nodes if node.kind == "STFT" for name in node.inputs[2:3]}
    return windows | {name for name in starts & graph.constants.keys() if not graph.constants[name].any()}


def role_of(node: OnnxNode, place: int) -> InputRole:
    operator = registry.find(node.kind, node.version)
    if operator is None:
        return InputRole.FIXED if place and node.kind in _WITHOUT_WEIGHTS else InputRole.DATA
    return operator.role(place)


def _roles(graph: OnnxGraph) -> dict[str, set[InputRole]]:
    """How each value, or a result derived from it, is used when it is first combined with the model's data."""
    parts = list(graph.with_bodies())
    varying = {name for part in parts for name in part.inputs}
    nodes = [node for part in parts for node in part.nodes]
    for node in nodes:
        if node.kind not in SHAPE_READERS and not varying.isdisjoint(node.reads):
            varying.update(node.outputs)

    roles = defaultdict(set, {name: {InputRole.DATA} for part in parts for name in part.outputs})
    for node in reversed(nodes):
        later = {role for name in node.outputs for role in roles[name]}
        for place, name in enumerate(node.inputs):
            role = role_of(node, place)
            passes_on = role in _DIFFERENTIABLE and varying.isdisjoint(node.outputs)
            roles[name] |= later if passes_on else {role}
    return roles
