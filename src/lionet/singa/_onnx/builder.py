"""Builds an opset 11 graph, with SINGA's names for its nodes and values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import defs, helper, numpy_helper

from lionet._engine.core import Shape
from lionet._engine.core.dtypes import DType, DTypeLike, is_float
from lionet._onnx.exporter.builder import UniqueNames, type_code

OPSET, IR_VERSION = 11, 6


class OnnxValue(NamedTuple):
    name: str
    dtype: DType
    shape: Shape = ()  # known only for what an operator takes or gives

    def value_info(self, lengths: Sequence[int | None] | None = None) -> Any:
        shape = self.shape if lengths is None else lengths
        return helper.make_tensor_value_info(self.name, type_code(self.dtype), shape)


class SonnxBuilder(UniqueNames):
    def __init__(self) -> None:
        super().__init__([""])  # which ONNX reads as an omitted input
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.stored: list[OnnxValue] = []
        self.owner = ""  # the operator being written, after which its nodes are named
        self.results: Sequence[OnnxValue] = ()  # what that operator gave

    def store(self, name: str, elements: Any, dtype: DTypeLike | None = None) -> OnnxValue:
        array = np.asarray(elements, dtype)
        self.stored.append(value := OnnxValue(self.fresh(name), array.dtype, array.shape))
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def constant(self, role: str, elements: Any, dtype: DTypeLike = np.int64) -> OnnxValue:
        return self.store(f"{self.owner}:{role}", elements, dtype)

    def multi_output_node(self, count: int, kind: str, *inputs: OnnxValue | None, **attributes: Any) -> list[OnnxValue]:
        """Add a node. Its outputs have the type of its first input, and None stands for an input that is left out."""
        assert inputs[0] is not None
        name = self.fresh(self.owner)
        outputs = [self.fresh(f"{name}:{index}") for index in range(count)]
        self.nodes.append(helper.make_node(kind, [x.name if x else "" for x in inputs], outputs, name, **attributes))
        return [OnnxValue(output, inputs[0].dtype) for output in outputs]

    def node(
        self, kind: str, *inputs: OnnxValue | None, dtype: DTypeLike | None = None, **attributes: Any
    ) -> OnnxValue:
        (y,) = self.multi_output_node(1, kind, *inputs, **attributes)
        return y if dtype is None else OnnxValue(y.name, np.dtype(dtype))

    def cast(self, x: OnnxValue, dtype: DTypeLike) -> OnnxValue:
        if x.dtype == dtype:
            return x
        return self.node("Cast", x, dtype=dtype, to=type_code(np.dtype(dtype)))._replace(shape=x.shape)

    def reshape(self, x: OnnxValue, shape: Sequence[int]) -> OnnxValue:
        return self.node("Reshape", x, self.constant("shape", shape))

    def operands(self, kind: str, *inputs: OnnxValue) -> list[OnnxValue]:
        """The inputs in the operator's type, or in float32 where ONNX's operator takes no integers."""
        dtype = self.results[0].dtype
        if not is_float(dtype) and "tensor(int32)" not in defs.get_schema(kind, OPSET).inputs[0].types:
            dtype = np.dtype(np.float32)
        return [self.cast(x, dtype) for x in inputs]

    def arithmetic(self, kind: str, *inputs: OnnxValue, **attributes: Any) -> OnnxValue:
        return self.node(kind, *self.operands(kind, *inputs), **attributes)
