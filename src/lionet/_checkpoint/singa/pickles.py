"""FeedForwardNet's pickles, read without running anything that they name.

NumPy's own constructors are not safe to call either: they trust the sizes and types that they are given, and an
array of objects is an array of addresses. And a pickle can use one large value again and again, for two bytes a time.
So while it is read, arrays and dicts are only described, at a cost that does not depend on what they hold.
"""

import io
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from lionet._checkpoint.singa import limits
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import atomic_write, file_errors

START = re.compile(rb"\(dp|\}q|ccollections\n|\x80[\2-\5](\x95.{8})?[}c\x8c]", re.DOTALL)  # of a dict, in any protocol
MAX_INSTRUCTIONS = 1_000_000  # an array takes about 25

_Handler: TypeAlias = Callable[[Any], None]

_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]")
_SAFE_OPCODES = """
    PROTO FRAME STOP MARK POP POP_MARK DUP PUT BINPUT LONG_BINPUT MEMOIZE GET BINGET LONG_BINGET
    NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT
    STRING BINSTRING SHORT_BINSTRING UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8
    EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST LIST APPEND APPENDS SETITEM SETITEMS GLOBAL STACK_GLOBAL REDUCE
"""


class _DTypeStub:
    """Stands in for a dtype."""

    def __init__(self, name: object, align: object = False, copy: object = False) -> None:
        if not (isinstance(name, str) and _NUMBER_TYPE.fullmatch(name)):
            raise ValueError("it holds an array of something other than numbers")
        self.dtype = np.dtype(name)


@dataclass
class _ArrayStub:
    """Stands in for an array, with the arguments of NumPy's `_frombuffer`."""

    content: bytes | str  # Python 2's strings keep their bytes as Latin-1
    kind: _DTypeStub
    shape: Sequence[int]
    order: Literal["C", "F"]
    axes: Sequence[int] | None = None

    def to_array(self) -> Array:
        content = self.content.encode("latin-1") if isinstance(self.content, str) else self.content
        values = np.frombuffer(content, self.kind.dtype).astype(self.kind.dtype.newbyteorder("="))
        limits.check_shape(self.shape, len(values))
        if self.axes is None:
            return values.reshape(self.shape, order=self.order)
        return values.reshape(self.shape).transpose(self.axes)


@dataclass
class _DictStub:
    """Stands in for a dict. It hashes no key, since a crafted key can take arbitrarily long to hash."""

    pairs: list[Sequence[Any]] = field(default_factory=list)

    def __setitem__(self, key: object, value: object) -> None:
        self.pairs.append((key, value))


class _Memo(list[object]):
    """The values that a pickle refers back to. As a dict's keys, their numbers could be chosen to collide."""

    def __setitem__(self, number: Any, value: Any) -> None:
        if number > MAX_INSTRUCTIONS:
            raise ValueError("it numbers a value out of turn")
        self.extend([None] * (number + 1 - len(self)))
        super().__setitem__(number, value)


class _OpcodeTable:
    """The handlers of the allowed opcodes. It also counts the instructions."""

    def __init__(self, handlers: Mapping[bytes, _Handler]) -> None:
        self._handlers = {code[0]: handler for code, handler in handlers.items()}
        self._count = 0

    def __getitem__(self, code: int) -> _Handler:
        self._count += 1
        if self._count > MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} instructions")
        if code not in self._handlers:
            raise ValueError(f"it has the instruction {code:#04x}, and only arrays and plain data are admitted")
        return self._handlers[code]


class _Unpickler(pickle._Unpickler):  # Python's own version, whose handlers can be replaced
    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, content: bytes) -> None:
        super().__init__(io.BytesIO(content), encoding="latin-1")
        codes = [getattr(pickle, name) for name in _SAFE_OPCODES.split()]
        handlers: dict[bytes, _Handler] = {code: self.dispatch[code[0]] for code in codes}
        handlers[pickle.EMPTY_DICT] = _Unpickler._empty_dict
        handlers[pickle.DICT] = _Unpickler._dict
        handlers[pickle.BUILD] = _Unpickler._build
        handlers[pickle.BYTEARRAY8] = _Unpickler._bytearray
        vars(self).update(dispatch=_OpcodeTable(handlers), memo=_Memo())

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy", "ndarray"):
                return None  # only ever an argument of _reconstruct
            case ("numpy", "dtype"):
                return _DTypeStub
            case ("numpy.core.multiarray", "_reconstruct"):
                return lambda cls, shape, code: _ArrayStub(b"", _DTypeStub("f4"), (0,), "C")
            case ("numpy.core.multiarray", "scalar"):
                return lambda kind, content: None
            case ("numpy.core.numeric", "_frombuffer"):
                return _ArrayStub
            case ("_codecs", "encode"):
                return lambda text, encoding: text
            case ("__builtin__" | "builtins", "bytes"):
                return lambda: b""
            case ("collections", "OrderedDict"):
                return _DictStub
        raise ValueError(f"it needs {module:.80}.{name:.80}, and only arrays and plain data are admitted")

    def _empty_dict(self) -> None:
        self.stack.append(_DictStub())

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append(_DictStub(list(zip(items[::2], items[1::2], strict=True))))

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, _DTypeStub):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, _ArrayStub):
            target.shape, target.kind, is_fortran, target.content = state[-4:]
            target.order = "F" if is_fortran else "C"
        else:
            raise ValueError("it sets the state of something that is not an array")

    def _bytearray(self) -> None:
        length = int.from_bytes(self.read(8), "little")
        self.stack.append(self.read(length))  # the usual handler allocates the length before it reads


def read(path: Path) -> dict[str, Array | None]:
    """The arrays in a pickled dict, from Python 2 or 3. None stands for any other plain data."""
    size = limits.checked_size(path)
    with file_errors("read", path):
        content = path.read_bytes()
    try:
        named = _named(_Unpickler(content).load())
        arrays = {name: item for name, item in named.items() if isinstance(item, _ArrayStub)}
        limits.check_contents(path, sum(len(array.content) for array in arrays.values()), stored=size)
        return {name: arrays[name].to_array() if name in arrays else None for name in named}
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{path} is not a pickle of weights: {error!s:.200}") from None
    except Exception as error:  # a damaged pickle can raise any kind
        raise DataError(f"{path} is damaged, cut short or not a pickle ({type(error).__name__})") from None


def _named(found: object) -> dict[str, object]:
    if not isinstance(found, _DictStub) or not all(isinstance(name, str) for name, _ in found.pairs):
        raise ValueError("it holds no dict of names")
    named = {}
    for name, item in found.pairs:
        if name in named:
            raise ValueError(f"it holds {name!r} twice")
        named[name] = item
    return named


def write(path: Path, items: Mapping[str, Array | int]) -> None:
    # SINGA needs an old NumPy, which knows this module only by its former name. Protocol 3 spells it out, once.
    content = pickle.dumps(dict(items), protocol=3).replace(b"cnumpy._core.", b"cnumpy.core.", 1)
    with atomic_write(path) as file:
        file.write(content)
