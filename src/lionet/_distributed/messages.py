"""What ranks send one another: plain data and arrays, as JSON followed by the arrays' bytes. Decoding runs no code.

Plain data is None, numbers, strings and bytes, and lists, tuples, sets and dicts of those. A named tuple arrives as a
tuple, and any mapping but a `Counter` as a dict.
"""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lionet._engine.core import Array, DType, dtypes
from lionet._host.errors import DistributedError, DTypeError

_PREFIX = 8  # bytes, which hold the length of the JSON
_ALIGNMENT = 16
_ARRAY_KINDS = "biufcSU"  # an array of objects would be one of addresses
_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "counter": lambda pairs: Counter(dict(pairs)),
}


def encode(item: object) -> Array:
    """The bytes of a message. They share no memory with `item`."""
    arrays: list[tuple[int, Array]] = []  # by their offsets after the JSON
    size = 0

    def stored(array: Array) -> list[Any]:
        nonlocal size
        description = [_name_of(array.dtype), array.shape, size]
        arrays.append((size, array))
        size += _aligned(array.nbytes)
        return description

    text = json.dumps(_to_json(item, stored), separators=(",", ":")).encode()
    head = len(text).to_bytes(_PREFIX, "little") + text
    start = _aligned(len(head))
    message = np.zeros(start + size, np.uint8)
    message.data[: len(head)] = head
    for offset, array in arrays:
        np.ndarray(array.shape, array.dtype, message, start + offset)[...] = array
    return message


def decode(message: Array) -> Any:
    """The item that `encode` was given. Its arrays are views of `message`."""
    try:
        end = _PREFIX + int.from_bytes(message.data[:_PREFIX], "little")
        return _from_json(json.loads(bytes(message.data[_PREFIX:end])), message[_aligned(end) :])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise DistributedError(f"a message from another rank is damaged: {error!s:.200}") from None


def _to_json(item: object, stored: Callable[[Array], list[Any]]) -> Any:
    """Whatever is not a scalar of JSON's becomes a list that begins with its kind."""
    if isinstance(item, np.ndarray | np.generic):
        return ["array" if isinstance(item, np.ndarray) else "scalar", *stored(np.asarray(item))]
    if item is None or isinstance(item, int | float | str):
        return item
    if isinstance(item, bytes):
        return ["bytes", *stored(np.frombuffer(item, np.uint8))]
    if isinstance(item, np.dtype):
        return ["dtype", _name_of(item)]
    if isinstance(item, Mapping):
        return ["counter" if isinstance(item, Counter) else "dict", *(_to_json(pair, stored) for pair in item.items())]
    for kind in (tuple, list, set):
        if isinstance(item, kind):
            return [kind.__name__, *(_to_json(part, stored) for part in item)]
    raise DTypeError(f"ranks exchange only numbers, strings, arrays and containers of them, not {type(item).__name__}")


def _from_json(found: Any, payload: Array) -> Any:
    if not isinstance(found, list):
        return found
    kind, *parts = found
    if kind in _CONTAINERS:
        return _CONTAINERS[kind]([_from_json(part, payload) for part in parts])
    if kind == "dtype":
        return _dtype_named(*parts)
    name, shape, offset = parts
    dtype = _dtype_named(name)
    content = payload[offset : offset + math.prod(map(int, shape)) * dtype.itemsize]
    if dtype.kind == "U" and content.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("its strings are not Unicode")
    array = content.view(dtype).reshape(shape)
    return array.tobytes() if kind == "bytes" else array[()] if kind == "scalar" else array


def _name_of(dtype: DType) -> str:
    if dtype.kind in _ARRAY_KINDS:
        return dtype.str
    if dtype != dtypes.bfloat16:
        raise DTypeError(f"ranks exchange only arrays of numbers or strings, not of {dtype}")
    return "bfloat16"


def _dtype_named(name: str) -> DType:
    if name == "bfloat16":
        return dtypes.bfloat16
    if not re.fullmatch(f"[<>|][{_ARRAY_KINDS}][0-9]+", name):
        raise ValueError(f"{name!r:.40} is not a type of numbers or strings")
    return np.dtype(name)


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT
