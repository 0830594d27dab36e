"""A layer's arguments: finding the parameters among them, and turning NumPy arrays into tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lionet._array.operands import as_tensor
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.state import Trainable
from lionet._engine.ops.elementwise import widened
from lionet._layers.members import LayerBase, device_of, members


def are_plain_tensors(items: tuple[Any, ...]) -> bool:
    for item in items:  # noqa: SIM110, since `all` is slower and every call of a layer comes here
        if type(item) is not Tensor:
            return False
    return True


def trainables_among(items: Any) -> list[LayerBase | Trainable]:
    found: list[LayerBase | Trainable] = []
    for item in items.values() if isinstance(items, dict) else items:
        if isinstance(item, (LayerBase, Trainable)):
            found.append(item)
        elif isinstance(item, (list, tuple, dict)):
            found += trainables_among(item)
    return found


def _holds_array(items: Any) -> bool:
    for item in items.values() if type(items) is dict else items:
        if type(item) is not Tensor and (
            isinstance(item, np.ndarray) or (type(item) in (list, tuple, dict) and _holds_array(item))
        ):
            return True
    return False


def with_tensors(arguments: Any, layer: LayerBase) -> Any:
    """The arrays go to the layer's device. They stay float64 only if the layer has float64 tensors."""

    def convert(array: Any) -> Tensor:
        keeps_float64 = array.dtype.type is np.float64 and holds_float64(layer)
        return as_tensor(array, device_of(layer), dtypes.float64 if keeps_float64 else None)

    return _mapped(convert, arguments)


def at_least_float32(item: Any) -> Any:
    """With each half-precision tensor widened, also in lists, tuples and dicts."""
    if type(item) is dict:
        return {key: at_least_float32(part) for key, part in item.items()}
    if type(item) in (list, tuple):
        return type(item)(map(at_least_float32, item))
    return widened(item) if type(item) is Tensor else item


def holds_float64(layer: LayerBase) -> bool:
    """Whether any of its parameters or states are float64, or have been told to be."""
    typed = (item._pending if isinstance(item, LayerBase) else item for _, item in members(layer))
    return dtypes.float64 in {getattr(item, "dtype", None) for item in typed}


def _mapped(convert: Callable[[Any], Tensor], item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return convert(item)
    if type(item) not in (list, tuple, dict) or not _holds_array(item):
        return item
    if isinstance(item, dict):
        return {key: _mapped(convert, part) for key, part in item.items()}
    return type(item)(_mapped(convert, part) for part in item)
