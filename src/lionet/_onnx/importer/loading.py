"""`lionet.onnx.load`."""

import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from lionet._host.errors import ArgumentError, DataError, DTypeError, LionetError, OutOfMemoryError, UnsupportedError
from lionet._layers.ports import Port
from lionet._onnx.importer.graph import OnnxGraph, check_names, group_by_problem
from lionet._onnx.importer.model import Model
from lionet._onnx.importer.parsing import opsets_of, parse_model
from lionet._onnx.importer.provenance import provenance_of
from lionet._onnx.importer.reading import decode_model, read_model
from lionet._onnx.importer.registry import OLDEST_OPSET
from lionet._onnx.importer.values import ELEMENT_TYPES, numpy_type, type_name


def load(
    path: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    outputs: str | Sequence[str] | None = None,
    parameters: str | Sequence[str] | None = None,
) -> Model:
    """An ONNX model as a layer in evaluation mode. In place of a path it takes a file's bytes or a `ModelProto`.

    `outputs` names the values at which to cut it. What they do not need is left out, and need not be supported.
    `parameters` names the constants to train. By default those are all floats that a gradient can reach, except those
    that the file shows were never learned.
    """
    if not isinstance(path, str | os.PathLike | bytes | onnx.ModelProto):
        raise DTypeError(f"lionet.onnx.load takes a path, bytes or a ModelProto, not {type(path).__name__}")
    file = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    source = "the ONNX model" if file is None else str(file)
    try:
        message = read_model(file) if file else decode_model(path) if isinstance(path, bytes) else path
        return _build(message, file, source, _listed(outputs), _listed(parameters))
    except LionetError as error:
        raise type(error)(f"cannot load {source}: {error.message}") from None
    except OSError as error:
        culprit = "" if error.filename in (None, source) else f"{error.filename}: "
        raise DataError(f"cannot load {source}: {culprit}{error.strerror}") from None
    except MemoryError:
        raise OutOfMemoryError(f"cannot load {source}: it does not fit in memory") from None
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"cannot load {source}: it is damaged ({error})") from error


def _listed(names: str | Sequence[str] | None) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names


def _build(
    message: onnx.ModelProto,
    path: Path | None,
    source: str,
    outputs: Sequence[str] | None,
    parameters: Sequence[str] | None,
) -> Model:
    _check_versions(message)
    graph = parse_model(message, path)
    if outputs is not None:
        if not outputs:
            raise ArgumentError("outputs must name at least one value")
        check_names(outputs, graph.defined)
    elif not graph.outputs:
        raise DataError("its graph has no outputs")
    graph = graph.cut(graph.outputs if outputs is None else outputs)

    described = {item.name: item for item in (*message.graph.output, *message.graph.input)}
    inputs = [_port(name, described.get(name)) for name in graph.inputs]
    _check_support(graph, inputs)
    if graph.captured:
        raise DataError(f"it uses the value {graph.captured[0]!r}, which nothing defines")
    results = [_port(name, described.get(name)) for name in graph.outputs]
    metadata = {_text(entry.key): _text(entry.value) for entry in message.metadata_props}
    return Model(source, graph, inputs, results, metadata, provenance_of(message), parameters)


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field


def _check_versions(message: onnx.ModelProto) -> None:
    if not message.HasField("graph"):
        raise DataError("it holds no graph, so it is empty, cut short or not an ONNX model")
    if not message.opset_import:
        if 0 < message.ir_version < 3:
            raise UnsupportedError(
                f"it has IR version {message.ir_version}, which is older than opsets; "
                f"export it again with opset {OLDEST_OPSET} or later"
            )
        raise DataError("it names no opset, so it is damaged or cut short")
    opset, newest = opsets_of(message).get("", 0), onnx.defs.onnx_opset_version()
    if opset > newest:
        raise UnsupportedError(f"it has opset {opset}, and the installed onnx package knows only those up to {newest}")


def _port(name: str, info: onnx.ValueInfoProto | None) -> Port:
    if info is None or not info.type.tensor_type.elem_type:
        return Port(name, None, None)
    declared = info.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else _text(dim.dim_param) or None for dim in declared.shape.dim)
    return Port(name, shape if declared.HasField("shape") else None, numpy_type(declared.elem_type))


def _check_support(graph: OnnxGraph, inputs: Sequence[Port]) -> None:
    """Refuse a model with a list of all that it needs and Lionet lacks."""
    parts = list(graph.with_bodies())
    lacking = [node for part in parts for node in part.nodes if node.unsupported]
    types = [(port.name, port.dtype) for port in inputs if port.dtype is not None]
    types += [(name, array.dtype) for part in parts for name, array in part.constants.items()]
    unsupported = [(feature, node.label) for node in lacking for feature in node.unsupported]
    unsupported += [(f"elements of type {type_name(each)}", name) for name, each in types if each not in ELEMENT_TYPES]
    if lines := group_by_problem(unsupported):
        if any(node.opset < OLDEST_OPSET and "." not in node.kind for node in lacking):
            lines.append(f"Opsets from {OLDEST_OPSET} on are supported; onnx.version_converter may update this one.")
        raise UnsupportedError("\n  ".join(["it needs what Lionet does not have:", *lines]))
