"""The recording that export makes, and what an imported model may ask of it."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lionet._engine.core import Array, Device, DType, Spec, Symbol, Tensor, dtypes
from lionet._engine.core.constants import SymbolicScalar
from lionet._engine.core.context import context
from lionet._engine.core.op import Op
from lionet._engine.core.recording import Recording
from lionet._engine.core.symbolic import SymInt, extreme, if_negative, in_float32, is_symbolic
from lionet._engine.ops import arithmetic, logic
from lionet._engine.ops.elementwise import Cast, Where
from lionet._engine.ops.lookup import CheckRange, IndexPut, SetRows, Take
from lionet._engine.ops.reductions import Product
from lionet._engine.ops.views import Concat, View

_MAX_ELEMENTS = 64  # of a tensor that is taken for shape arithmetic
# Ops whose references compute with symbolic numbers as they are
_GENERIC = (
    *(View, Concat, Take, SetRows, IndexPut, Product),
    *(arithmetic.Negative, arithmetic.Abs, arithmetic.Add, arithmetic.Subtract),
    *(arithmetic.Multiply, arithmetic.Divide, arithmetic.FloorDivide, arithmetic.Remainder),
)
# Others, which must make no guards. Truth values are 0 and 1.
_BY_ELEMENT: dict[type[Op], Callable[..., Any]] = {
    arithmetic.Minimum: functools.partial(extreme, "min"),
    arithmetic.Maximum: functools.partial(extreme, "max"),
    arithmetic.Floor: math.floor,
    arithmetic.Ceil: math.ceil,
    logic.Less: lambda a, b: if_negative(a - b, 1, 0),
    logic.LessEqual: lambda a, b: if_negative(b - a, 0, 1),
    logic.Equal: lambda a, b: if_negative(a - b, 0, if_negative(b - a, 0, 1)),
    logic.NotEqual: lambda a, b: if_negative(a - b, 1, if_negative(b - a, 1, 0)),
    Where: lambda condition, a, b: if_negative(-condition, a, b),
    Cast: lambda number: number,
    CheckRange: lambda number: number,
}
_ON_BOOLEANS: dict[type[Op], Callable[..., Any]] = {
    **_BY_ELEMENT,
    logic.And: operator.mul,
    logic.Or: functools.partial(extreme, "max"),
    logic.Invert: lambda a: 1 - a,
    Cast: lambda number: if_negative(-abs(number), 1, 0),
}
_AS_TYPE: dict[DType, Callable[[Any], Any]] = {
    **dict.fromkeys((dtypes.bool_, dtypes.int32, dtypes.int64), math.trunc),
    dtypes.float32: in_float32,
    dtypes.float64: lambda number: number * 1.0,
}


class SymbolicRecording(Recording):
    """A recording whose lengths may be symbolic."""

    def __init__(self) -> None:
        super().__init__()
        self._from_lengths: set[Symbol] = set()  # small, and computed from nothing but lengths and constants
        self._elements: dict[Symbol, Array | None] = {}

    def record(self, op: Op, inputs: Sequence[Symbol], results: Sequence[Spec], device: Device) -> Sequence[Symbol]:
        outputs = super().record(op, inputs, results, device)
        lengths: list[Any] = [length for spec in results for length in spec.shape if isinstance(length, SymInt)]
        for length in lengths:
            length.bounds = max(length.bounds[0], 0), length.bounds[1]
        if lengths or isinstance(op, SymbolicScalar):
            self.varying.update(outputs)
        is_known = all(x in self._from_lengths or self.is_constant(x) for x in inputs)
        if is_known and not lengths and not self.is_constant(outputs[0]) and outputs[0].size <= _MAX_ELEMENTS:
            self._from_lengths.add(outputs[0])
        return outputs

    def elements(self, symbol: Symbol) -> Array | None:
        """Those of a result of shape arithmetic: objects, if any of them is symbolic."""
        if symbol in self._from_lengths and symbol not in self._elements:
            self._elements[symbol] = self._computed(symbol)
        return self._elements.get(symbol)

    def _computed(self, symbol: Symbol) -> Array | None:
        assert symbol.node is not None
        op, arrays = symbol.node.op, []
        for x in symbol.node.inputs:
            if (array := x.device.download(self.evaluate(x)) if self.is_constant(x) else self.elements(x)) is None:
                return None
            arrays.append(array)
        if isinstance(op, Take | SetRows | IndexPut) and arrays[1].dtype == object:
            return None
        if isinstance(op, SymbolicScalar):
            result: Any = op.number
        elif isinstance(op, _GENERIC) or all(array.dtype != object for array in arrays):
            result = op.reference(*arrays)
        elif function := (_ON_BOOLEANS if symbol.dtype == dtypes.bool_ else _BY_ELEMENT).get(type(op)):
            result = np.frompyfunc(function, len(arrays), 1)(*arrays)
        else:
            return None
        result = np.asarray(result)
        if not is_symbolic(*result.flat):
            return np.asarray(result, symbol.dtype)
        as_type = _AS_TYPE.get(symbol.dtype)
        return as_type and np.asarray(np.frompyfunc(as_type, 1, 1)(result), object)


def shape_arithmetic(x: object) -> Array | None:
    """The elements of `x`, if it is a small tensor that an export has seen computed from lengths."""
    recorder = context.recorder
    if isinstance(recorder, SymbolicRecording) and isinstance(x, Tensor):
        return recorder.elements(recorder.read(x))
    return None
