"""FeedForwardNet's pickles, read without running anything that they name.

NumPy's own constructors are not safe to call either: they trust the sizes and types that they are given, and an
array of objects is an array of addresses. So each has a stand-in here, which checks first.
"""

import io
import math
import pickle
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.files import naming_failures
from lionet.singa._files import whole

START = re.compile(rb"\(dp|\}q|ccollections\n|\x80[\2-\5](\x95.{8})?[}c\x8c]", re.DOTALL)  # of a dict, in any protocol

_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]")
_MAX_NESTED_TUPLES = 64  # hashing a key that nests without end would overflow the stack


class _Type:
    """What a pickle gets in the place of a dtype."""

    def __init__(self, name: object, *_: object) -> None:
        if not (isinstance(name, str) and _NUMBER_TYPE.fullmatch(name)):
            raise ValueError("it holds an array of something other than numbers")
        self.dtype = np.dtype(name)


class _Unpickler(pickle._Unpickler):  # Python's own version, whose steps can be replaced
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content), encoding="latin-1")  # in which Python 2's strings keep their bytes
        self._bytes_left = 2 * len(content)  # so that one string cannot be made into any number of arrays
        steps: dict[bytes, Callable[[Any], None]] = {
            pickle.BUILD: _Unpickler._build,
            pickle.BYTEARRAY8: _Unpickler._bytearray,
        }
        for code in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
            steps[code] = _then_check_nesting(self.dispatch[code[0]])
        vars(self)["dispatch"] = self.dispatch | {code[0]: step for code, step in steps.items()}

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy", "ndarray"):
                return None  # only ever an argument of _reconstruct
            case ("numpy", "dtype"):
                return lambda *arguments: _Type(*arguments)
            case ("numpy.core.multiarray", "_reconstruct"):
                return lambda *_: np.empty(0)
            case ("numpy.core.multiarray", "scalar"):
                return lambda kind, data: self._array(data, kind, (), "C").item()
            case ("numpy.core.numeric", "_frombuffer"):
                return self._array
            case ("_codecs", "encode"):
                return lambda text, _: self._bytes(text)
            case ("__builtin__" | "builtins", "bytes"):
                return lambda: b""
            case ("collections", "OrderedDict"):
                return lambda pairs=(): dict(pairs)
        raise ValueError(f"it needs {module}.{name}, and only arrays and plain data are admitted")

    def _bytes(self, data: Any) -> bytes:
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise ValueError("its arrays are larger than the file")
        return data.encode("latin-1") if isinstance(data, str) else bytes(data)

    def _array(self, data: Any, kind: _Type, shape: Any, order: Any, axes: Any = None) -> Array:
        content = self._bytes(data)
        is_shape = len(shape) <= 32 and all(isinstance(length, int) and length >= 0 for length in shape)
        if not is_shape or math.prod(shape) * kind.dtype.itemsize != len(content):
            raise ValueError("an array's shape does not fit its bytes")
        values = np.frombuffer(content, kind.dtype).astype(kind.dtype.newbyteorder("="))
        return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _Type):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and target.base is None:
            *_, shape, kind, is_fortran, data = state
            array = self._array(data, kind, shape, "F" if is_fortran else "C")
            target.__setstate__((1, array.shape, array.dtype, False, array.tobytes()))  # type: ignore[arg-type]
        else:
            raise ValueError("it sets the state of something that is not an array")

    def _bytearray(self) -> None:
        length = int.from_bytes(self.read(8), "little")
        self.stack.append(self.read(length))  # the usual step allocates the length before it reads


def _then_check_nesting(step: Callable[[Any], None]) -> Callable[[Any], None]:
    def count(item: object) -> int:
        return 1 + sum(map(count, item)) if isinstance(item, tuple) else 0

    def checked(unpickler: _Unpickler) -> None:
        step(unpickler)
        if count(unpickler.stack[-1]) > _MAX_NESTED_TUPLES:
            raise ValueError(f"it nests more than {_MAX_NESTED_TUPLES} tuples")

    return checked


def read(path: Path) -> dict[str, Any]:
    """A pickled dict of arrays and plain data, from Python 2 or 3."""
    with naming_failures("read", path):
        whole.check_size(path, path.stat().st_size)
        content = path.read_bytes()
    try:
        found = _Unpickler(content).load()
    except ValueError as error:
        raise DataError(f"{path} is not a pickle of weights: {error}") from None
    except Exception as error:  # a damaged pickle can raise any kind
        raise DataError(f"{path} is damaged, cut short or not a pickle ({type(error).__name__})") from None
    if not isinstance(found, dict) or not all(isinstance(name, str) for name in found):
        raise DataError(f"{path} is not a pickle of weights: it holds no dict of names")
    return found


def write(path: Path, items: Mapping[str, Array | int]) -> None:
    # SINGA needs an old NumPy, which knows this module only by its former name. Protocol 3 spells it out, once.
    content = pickle.dumps(dict(items), protocol=3).replace(b"cnumpy._core.", b"cnumpy.core.", 1)
    with whole.writing(path) as file:
        file.write(content)
