"""`sonnx.to_onnx`: exporting the operator graph of some results.

Programs rely on SINGA's output: opset 11, the operators' own names, and one node for each operator, which `last_layers`
counts. Lionet's exporter writes opset 21 from primitive ops, so it is used only where `rules` has no node.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import helper

from lionet._engine.core import Spec
from lionet._engine.core.context import changed
from lionet._engine.core.handles import tensor_of
from lionet._engine.core.recording import Recording
from lionet._host.errors import ArgumentError, ShapeError
from lionet._onnx.exporter import model_of
from lionet._onnx.exporter.builder import UniqueNames
from lionet.singa import _types
from lionet.singa._checks import listed
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._onnx.builder import IR_VERSION, OPSET, OnnxValue, SonnxBuilder
from lionet.singa._onnx.rules import rule_for
from lionet.singa._operators.base import Edge, Operator, mode
from lionet.singa._operators.traversal import post_order
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor, native

_Key = tuple[int, int]


class _OperatorGraph(NamedTuple):
    operators: list[Operator]  # each after those that it reads
    inputs: list[tuple[Tensor, Tensor]]  # a leaf, and the tensor whose shape and type it takes
    stored: list[Tensor]
    results: list[Edge]


def _key(edge: Edge) -> _Key:
    return (id(edge.creator), edge.index) if edge.tensor is None else (id(edge.tensor), 0)


def to_model(inputs: Sequence[Any], ys: Sequence[Tensor], name: str) -> Any:
    tape = _collect(inputs, ys)
    return _export_by_rules(tape, name) if all(map(rule_for, tape.operators)) else _export_by_recording(tape, name)


def _collect(inputs: Sequence[Any], ys: Sequence[Tensor]) -> _OperatorGraph:
    if not ys or not all(isinstance(y, Tensor) and isinstance(y.creator, Operator) for y in ys):
        raise ArgumentAssertionError("to export, pass results of layers or of autograd, made outside graph mode")
    operators, leaves = post_order([y.creator for y in ys])
    given = {id(x): x for x in inputs if isinstance(x, Tensor)}
    free = [leaf for leaf in leaves if not leaf.stores_grad]
    if len(free) > len(inputs):  # the others are constants, such as a frozen weight or a first state
        if not given or not given.keys() <= set(map(id, leaves)):
            raise ArgumentError(
                f"the results depend on {len(free)} tensors, and the inputs do not tell which are meant"
            )
        free = [leaf for leaf in free if id(leaf) in given]
    fed = [(leaf, leaf if id(leaf) in given else x) for leaf, x in zip(free, inputs, strict=False)]
    for leaf, like in fed:
        if native(like).ndim != leaf.ndim():
            raise ShapeError(f"the input of shape {like.shape} cannot stand for {leaf.name}, of shape {leaf.shape}")
    free_ids = set(map(id, free))
    stored = [leaf for leaf in leaves if id(leaf) not in free_ids]
    return _OperatorGraph(operators, fed, stored, [Edge.to(y)._replace(tensor=None) for y in ys])


def _export_by_rules(tape: _OperatorGraph, name: str) -> Any:
    """A node for each operator, in SINGA's opset."""
    out, values = SonnxBuilder(), {}
    inputs = [OnnxValue(out.fresh(leaf.name), native(like).dtype, like.shape) for leaf, like in tape.inputs]
    for (leaf, _), value in zip(tape.inputs, inputs, strict=True):
        values[id(leaf), 0] = value._replace(shape=leaf.shape)
    for leaf in tape.stored:
        values[id(leaf), 0] = out.store(leaf.name, native(leaf).numpy())
    for op in tape.operators:
        rule = rule_for(op)
        assert rule is not None
        out.owner, out.results = op.name, [OnnxValue("", _types.nearest(spec.dtype), spec.shape) for spec in op._specs]
        made = rule(out, op, *(values[_key(edge)] for edge in op.src))
        for index, (y, like) in enumerate(
            zip([made] if isinstance(made, OnnxValue) else made, out.results, strict=True)
        ):
            values[id(op), index] = out.cast(y, like.dtype)._replace(shape=like.shape)

    is_as_run = all(leaf.shape == like.shape for leaf, like in tape.inputs)
    results = [values[_key(edge)] for edge in tape.results]
    outputs = [y.value_info(None if is_as_run else [None] * len(y.shape)) for y in results]
    graph = helper.make_graph(out.nodes, name, [x.value_info() for x in inputs + out.stored], outputs, out.initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="sonnx", opset_imports=opsets, ir_version=IR_VERSION)


def _export_by_recording(tape: _OperatorGraph, name: str) -> Any:
    """Recurrent layers, losses and a script's own operators are run once more, for Lionet's exporter to record."""
    recording, names = Recording(), UniqueNames([""])
    input_names = [names.fresh(leaf.name) for leaf, _ in tape.inputs]
    state_names = {id(leaf.data._memory): names.fresh(leaf.name) for leaf in tape.stored}
    raws: dict[_Key, Raw] = {(id(leaf), 0): leaf.data for leaf in tape.stored}
    for leaf, like in tape.inputs:
        argument = recording.argument(Spec(like.shape, native(like).dtype), leaf.device._native)
        raws[id(leaf), 0] = Raw._view(tensor_of(argument), like.shape, None, leaf.device)
    was_training, mode.training = mode.training, False
    try:
        with changed(recorder=recording, taping=False, scope=""):
            for op in tape.operators:
                made = copy.copy(op).forward(*(raws[_key(edge)].Clone() for edge in op.src))
                raws |= {(id(op), index): y for index, y in enumerate(listed(made))}
            recording.graph.outputs = [recording.read(raws[_key(edge)]._read()) for edge in tape.results]
    finally:
        mode.training = was_training
        recording.close()
    handles = zip(recording.graph.state, recording.handles, strict=True)
    state = {symbol: (state_names.get(id(handle), ""), handle) for symbol, handle in handles}
    output_names = [names.fresh(f"{edge.creator.name}:{edge.index}") for edge in tape.results]
    return model_of(recording.graph, input_names, state, output_names, name)
