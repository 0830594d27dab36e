"""Turning the NumPy arrays among a layer's arguments into tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lionet._array.operands import as_tensor
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor
from lionet.nn._members import Holder, device_of, members


def holds_array(items: Any) -> bool:
    for item in items.values() if type(items) is dict else items:
        if type(item) is not Tensor and (
            isinstance(item, np.ndarray) or (type(item) in (list, tuple, dict) and holds_array(item))
        ):
            return True
    return False


def with_tensors(arguments: Any, layer: Holder) -> Any:
    """The arrays go to the layer's device. Those of float64 keep their digits if it has any use for them."""
    device = device_of(layer)

    def convert(array: Any) -> Tensor:
        keeps_digits = array.dtype.type is np.float64 and holds_float64(layer)
        return as_tensor(array, device, dtypes.float64 if keeps_digits else None)

    return _mapped(convert, arguments)


def holds_float64(layer: Holder) -> bool:
    """Whether any of its parameters or states are float64, or have been told to be."""
    typed = (item._pending if isinstance(item, Holder) else item for _, item in members(layer))
    return dtypes.float64 in {getattr(item, "dtype", None) for item in typed}


def _mapped(convert: Callable[[Any], Tensor], item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return convert(item)
    if type(item) not in (list, tuple, dict) or not holds_array(item):
        return item
    if isinstance(item, dict):
        return {key: _mapped(convert, part) for key, part in item.items()}
    return type(item)(_mapped(convert, part) for part in item)
