"""The ONNX nodes that compute symbolic numbers from the shapes of a model's values at run time."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from lionet._engine.core import DType, dtypes
from lionet._engine.core.symbolic import Atom, SymFloat, SymInt, bounds
from lionet._onnx.exporter.guards import SpecializationRequired
from lionet._onnx.exporter.ir import ShapedName

if TYPE_CHECKING:
    from lionet._onnx.exporter.builder import GraphBuilder

_SAME_NAME = ("add", "sub", "mul", "pow", "min", "max", "floor", "ceil", "round", "sqrt", "log", "exp")
_OPERATORS = {"truediv": "Div", **{kind: kind.title() for kind in _SAME_NAME}}


class ShapeExpressions:
    """Each number is a vector of one element: int64, or float64 as Python's floats are."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._b = builder
        self._places: dict[object, tuple[str, int]] = {}  # a value and an axis that have each length
        self._names: dict[object, str] = {}

    def note(self, form: ShapedName) -> None:
        for axis, length in enumerate(form.shape):
            if isinstance(length, SymInt):
                self._places.setdefault(length.key, (form.name, axis))

    def name(self, number: Any, dtype: DType = dtypes.int64) -> str:
        if not isinstance(number, SymInt | SymFloat):
            return self._b.constant([number], dtype)
        if number.key not in self._names:
            self._names[number.key] = self._computed(number)
        own = dtypes.int64 if isinstance(number, SymInt) else dtypes.float64
        return self._names[number.key] if dtype == own else self._b.cast(self._names[number.key], dtype)

    def _computed(self, number: SymInt | SymFloat) -> str:
        if number.key in self._places:
            value, axis = self._places[number.key]
            return self._b.add("Shape", value, start=axis, end=axis + 1)
        if isinstance(number, SymFloat) or number.terms == {number.atoms[:1]: 1}:
            return self._function(number.atoms[0], number)
        terms = []
        for atoms, times in number.terms.items():
            factors = [*(SymInt({(atom,): 1}) for atom in atoms), *([times] if times != 1 or not atoms else [])]
            terms.append(functools.reduce(functools.partial(self._b.add, "Mul"), map(self.name, factors)))
        return functools.reduce(functools.partial(self._b.add, "Add"), terms)

    def _function(self, atom: Atom, number: SymInt | SymFloat) -> str:
        b, kind, is_integer = self._b, atom.kind, isinstance(number, SymInt)
        is_rounding = kind in ("floor", "ceil", "round")
        dtype = dtypes.int64 if is_integer and not is_rounding else dtypes.float64
        if kind == "if_negative":
            test, *choices = atom.operands
            is_negative = b.add("Less", self.name(test, dtypes.float64), self.name(0, dtypes.float64))
            return b.add("Where", is_negative, *(self.name(choice, dtype) for choice in choices))
        xs = [self.name(operand, dtype) for operand in atom.operands]
        if kind in _OPERATORS:
            result = b.add(_OPERATORS[kind], *xs)
            return b.cast(result, dtypes.int64) if is_rounding else result
        if kind == "float32":
            return b.cast(b.cast(xs[0], dtypes.float32), dtype)
        if kind == "mod" and is_integer:
            return b.add("Mod", *xs)
        if kind == "floordiv" and is_integer:  # Div rounds towards zero
            is_plain = all(bounds(operand)[0] >= 0 for operand in atom.operands)
            return b.add("Div", xs[0] if is_plain else b.add("Sub", xs[0], b.add("Mod", *xs)), xs[1])
        raise SpecializationRequired("it uses a number that ONNX cannot compute from that size", [number])
