"""An ONNX graph in the making, to which each of SINGA's operators adds a node or a few."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import defs, helper, numpy_helper

from lionet._engine.core.dtypes import DType, DTypeLike, is_float
from lionet._engine.core.value import Shape

OPSET, IR_VERSION = 11, 6


class Value(NamedTuple):
    name: str
    dtype: DType
    shape: Shape = ()  # known only for what an operator takes or gives

    def described(self, lengths: Sequence[int | None] | None = None) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, self.shape if lengths is None else lengths)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.stored: list[Value] = []
        self.owner = ""  # the operator being written, after which its nodes are named
        self.results: Sequence[Value] = ()  # what that operator gave
        self._taken: set[str] = set()

    def fresh(self, wanted: str) -> str:
        name, number = wanted, 1
        while not name or name in self._taken:
            name, number = f"{wanted}_{number}", number + 1
        self._taken.add(name)
        return name

    def store(self, name: str, elements: Any, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(elements, dtype)
        self.stored.append(value := Value(self.fresh(name), array.dtype, array.shape))
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def constant(self, role: str, elements: Any, dtype: DTypeLike = np.int64) -> Value:
        return self.store(f"{self.owner}:{role}", elements, dtype)

    def several(self, count: int, kind: str, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """Add a node. Its outputs have the type of its first input, and None stands for an input that is left out."""
        assert inputs[0] is not None
        name = self.fresh(self.owner)
        outputs = [self.fresh(f"{name}:{index}") for index in range(count)]
        self.nodes.append(helper.make_node(kind, [x.name if x else "" for x in inputs], outputs, name, **attributes))
        return [Value(output, inputs[0].dtype) for output in outputs]

    def node(self, kind: str, *inputs: Value | None, gives: DTypeLike | None = None, **attributes: Any) -> Value:
        (y,) = self.several(1, kind, *inputs, **attributes)
        return y if gives is None else Value(y.name, np.dtype(gives))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        if x.dtype == dtype:
            return x
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.node("Cast", x, gives=dtype, to=to)._replace(shape=x.shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self.node("Reshape", x, self.constant("shape", shape))

    def operands(self, kind: str, *inputs: Value) -> list[Value]:
        """The inputs in the operator's type, or in float32 where ONNX's operator takes no integers."""
        dtype = self.results[0].dtype
        if not is_float(dtype) and "tensor(int32)" not in defs.get_schema(kind, OPSET).inputs[0].types:
            dtype = np.dtype(np.float32)
        return [self.cast(x, dtype) for x in inputs]

    def arithmetic(self, kind: str, *inputs: Value, **attributes: Any) -> Value:
        return self.node(kind, *self.operands(kind, *inputs), **attributes)
