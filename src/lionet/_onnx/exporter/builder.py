"""Building an ONNX graph: its nodes, initialisers and unique names."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from lionet._engine.core import Array, DType, Shape, dtypes
from lionet._engine.core.symbolic import bounds, is_symbolic
from lionet._onnx.exporter.guards import SpecializationRequired
from lionet._onnx.exporter.ir import ExportValue, Operand, ShapedName
from lionet._onnx.exporter.shape_expressions import ShapeExpressions

_SHARED_SIZE = 16  # constants up to this many elements are written once


def stored_type(dtype: DType) -> DType:
    """Runtimes have few kernels for bfloat16, and NumPy could not feed it."""
    return dtypes.float32 if dtype == dtypes.bfloat16 else dtype


def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(stored_type(dtype)))


class UniqueNames:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = dict.fromkeys(reserved, 0)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 0
        return name


class GraphBuilder(UniqueNames):
    def __init__(self, reserved: Iterable[str]) -> None:
        super().__init__(reserved)
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, Array | ExportValue] = {}  # a layer's state is read only when the model is written
        self.scope = ""
        self.batch: int | None = None  # as a step that knows has seen it
        self._forms: dict[ExportValue, dict[Shape, str]] = {}
        self._shared: dict[object, str] = {}
        self._lengths = ShapeExpressions(self)

    # Nodes

    def add(self, operator: str, *inputs: Operand | str, **attributes: Any) -> str:
        return self.add_with(1, operator, *inputs, **attributes)[0]

    def add_with(self, outputs: int, operator: str, *inputs: Operand | str, **attributes: Any) -> list[str]:
        given = [self.name(each) if isinstance(each, Operand) else each for each in inputs]
        while given and not given[-1]:
            given.pop()
        names = [self.fresh(f"{self.scope}/{operator}".lstrip("/")) for _ in range(outputs)]
        for value in attributes.values():
            if is_symbolic(*(numbers := value if isinstance(value, tuple | list) else [value])):
                raise SpecializationRequired("its settings change with that size", numbers)
        self.nodes.append(helper.make_node(operator, given, names, name=names[0], **attributes))
        return names

    def cast(self, x: Operand | str, dtype: DType) -> str:
        if isinstance(x, Operand) and stored_type(x.dtype) == stored_type(dtype):
            return self.name(x)
        return self.add("Cast", x, to=type_code(dtype))

    def constant(self, data: Any, dtype: DType = dtypes.int64) -> str:
        array = np.asarray(data, stored_type(dtype))
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= _SHARED_SIZE else object()
        if key not in self._shared:
            self._shared[key] = self.fresh("constant")
            self.initializers[self._shared[key]] = array
        return self._shared[key]

    # Sources and their shapes

    def bind(self, source: ExportValue, *forms: ShapedName) -> None:
        self._forms.setdefault(source, {}).update({form.shape: form.name for form in forms})
        for form in forms:
            self._lengths.note(form)

    def forms(self, source: ExportValue) -> list[ShapedName]:
        if source not in self._forms:
            self.bind(source, self._stored(source))
        return [ShapedName(name, shape) for shape, name in self._forms[source].items()]

    def name(self, operand: Operand, shape: Sequence[int] | None = None) -> str:
        """The value that holds an operand, in its own shape unless another is given."""
        source, shape = operand.source, operand.shape if shape is None else tuple(shape)
        if shape not in self._forms.get(source, ()):
            if source.value and not source.name and not is_symbolic(*shape):
                name = self.constant(source.array().reshape(shape), source.dtype)
            else:
                forms = self.forms(source)
                name = self._forms[source].get(shape) or self.reshaped(forms[0], shape)
            self.bind(source, ShapedName(name, shape))
        return self._forms[source][shape]

    def reshaped(self, form: ShapedName, shape: Shape) -> str:
        name, old = form
        if old == shape:
            return name
        if len(old) > 2 and shape == (old[0], math.prod(old[1:])):
            return self.add("Flatten", name, axis=1)
        for operator, longer, shorter in (("Squeeze", old, shape), ("Unsqueeze", shape, old)):
            if axes := _unit_axes(longer, shorter):
                return self.add(operator, name, self.constant(axes))
        if all(bounds(length)[0] > 0 for length in shape):
            # Reshape's 0 keeps the length that an axis had, and its -1 takes what is left.
            kept = [0 if is_symbolic(new) and old[i : i + 1] == (new,) else new for i, new in enumerate(shape)]
            if sum(map(is_symbolic, kept)) <= 1:
                return self.add("Reshape", name, self.constant([-1 if is_symbolic(n) else n for n in kept]))
        return self.add("Reshape", name, self.vector(shape), allowzero=1)

    def vector(self, numbers: Sequence[int]) -> str:
        """An int64 vector. The model works out those of its elements that are symbolic."""
        if not is_symbolic(*numbers):
            return self.constant(numbers)
        parts = [self._lengths.name(number) for number in numbers]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def number(self, number: float, dtype: DType = dtypes.int64) -> str:
        """A value with no axes."""
        if not is_symbolic(number):
            return self.constant(number, dtype)
        return self.add("Squeeze", self._lengths.name(number, dtype))

    def positions(self, count: int) -> str:
        return self.add("Range", self.constant(0), self.number(count), self.constant(1))

    def _stored(self, source: ExportValue) -> ShapedName:
        if not source.name:
            return ShapedName(self.constant(source.array(), source.dtype), source.shape)
        name = self.fresh(source.name)
        self.initializers[name] = source
        return ShapedName(name, source.shape)


def _unit_axes(longer: Shape, shorter: Shape) -> list[int]:
    """The axes of length 1 without which `longer` is `shorter`, if there are such."""
    spare, place = [], 0
    for axis, length in enumerate(longer):
        if shorter[place : place + 1] == (length,):
            place += 1
        elif length == 1:
            spare.append(axis)
        else:
            return []
    return spare if place == len(shorter) else []
