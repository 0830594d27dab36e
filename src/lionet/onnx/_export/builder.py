"""An ONNX graph in the making."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import Array, DType
from lionet.onnx._export import lengths
from lionet.onnx._export.constants import varying_constant
from lionet.onnx._export.overlay import (
    Form,
    Length,
    Lengths,
    Operand,
    SizeBound,
    Source,
    Varying,
    fixed,
    is_fixed,
    product,
)

_SHARED_SIZE = 16  # constants up to this many elements are written once


def stored_type(dtype: DType) -> DType:
    """Runtimes have few kernels for bfloat16, and NumPy could not feed it."""
    return dtypes.float32 if dtype == dtypes.bfloat16 else dtype


def type_code(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(stored_type(dtype)))


class Builder:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, Array | Source] = {}  # a layer's state is read only when the model is written
        self.scope = ""
        self.batch: Length | None = None  # as a step that knows has seen it
        self.tabled: set[Length] = set()  # lengths that can be no greater than in the recordings
        self._taken = dict.fromkeys(reserved, 0)
        self._forms: dict[Source, dict[Lengths, str]] = {}
        self._shared: dict[object, str] = {}
        self._places: dict[Varying, tuple[str, int]] = {}  # a value and an axis that have each length
        self._lengths: dict[Varying, str] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._taken[stem] += 1
            name = f"{stem}_{self._taken[stem]}"
        self._taken[name] = 0
        return name

    # Nodes

    def add(self, operator: str, *inputs: Operand | str, **attributes: Any) -> str:
        return self.add_with(1, operator, *inputs, **attributes)[0]

    def add_with(self, outputs: int, operator: str, *inputs: Operand | str, **attributes: Any) -> list[str]:
        given = [self.name(each) if isinstance(each, Operand) else each for each in inputs]
        while given and not given[-1]:
            given.pop()
        names = [self.fresh(f"{self.scope}/{operator}".lstrip("/")) for _ in range(outputs)]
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

    def bind(self, source: Source, *forms: Form) -> None:
        self._forms.setdefault(source, {}).update({form.shape: form.name for form in forms})
        for name, shape in forms:
            for axis, length in enumerate(shape):
                if isinstance(length, Varying):
                    self._places.setdefault(length, (name, axis))

    def forms(self, source: Source) -> list[Form]:
        if source not in self._forms:
            self.bind(source, self._stored(source))
        return [Form(name, shape) for shape, name in self._forms[source].items()]

    def name(self, operand: Operand, shape: Sequence[Length] | None = None) -> str:
        """The value that holds an operand, in its own shape unless another is given."""
        source, shape = operand.source, operand.shape if shape is None else tuple(shape)
        if shape not in self._forms.get(source, ()):
            if source.values and not source.name and len(arrays := source.arrays()) == 1 and is_fixed(shape):
                name = self.constant(arrays[0].reshape(fixed(shape)), source.dtype)
            else:
                forms = self.forms(source)
                name = self._forms[source].get(shape) or self.reshaped(forms[0], shape)
            self.bind(source, Form(name, shape))
        return self._forms[source][shape]

    def reshaped(self, form: Form, shape: Lengths) -> str:
        name, old = form
        if old == shape:
            return name
        if len(old) > 2 and shape == (old[0], product(old[1:])):
            return self.add("Flatten", name, axis=1)
        for operator, longer, shorter in (("Squeeze", old, shape), ("Unsqueeze", shape, old)):
            if axes := _spare_ones(longer, shorter):
                return self.add(operator, name, self.constant(axes))
        if not any(0 in each.numbers if isinstance(each, Varying) else each == 0 for each in shape):
            # Reshape's 0 keeps the length that an axis had, and its -1 takes what is left.
            kept = [0 if isinstance(new, Varying) and old[i : i + 1] == (new,) else new for i, new in enumerate(shape)]
            if sum(isinstance(each, Varying) for each in kept) <= 1:
                return self.add("Reshape", name, self.constant([-1 if isinstance(n, Varying) else n for n in kept]))
        return self.add("Reshape", name, self.vector(shape), allowzero=1)

    def vector(self, numbers: Sequence[Length]) -> str:
        """An int64 vector. The model works out those of its elements that vary."""
        if is_fixed(numbers):
            return self.constant(numbers)
        parts = [self._length(each) if isinstance(each, Varying) else self.constant([each]) for each in numbers]
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=0)

    def number(self, length: Length) -> str:
        """An int64 with no axes."""
        return self.constant(length) if isinstance(length, int) else self.add("Squeeze", self._length(length))

    @property
    def known_lengths(self) -> list[Varying]:
        return list(self._places)

    def positions(self, count: Length) -> str:
        return self.add("Range", self.constant(0), self.number(count), self.constant(1))

    def _length(self, length: Varying) -> str:
        if length in self._lengths:
            return self._lengths[length]
        if length in self._places:
            value, axis = self._places[length]
            name = self.add("Shape", value, start=axis, end=axis + 1)
        elif formula := lengths.linear(length, self.known_lengths):
            name = self.product(formula.factors)
            terms = (("Mul", formula.times, 1), ("Add", formula.plus, 0), ("Div", formula.over, 1))
            for operator, number, neutral in terms:
                name = name if number == neutral else self.add(operator, name, self.constant([number]))
        else:
            raise SizeBound("it uses a number that is no simple function of that size")
        self._lengths[length] = name
        return name

    def product(self, factors: Sequence[Varying]) -> str:
        return functools.reduce(functools.partial(self.add, "Mul"), map(self._length, factors))

    def _stored(self, source: Source) -> Form:
        if source.name:
            name = self.fresh(source.name)
            self.initializers[name] = source
            return Form(name, source.shape)
        first, *others = source.arrays()
        if others:
            return varying_constant(self, [first, *others], source.shape)
        return Form(self.constant(first.reshape(fixed(source.shape)), source.dtype), source.shape)


def _spare_ones(longer: Lengths, shorter: Lengths) -> list[int]:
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
