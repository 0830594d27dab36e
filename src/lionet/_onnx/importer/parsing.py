"""From ONNX's messages to an `OnnxGraph`. Model-local functions are inlined."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from lionet._engine.core import Array
from lionet._host.errors import DataError, UnsupportedError
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode, topologically_sorted
from lionet._onnx.importer.reading import read_tensor
from lionet._onnx.importer.registry import Converter, InputRole
from lionet._onnx.importer.schemas import OperatorSchema, function_body, plain_domain, schema_of
from lionet._onnx.importer.values import ELEMENT_TYPES, check_total, numpy_type, type_name

# Functions that call each other make a huge graph of a tiny file, so what they may come to is limited.
MAX_INLINED_NODES = 100_000
MAX_INLINED_BYTES = 256 << 20
MAX_DEPTH = 64

# These attributes are 0 or 1. Runtimes disagree on what any other number means.
_FLAGS = {
    *("align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box", "count_include_pad"),
    *("exclude_outside", "exclusive", "input_forget", "interleaved", "inverse", "is_causal", "keepdims", "largest"),
    *("new_axis", "noop_with_empty_axes", "onesided", "periodic", "reverse", "select_last_index", "sorted"),
    *("saturate", "storage_order", "training_mode", "upper"),
}

_Key: TypeAlias = tuple[str, str, str]  # a function's domain, name and overload
_Attributes: TypeAlias = Mapping[str, onnx.AttributeProto]


@dataclass(frozen=True)
class _Scope:
    """What names mean in the model's graph, or in one call of a function."""

    opsets: Mapping[str, int]
    names: Mapping[str, str] = field(default_factory=dict)  # the function's parameters
    prefix: str = ""  # for its other names
    attributes: _Attributes | None = None  # those of the call

    def renamed(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name and self.names.get(name, self.prefix + name) for name in names)

    def resolved(self, node: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
        """A node's attributes, with those that refer to the caller's replaced."""
        if self.attributes is None and any(item.ref_attr_name for item in node.attribute):
            raise DataError(f"a {node.op_type} node refers to a caller's attribute, but is in no function")
        found = {
            item.name: (self.attributes or {}).get(item.ref_attr_name) if item.ref_attr_name else item
            for item in node.attribute
        }
        return {name: item for name, item in found.items() if item is not None}


def opsets_of(message: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in message.opset_import}


def parse_model(model: onnx.ModelProto, path: Path | None) -> OnnxGraph:
    parser = _GraphParser(model.functions, path)
    if parser.count(model.graph.node) > MAX_INLINED_NODES:
        raise DataError(f"its functions come to more than {MAX_INLINED_NODES:,} nodes once inlined")
    return parser.graph(model.graph, _Scope(opsets_of(model)))


@functools.lru_cache(maxsize=256)
def expansion(kind: str, opset: int, call: bytes, input_types: tuple[bytes, ...]) -> OnnxGraph:
    """ONNX's own definition of a node, for inputs of these types and shapes."""
    schema, node = schema_of(kind, opset), onnx.NodeProto.FromString(call)
    assert schema is not None
    function = function_body(schema, opset, call, list(input_types))
    if not function.node:
        raise UnsupportedError("ONNX defines no way to compute it with these inputs and attributes")
    opsets = {"": onnx.defs.onnx_opset_version()} | opsets_of(function)  # those of other domains may not say
    scope = _Scope(opsets, attributes=schema.defaults | {item.name: item for item in node.attribute})
    nodes = tuple(_GraphParser((), None).nodes(function.node, scope))
    outputs = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
    return OnnxGraph(tuple(function.input), (), nodes, {}).cut(outputs)


class _GraphParser:
    def __init__(self, functions: Iterable[onnx.FunctionProto], path: Path | None) -> None:
        self.path = path
        self.functions = {(item.domain, item.name, item.overload): item for item in functions}
        self.counts: dict[_Key, int] = {}
        self.calls = itertools.count()
        self.inlined_bytes = 0
        self.external_elements = 0

    def count(self, nodes: Iterable[onnx.NodeProto], callers: tuple[_Key, ...] = ()) -> int:
        """How many nodes the calls of functions come to once inlined, found without doing so."""
        total = 0
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            if key in self.functions and key not in self.counts:
                if key in callers:
                    raise DataError(f"its function {node.op_type!r} calls itself")
                if len(callers) >= MAX_DEPTH:
                    raise DataError(f"its functions are nested more than {MAX_DEPTH} deep")
                self.counts[key] = self.count(self.functions[key].node, (*callers, key))
            total += bool(callers) + self.counts.get(key, 0)
            total += sum(self.count(item.g.node, callers) for item in node.attribute)
        return total

    def count_inlined(self, size: int) -> None:
        self.inlined_bytes += size
        if self.inlined_bytes > MAX_INLINED_BYTES:
            raise DataError(f"its functions come to more than {MAX_INLINED_BYTES >> 20} MiB once inlined")

    def tensors(self, messages: Sequence[onnx.TensorProto]) -> list[Array]:
        self.external_elements += sum(abs(math.prod(each.dims)) for each in messages if each.external_data)
        check_total([self.external_elements])
        return [read_tensor(each, self.path) for each in messages]

    def graph(self, graph: onnx.GraphProto, scope: _Scope) -> OnnxGraph:
        if graph.sparse_initializer:
            raise UnsupportedError("it has sparse initialisers, which are not supported")
        names = scope.renamed(tensor.name for tensor in graph.initializer)
        constants = dict(zip(names, self.tensors(graph.initializer), strict=True))
        inputs = tuple(name for name in scope.renamed(item.name for item in graph.input) if name not in constants)
        _check_distinct(inputs, "it has two inputs")
        nodes = topologically_sorted(list(self.nodes(graph.node, scope)), {*inputs, *constants})
        return OnnxGraph(inputs, scope.renamed(item.name for item in graph.output), nodes, constants)

    def nodes(self, nodes: Iterable[onnx.NodeProto], scope: _Scope) -> Iterator[OnnxNode]:
        for node in nodes:
            function = self.functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                yield self.node(node, scope)
            else:
                yield from self.nodes(function.node, self.scope_of_call(node, function, scope))

    def scope_of_call(self, node: onnx.NodeProto, function: onnx.FunctionProto, outer: _Scope) -> _Scope:
        self.count_inlined(function.ByteSize())
        prefix = f"{(node.name or node.op_type)[:200]}#{next(self.calls)}/"
        names = dict.fromkeys(function.input, "")
        names |= dict(zip(function.input, outer.renamed(node.input), strict=False))
        names |= {own: name for own, name in zip(function.output, outer.renamed(node.output), strict=False) if name}
        attributes = {item.name: item for item in function.attribute_proto} | outer.resolved(node)
        if any(item.type == item.GRAPH for item in attributes.values()):
            raise UnsupportedError(f"its function {node.op_type!r} is passed a graph, which is not supported")
        return _Scope({**outer.opsets, **opsets_of(function)}, names, prefix, attributes)

    def node(self, message: onnx.NodeProto, scope: _Scope) -> OnnxNode:
        domain = plain_domain(message.domain)
        kind, opset = f"{domain}.{message.op_type}" if domain else message.op_type, scope.opsets.get(domain, 0)
        inputs, outputs = (_trimmed(scope.renamed(names)) for names in (message.input, message.output))
        node = OnnxNode(message.name and scope.prefix + message.name, kind, opset, inputs, outputs)
        schema = schema_of(kind, opset)
        if schema is None or not schema.is_supported:
            return replace(node, unsupported=(f"the operator {kind} of opset {opset}",))

        typed_like = schema.typed_like
        if schema.has_variadic_outputs:  # those without a name count too, as Split divides by their number
            node = replace(node, outputs=scope.renamed(message.output))
            typed_like += typed_like[-1:] * (len(node.outputs) - len(typed_like))
        _check_distinct((item.name for item in message.attribute), f"{node} has two attributes")
        given = {name: item for name, item in scope.resolved(message).items() if not name.startswith("_")}
        if scope.prefix:  # a call's attribute may be used by any number of nodes
            self.count_inlined(sum(item.ByteSize() for item in given.values()))
        _check_signature(node, schema, given)
        attributes = {name: self.attribute(item, scope) for name, item in (schema.defaults | given).items()}
        unsupported = [f"{kind} with the attribute {name}" for name in given if name not in schema.attribute_types]
        if schema.operator is not None:
            attributes = _with_types(attributes, schema.operator)
            unsupported += [f"{kind} with {each}" for each in _unsupported_attributes(attributes, schema.operator)]
        return replace(
            node,
            attributes=attributes,
            version=schema.version,
            typed_like=typed_like,
            call=_as_call(node, given) if schema.is_function else b"",
            unsupported=tuple(dict.fromkeys(unsupported)),
        )

    def attribute(self, item: onnx.AttributeProto, scope: _Scope) -> Any:
        if item.type == item.GRAPH:
            body = self.graph(item.g, scope)
            return body.cut(body.outputs)
        if item.type == item.TENSOR:
            return self.tensors([item.t])[0]
        value = onnx.helper.get_attribute_value(item)
        if item.type == item.STRINGS:
            return [text.decode(errors="replace") for text in value]
        return value.decode(errors="replace") if item.type == item.STRING else value


def _trimmed(names: tuple[str, ...]) -> tuple[str, ...]:
    return names[: max((place + 1 for place, name in enumerate(names) if name), default=0)]


def _check_distinct(names: Iterable[str], message: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{message} named {name!r}")


def _check_signature(node: OnnxNode, schema: OperatorSchema, attributes: _Attributes) -> None:
    definition = schema.definition
    lacks_one = any(not name for place, name in enumerate(node.inputs) if place in schema.required_inputs)
    if lacks_one or not definition.min_input <= len(node.inputs) <= definition.max_input:
        raise DataError(f"{node} has the inputs {list(node.inputs)}, which do not fit opset {node.opset}")
    if len(node.outputs) > definition.max_output:
        raise DataError(f"{node} has {len(node.outputs)} outputs, and can have only {definition.max_output}")
    if missing := schema.required_attributes - attributes.keys():
        raise DataError(f"{node} lacks the attribute {min(missing)}")
    for name, item in attributes.items():
        if schema.attribute_types.get(name, item.type) != item.type:
            raise DataError(f"the attribute {name} of {node} has the wrong type")
        if name in _FLAGS and item.i not in (0, 1):
            raise DataError(f"the attribute {name} of {node} must be 0 or 1, not {item.i}")


def _with_types(attributes: dict[str, Any], operator: Converter) -> dict[str, Any]:
    """The attributes with types in the place of their numbers. Except in a Cast, 0 stands for none."""
    codes = {name: code for name, code in attributes.items() if operator.by_name.get(name) is InputRole.TYPE}
    return attributes | {name: numpy_type(code) if code or name == "to" else None for name, code in codes.items()}


def _unsupported_attributes(attributes: Mapping[str, Any], operator: Converter) -> Iterator[str]:
    for name, value in attributes.items():
        element = value.dtype if isinstance(value, np.ndarray) else value
        if name not in operator.by_name:
            yield f"the attribute {name}"
        elif name in operator.choices and value not in operator.choices[name]:
            yield f"{name}={value!r}"
        elif isinstance(element, np.dtype) and element not in ELEMENT_TYPES:
            yield f"elements of type {type_name(element)}"
    yield from operator.find_unsupported(attributes)


def _as_call(node: OnnxNode, attributes: _Attributes) -> bytes:
    """The node without its own names, so that equal ones share an expansion."""
    domain, _, op_type = node.kind.rpartition(".")
    inputs = [name and f"input{place}" for place, name in enumerate(node.inputs)]
    outputs = [name and f"output{place}" for place, name in enumerate(node.outputs)]
    call = onnx.NodeProto(op_type=op_type, domain=domain, input=inputs, output=outputs)
    for name, item in attributes.items():
        call.attribute.append(item)
        call.attribute[-1].name = name
    return bytes(call.SerializeToString())
