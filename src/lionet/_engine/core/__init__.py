"""Values, tensors, dispatch and the tape. The names that nearly every package needs are imported from here."""

from lionet._engine.core.device import Device, DeviceLike, get_device
from lionet._engine.core.dispatch import apply
from lionet._engine.core.dtypes import Array, DType, DTypeLike
from lionet._engine.core.ir import Graph, Node, Symbol
from lionet._engine.core.layout import Order, Strides
from lionet._engine.core.tape import Grads
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.core.value import Shape, Spec, Value

__all__ = ["Array", "DType", "DTypeLike", "Device", "DeviceLike", "Grads", "Graph", "Node", "Order", "Shape", "Spec"]
__all__ += ["Strides", "Symbol", "Tensor", "TensorLike", "Value", "apply", "get_device"]
