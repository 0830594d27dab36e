"""What ONNX itself says of each version of an operator, and whether Lionet can run it."""

import functools

import onnx

from lionet._host.errors import DataError
from lionet._onnx.importer import operators as _operators  # noqa: F401  (fills the table)
from lionet._onnx.importer import registry


class OperatorSchema:
    def __init__(self, kind: str, definition: onnx.defs.OpSchema) -> None:
        self.definition, self.version = definition, definition.since_version
        self.operator = registry.find(kind, self.version)
        self.is_function = definition.has_function or definition.has_context_dependent_function
        oldest = _definition(kind, registry.OLDEST_OPSET) if "." not in kind else None
        is_recent = oldest is None or self.version >= oldest.since_version
        self.is_supported = (self.operator is not None or self.is_function) and is_recent
        attributes, inputs, outputs = definition.attributes, definition.inputs, definition.outputs
        self.defaults = {name: item.default_value for name, item in attributes.items() if item.default_value.type}
        self.attribute_types = {name: int(item.type) for name, item in attributes.items()}
        self.required_attributes = {name for name, item in attributes.items() if item.required}
        self.required_inputs = [place for place, formal in enumerate(inputs) if formal.option.name == "Single"]
        # For each output, an input that must have the same element type. If they are variadic, the last one repeats.
        kinds = [formal.type_str if formal.is_homogeneous else None for formal in inputs]
        self.typed_like = tuple(kinds.index(out.type_str) if out.type_str in kinds else None for out in outputs)
        self.has_variadic_outputs = definition.max_output > len(outputs)


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@functools.lru_cache(maxsize=4096)
def schema_of(kind: str, opset: int) -> OperatorSchema | None:
    """The version of an operator that is in force in `opset`, if ONNX has one."""
    definition = _definition(kind, opset)
    return None if definition is None else OperatorSchema(kind, definition)


def _definition(kind: str, opset: int) -> onnx.defs.OpSchema | None:
    domain, _, name = kind.rpartition(".")
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


def function_body(schema: OperatorSchema, opset: int, call: bytes, input_types: list[bytes]) -> onnx.FunctionProto:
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
