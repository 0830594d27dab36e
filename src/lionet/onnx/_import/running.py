"""Running a graph, node by node.

A node whose inputs are all small arrays on the host is worked out there, even under capture. So shape arithmetic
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
from lionet._engine.core import dtypes
from lionet._engine.core.context import changed, context
from lionet._engine.core.device import Device, get_device
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import DataError, DTypeError, LionetError, OutOfMemoryError, ShapeError, UnsupportedError
from lionet._layers.members import joined
from lionet.onnx._import import table
from lionet.onnx._import.graph import Graph, Node
from lionet.onnx._import.parsing import expansion
from lionet.onnx._import.table import Body, Operator, Use
from lionet.onnx._import.values import SMALL, Flow, Narrow, converted, element_type, to_device, to_host
from lionet.onnx._tracing import shape_arithmetic

# Half-precision models are held and computed in float32, which is faster on a CPU, cannot overflow midway, and trains.
WIDENED = dict.fromkeys(dtypes.HALVES, dtypes.float32)

MAX_TURNS = 100_000  # of all the loops in one pass, so that one which never ends is an error, however they are nested

# The place of the input whose range is checked at every call. Zero is in the range of each.
_CHECKED = dict.fromkeys(("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND"), 1)
_CHECKED |= {"MaxUnpool": 1, "ReverseSequence": 1, "TensorScatter": 2, "GRU": 4, "LSTM": 4, "RNN": 4}


@dataclass
class Run:
    """One pass through a model."""

    device: Device
    training: bool | None  # None leaves it to each node, and allows no random numbers
    retyped: Mapping[DType, DType] = field(default_factory=WIDENED.copy)  # the file's types, and those now in use
    turns: int = field(default=0, init=False)
    is_taken: Tensor | None = field(default=None, init=False)  # whether data chose the body that is being captured

    def graph(self, graph: Graph, given: Mapping[str, Flow], outer: Mapping[str, Flow] | None = None) -> list[Flow]:
        values: dict[str, Flow] = {**graph.constants, **given}
        scope: MutableMapping[str, Flow] = values if outer is None else ChainMap(values, outer)  # type: ignore[arg-type]
        for node in graph.nodes:
            with _blaming(node):
                results = self.node(node, [scope[name] if name else None for name in node.inputs], scope)
            values.update(zip(node.outputs, results, strict=False))
            for name in graph.last_uses[node]:
                values.pop(name, None)
        return [scope[name] for name in graph.outputs]

    def node(self, node: Node, inputs: list[Flow], scope: Mapping[str, Flow]) -> Sequence[Flow]:
        if node.gaps:  # only in ONNX's own definitions; a model's nodes were checked when it was loaded
            raise UnsupportedError(f"it needs {node.gaps[0]}")
        operator = table.find(node.kind, node.version)
        results = None if operator is None else self._converted(operator, node, inputs, scope)
        if results is None:
            results = self._expanded(node, inputs, scope)
        if len(results) < len(node.outputs):
            raise UnsupportedError(f"it has {len(node.outputs)} outputs, of which only {len(results)} can be computed")
        return results

    def tensor(self, x: Flow, device: Device | None = None) -> Tensor:
        if isinstance(x, np.ndarray):
            return to_device(x, device or self.device, self.retyped.get(x.dtype, x.dtype))
        if not isinstance(x, Tensor):
            raise DTypeError(f"it needs a tensor, but got {'nothing' if x is None else 'a sequence'}")
        return cast(x, self.retyped[x.dtype]) if x.dtype in WIDENED else x

    def _converted(
        self, operator: Operator, node: Node, inputs: list[Flow], scope: Mapping[str, Flow]
    ) -> Sequence[Flow] | None:
        offered = {"outputs": len(node.outputs), "version": node.version, "run": self}
        options = node.attributes | {name: value for name, value in offered.items() if name in operator.by_name}
        if node.bodies:
            options |= {name: Body(self, item, scope) for name, item in options.items() if isinstance(item, Graph)}
        is_known = all(x is None or (isinstance(x, np.ndarray) and x.size <= SMALL) for x in inputs)
        if not is_known or node.bodies or "run" in operator.by_name:
            results = self._call(operator, node, inputs, options, self.device)
            return results and [_folded(result) for result in results]
        with changed(recorder=None, paused=None, taping=False):
            results = self._call(operator, node, inputs, options, get_device("reference"))
            return results and [_known(result) for result in results]

    def _call(
        self, operator: Operator, node: Node, inputs: list[Flow], options: dict[str, Any], device: Device
    ) -> list[Flow] | None:
        arguments = [self._argument(x, operator.use(place), device) for place, x in enumerate(inputs)]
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

    def _in_range(self, indices: Flow) -> Flow:
        """Indices that raise no error in a body that data did not choose. One known number is checked in capture."""
        if self.is_taken is None or indices is None or (isinstance(indices, np.ndarray) and indices.ndim == 0):
            return indices
        return where(self.is_taken, self.tensor(indices), 0)

    def _argument(self, x: Flow, use: Use, device: Device) -> Any:
        if x is None or use in (Use.OPERAND, Use.ANYTHING):
            return x
        if use not in table.SETTINGS:
            return self.tensor(x, device)
        array = to_host(x if isinstance(x, np.ndarray) else self.tensor(x))
        if use is Use.ELEMENTS:
            return array
        if array.size > SMALL if use is Use.LIST else array.size != 1:
            raise ShapeError(f"an input of shape {array.shape} has the wrong size for a setting")
        return array.ravel().tolist() if use is Use.LIST else array.item()

    def _expanded(self, node: Node, inputs: list[Flow], scope: Mapping[str, Flow]) -> list[Flow]:
        body = expansion(node.kind, node.opset, node.call, tuple(map(self._type_of, inputs)))
        given = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        results = iter(self.graph(body, given, scope if node.bodies else None))
        return [next(results) if name else None for name in node.outputs]

    def _type_of(self, x: Flow) -> bytes:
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

    def take_turns(self, count: int) -> None:
        self.turns += count
        if self.turns > MAX_TURNS:
            raise DataError(f"the model's loops have not ended after {MAX_TURNS:,} turns")


def _folded(result: Flow) -> Flow:
    """Under export, what is computed from fixed lengths alone goes back to the host."""
    array = shape_arithmetic(result)
    return result if array is None or array.dtype == object or isinstance(result, Narrow) else array


def _known(result: Flow) -> Flow:
    """What the reference device computed, as an array. A view stays one, however large it looks."""
    if isinstance(result, Tensor):
        return np.asarray(result._value.data).astype(element_type(result), copy=False)  # type: ignore[attr-defined]
    return [_known(item) for item in result] if isinstance(result, list) else result


@contextmanager
def _blaming(node: Node) -> Iterator[None]:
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
