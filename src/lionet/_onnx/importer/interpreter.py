"""Running a graph, node by node.

A node whose inputs are all small arrays on the host is constant-folded there, even under capture. So shape arithmetic
never reaches the device, and what it gives can decide later shapes.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import Device, DType, Tensor, dtypes, get_device
from lionet._engine.core.context import changed, context
from lionet._engine.core.handles import value_of
from lionet._host.errors import DataError, DTypeError, LionetError, OutOfMemoryError, ShapeError, UnsupportedError
from lionet._layers.members import joined
from lionet._onnx.importer import registry
from lionet._onnx.importer.graph import OnnxGraph, OnnxNode
from lionet._onnx.importer.parsing import expansion
from lionet._onnx.importer.registry import Body, Converter, InputRole
from lionet._onnx.importer.values import (
    MAX_HOST_ELEMENTS,
    NarrowIntTensor,
    OnnxValue,
    converted,
    element_type,
    to_device,
    to_host,
)
from lionet._onnx.tracing import shape_arithmetic

# Half-precision models are held and computed in float32, which is faster on a CPU, cannot overflow midway, and trains.
WIDENED = dict.fromkeys(dtypes.HALVES, dtypes.float32)

MAX_ITERATIONS = 100_000  # of all loops in one pass together, so that an endless one is an error, however nested

# The place of the input whose range is checked at every call. Zero is in the range of each.
_CHECKED = dict.fromkeys(("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"), 1)
_CHECKED |= {"MaxUnpool": 1, "ReverseSequence": 1, "TensorScatter": 2, "GRU": 4, "LSTM": 4, "RNN": 4}


@dataclass
class OnnxInterpreter:
    """One pass through a model."""

    device: Device
    training: bool | None  # None leaves it to each node, and allows no random numbers
    retyped: Mapping[DType, DType] = field(default_factory=WIDENED.copy)  # the file's types, and those now in use
    iterations: int = field(default=0, init=False)
    is_taken: Tensor | None = field(default=None, init=False)  # whether data chose the body that is being captured

    def graph(
        self, graph: OnnxGraph, given: Mapping[str, OnnxValue], outer: Mapping[str, OnnxValue] | None = None
    ) -> list[OnnxValue]:
        values: dict[str, OnnxValue] = {**graph.constants, **given}
        scope: MutableMapping[str, OnnxValue] = values if outer is None else ChainMap(values, outer)  # type: ignore[arg-type]
        for node in graph.nodes:
            with _node_scope(node):
                results = self.node(node, [scope[name] if name else None for name in node.inputs], scope)
            values.update(zip(node.outputs, results, strict=False))
            for name in graph.last_uses[node]:
                values.pop(name, None)
        return [scope[name] for name in graph.outputs]

    def node(self, node: OnnxNode, inputs: list[OnnxValue], scope: Mapping[str, OnnxValue]) -> Sequence[OnnxValue]:
        if node.unsupported:  # only in ONNX's own definitions; a model's nodes were checked when it was loaded
            raise UnsupportedError(f"it needs {node.unsupported[0]}")
        operator = registry.find(node.kind, node.version)
        results = None if operator is None else self._converted(operator, node, inputs, scope)
        if results is None:
            results = self._expanded(node, inputs, scope)
        if len(results) < len(node.outputs):
            raise UnsupportedError(f"it has {len(node.outputs)} outputs, of which only {len(results)} can be computed")
        return results

    def tensor(self, x: OnnxValue, device: Device | None = None) -> Tensor:
        if isinstance(x, np.ndarray):
            return to_device(x, device or self.device, self.retyped.get(x.dtype, x.dtype))
        if not isinstance(x, Tensor):
            raise DTypeError(f"it needs a tensor, but got {'nothing' if x is None else 'a sequence'}")
        return cast(x, self.retyped[x.dtype]) if x.dtype in WIDENED else x

    def _converted(
        self, operator: Converter, node: OnnxNode, inputs: list[OnnxValue], scope: Mapping[str, OnnxValue]
    ) -> Sequence[OnnxValue] | None:
        offered = {"outputs": len(node.outputs), "version": node.version, "run": self}
        options = node.attributes | {name: value for name, value in offered.items() if name in operator.by_name}
        if node.bodies:
            options |= {name: Body(self, item, scope) for name, item in options.items() if isinstance(item, OnnxGraph)}
        is_known = all(x is None or (isinstance(x, np.ndarray) and x.size <= MAX_HOST_ELEMENTS) for x in inputs)
        if not is_known or node.bodies or "run" in operator.by_name:
            results = self._call(operator, node, inputs, options, self.device)
            return results and [_folded(result) for result in results]
        with changed(recorder=None, paused=None, taping=False):
            results = self._call(operator, node, inputs, options, get_device("reference"))
            return results and [_as_host_array(result) for result in results]

    def _call(
        self, operator: Converter, node: OnnxNode, inputs: list[OnnxValue], options: dict[str, Any], device: Device
    ) -> list[OnnxValue] | None:
        arguments = [self._argument(x, operator.role(place), device) for place, x in enumerate(inputs)]
        if context.recorder is not None and (checked := _CHECKED.get(node.kind, len(inputs))) < len(inputs):
            arguments[checked] = self._in_range(arguments[checked])
        returned = operator.function(*arguments, **options)
        if returned is NotImplemented:
            return None
        results = list(returned) if isinstance(returned, tuple) else [returned]
        for place, (result, source) in enumerate(zip(results, node.typed_like, strict=False)):
            like = None if source is None or source >= len(arguments) else arguments[source]
            if isinstance(result, Tensor) and isinstance(like, Tensor):
                results[place] = converted(result, element_type(like))
        return results

    def _in_range(self, indices: OnnxValue) -> OnnxValue:
        """Indices that raise no error in a body that data did not choose. One known number is checked in capture."""
        if self.is_taken is None or indices is None or (isinstance(indices, np.ndarray) and indices.ndim == 0):
            return indices
        return where(self.is_taken, self.tensor(indices), 0)

    def _argument(self, x: OnnxValue, role: InputRole, device: Device) -> Any:
        if x is None or role in (InputRole.OPERAND, InputRole.ANY_VALUE):
            return x
        if role not in registry.SETTINGS:
            return self.tensor(x, device)
        array = to_host(x if isinstance(x, np.ndarray) else self.tensor(x))
        if role is InputRole.ELEMENTS:
            return array
        if array.size > MAX_HOST_ELEMENTS if role is InputRole.LIST else array.size != 1:
            raise ShapeError(f"an input of shape {array.shape} has the wrong size for a setting")
        return array.ravel().tolist() if role is InputRole.LIST else array.item()

    def _expanded(self, node: OnnxNode, inputs: list[OnnxValue], scope: Mapping[str, OnnxValue]) -> list[OnnxValue]:
        body = expansion(node.kind, node.opset, node.call, tuple(map(self._type_of, inputs)))
        given = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        results = iter(self.graph(body, given, scope if node.bodies else None))
        return [next(results) if name else None for name in node.outputs]

    def _type_of(self, x: OnnxValue) -> bytes:
        """The type of a value, as a message."""
        if x is None:
            return b""
        if isinstance(x, list):
            item = onnx.TypeProto.FromString(self._type_of(x[0] if x else np.zeros(0, np.float32)))
            item.tensor_type.ClearField("shape")
            return bytes(onnx.helper.make_sequence_type_proto(item).SerializeToString())
        element = element_type(x)
        code = onnx.helper.np_dtype_to_tensor_dtype(self.retyped[element] if element in WIDENED else element)
        return bytes(onnx.helper.make_tensor_type_proto(code, x.shape).SerializeToString())

    def allow_random(self) -> None:
        if self.training is None:
            raise UnsupportedError(
                "it draws random numbers, and the backend gives only repeatable results; use lionet.onnx.load"
            )

    def count_iterations(self, count: int) -> None:
        self.iterations += count
        if self.iterations > MAX_ITERATIONS:
            raise DataError(f"the model's loops have not ended after {MAX_ITERATIONS:,} iterations")


def _folded(result: OnnxValue) -> OnnxValue:
    """Under export, what is computed from fixed lengths alone goes back to the host."""
    array = shape_arithmetic(result)
    return result if array is None or array.dtype == object or isinstance(result, NarrowIntTensor) else array


def _as_host_array(result: OnnxValue) -> OnnxValue:
    """What the reference device computed, as an array. A view stays one, however large it looks."""
    if isinstance(result, Tensor):
        return np.asarray(value_of(result).data).astype(element_type(result), copy=False)  # type: ignore[attr-defined]
    return [_as_host_array(item) for item in result] if isinstance(result, list) else result


@contextmanager
def _node_scope(node: OnnxNode) -> Iterator[None]:
    """Record a block's ops under the node's name, and name the node in its errors."""
    scope = context.scope
    context.scope = joined(scope, node.label)
    try:
        yield
    except LionetError as error:
        error.message = f"{node}: {error.message}"
        raise
    except MemoryError:
        raise OutOfMemoryError(f"{node} ran out of memory") from None
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"{node} has inputs or attributes that do not fit it: {error}") from error
    finally:
        context.scope = scope
