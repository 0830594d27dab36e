"""Exporting the operators behind some results."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import helper

from lionet._engine.core.context import changed
from lionet._engine.core.recording import Recording
from lionet._engine.core.value import Spec
from lionet._host.errors import ArgumentError, ShapeError
from lionet._onnx.exporter import model_of
from lionet.singa import _types
from lionet.singa._checks import listed
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._onnx.rules import rule_for
from lionet.singa._onnx.writing import IR_VERSION, OPSET, Value, Writer
from lionet.singa._operators.base import Link, Operator, mode
from lionet.singa._operators.order import post_order
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

_Key = tuple[int, int]


class _Tape(NamedTuple):
    operators: list[Operator]  # each after those that it reads
    inputs: list[tuple[Tensor, Tensor]]  # a leaf, and the tensor whose shape and type it takes
    stored: list[Tensor]
    results: list[Link]


def _key(link: Link) -> _Key:
    return (id(link.creator), link.index) if link.tensor is None else (id(link.tensor), 0)


def to_model(inputs: Sequence[Any], ys: Sequence[Tensor], name: str) -> Any:
    tape = _walk(inputs, ys)
    return _by_rules(tape, name) if all(map(rule_for, tape.operators)) else _by_replay(tape, name)


def _walk(inputs: Sequence[Any], ys: Sequence[Tensor]) -> _Tape:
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
    return _Tape(operators, fed, stored, [Link.to(y)._replace(tensor=None) for y in ys])


def _by_rules(tape: _Tape, name: str) -> Any:
    """A node for each operator, in SINGA's opset."""
    out, values = Writer(), {}
    inputs = [Value(out.fresh(leaf.name), native(like).dtype, like.shape) for leaf, like in tape.inputs]
    for (leaf, _), value in zip(tape.inputs, inputs, strict=True):
        values[id(leaf), 0] = value._replace(shape=leaf.shape)
    for leaf in tape.stored:
        values[id(leaf), 0] = out.store(leaf.name, native(leaf).numpy())
    for op in tape.operators:
        rule = rule_for(op)
        assert rule is not None
        out.owner, out.results = op.name, [Value("", _types.nearest(spec.dtype), spec.shape) for spec in op._specs]
        made = rule(out, op, *(values[_key(link)] for link in op.src))
        for index, (y, like) in enumerate(zip([made] if isinstance(made, Value) else made, out.results, strict=True)):
            values[id(op), index] = out.cast(y, like.dtype)._replace(shape=like.shape)

    is_as_run = all(leaf.shape == like.shape for leaf, like in tape.inputs)
    results = [values[_key(link)] for link in tape.results]
    outputs = [y.described(None if is_as_run else [None] * len(y.shape)) for y in results]
    graph = helper.make_graph(out.nodes, name, [x.described() for x in inputs + out.stored], outputs, out.initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="sonnx", opset_imports=opsets, ir_version=IR_VERSION)


def _by_replay(tape: _Tape, name: str) -> Any:
    """Recurrent layers, losses and a script's own operators are run once more, for Lionet's exporter to record."""
    recording, names = Recording(), Writer()
    input_names = [names.fresh(leaf.name) for leaf, _ in tape.inputs]
    state_names = {id(leaf.data._memory): names.fresh(leaf.name) for leaf in tape.stored}
    raws: dict[_Key, Raw] = {(id(leaf), 0): leaf.data for leaf in tape.stored}
    for leaf, like in tape.inputs:
        argument = recording.argument(Spec(like.shape, native(like).dtype), leaf.device._native)
        raws[id(leaf), 0] = Raw._view(Native._of(argument), like.shape, None, leaf.device)
    was_training, mode.training = mode.training, False
    try:
        with changed(recorder=recording, taping=False, scope=""):
            for op in tape.operators:
                made = copy.copy(op).forward(*(raws[_key(link)].Clone() for link in op.src))
                raws |= {(id(op), index): y for index, y in enumerate(listed(made))}
            recording.graph.outputs = [recording.read(raws[_key(link)]._read()) for link in tape.results]
    finally:
        mode.training = was_training
        recording.close()
    handles = zip(recording.graph.state, recording.handles, strict=True)
    state = {symbol: (state_names.get(id(handle), ""), handle) for symbol, handle in handles}
    output_names = [names.fresh(f"{link.creator.name}:{link.index}") for link in tape.results]
    return model_of(recording.graph, input_names, state, output_names, name)
