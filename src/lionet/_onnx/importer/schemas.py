"""What ONNX itself says of each version of an operator, and whether Lionet can run it."""

import functools
from dataclasses import dataclass

import onnx

from lionet._host.errors import DataError
from lionet._onnx.importer import operators as _operators  # noqa: F401  (fills the table)
from lionet._onnx.importer import registry


@dataclass(frozen=True)
class Schema:
    definition: onnx.defs.OpSchema
    version: int
    operator: registry.Converter | None
    is_function: bool
    is_supported: bool
    defaults: dict[str, onnx.AttributeProto]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]
    required_inputs: tuple[int, ...]
    typed_like: tuple[int | None, ...]  # for each output, an input that must have the same element type
    has_any_number_of_outputs: bool  # the last entry of `typed_like` then stands for all the rest


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@functools.lru_cache(maxsize=4096)
def schema_of(kind: str, opset: int) -> Schema | None:
    """The version of an operator that is in force in `opset`, if ONNX has one."""
    definition = _definition(kind, opset)
    if definition is None:
        return None
    version, attributes, inputs = definition.since_version, definition.attributes, definition.inputs
    oldest = _definition(kind, registry.OLDEST_OPSET) if "." not in kind else None
    operator = registry.find(kind, version)
    is_function = definition.has_function or definition.has_context_dependent_function
    kinds = [formal.type_str if formal.is_homogeneous else None for formal in inputs]
    return Schema(
        definition,
        version,
        operator,
        is_function,
        is_supported=(operator is not None or is_function) and (oldest is None or version >= oldest.since_version),
        defaults={name: item.default_value for name, item in attributes.items() if item.default_value.type},
        attribute_types={name: int(item.type) for name, item in attributes.items()},
        required_attributes=frozenset(name for name, item in attributes.items() if item.required),
        required_inputs=tuple(place for place, formal in enumerate(inputs) if formal.option.name == "Single"),
        typed_like=tuple(kinds.index(out.type_str) if out.type_str in kinds else None for out in definition.outputs),
        has_any_number_of_outputs=definition.max_output > len(definition.outputs),
    )


def _definition(kind: str, opset: int) -> onnx.defs.OpSchema | None:
    domain, _, name = kind.rpartition(".")
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


def function_body(schema: Schema, opset: int, call: bytes, input_types: list[bytes]) -> onnx.FunctionProto:
    """The FunctionProto that defines a node, in the newest form that `opset` allows."""
    definition = schema.definition
    is_fixed = not definition.has_context_dependent_function
    versions = definition.function_opset_versions if is_fixed else definition.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    if is_fixed:
        return onnx.FunctionProto.FromString(definition.get_function_with_opset_version(version))
    try:
        body = definition.get_context_dependent_function_with_opset_version(version, call, input_types)
    except onnx.shape_inference.InferenceError as error:
        raise DataError(f"its inputs or attributes do not fit it: {error}") from None
    return onnx.FunctionProto.FromString(body)
