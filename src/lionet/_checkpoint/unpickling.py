"""A restricted unpickler, which runs nothing that a pickle names.

NumPy's own constructors are not safe to call either: they trust the sizes and types that they are given, and an
array of objects is an array of addresses. And a pickle can use one large value again and again, for two bytes a time.
So while it is read, arrays and dicts are only described, at a cost that does not depend on what they hold.
"""

import mmap
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Literal, TypeAlias

import numpy as np

from lionet._checkpoint import limits
from lionet._engine.core import Array

MAX_INSTRUCTIONS = 1_000_000  # an array takes about 25
MAX_ARGUMENTS = 16

Handler: TypeAlias = Callable[[Any], None]

_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]")
_SAFE_OPCODES = """
    PROTO FRAME STOP MARK POP POP_MARK DUP PUT BINPUT LONG_BINPUT MEMOIZE GET BINGET LONG_BINGET
    NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT
    STRING BINSTRING SHORT_BINSTRING UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8
    EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST LIST APPEND APPENDS SETITEM SETITEMS GLOBAL STACK_GLOBAL
"""


class DTypeStub:
    """Stands in for a dtype."""

    def __init__(self, name: object, align: object = False, copy: object = False) -> None:
        if not (isinstance(name, str) and _NUMBER_TYPE.fullmatch(name)):
            raise ValueError("it holds an array of something other than numbers")
        self.dtype = np.dtype(name)


@dataclass
class ArrayStub:
    """Stands in for an array, with the arguments of NumPy's `_frombuffer`."""

    content: bytes | str  # Python 2's strings keep their bytes as Latin-1
    kind: DTypeStub
    shape: Sequence[int]
    order: Literal["C", "F"]
    axes: Sequence[int] | None = None

    @property
    def nbytes(self) -> int:
        return len(self.content)

    def to_array(self) -> Array:
        content = self.content.encode("latin-1") if isinstance(self.content, str) else self.content
        values = np.frombuffer(content, self.kind.dtype).astype(self.kind.dtype.newbyteorder("="))
        limits.check_shape(self.shape, len(values))
        if self.axes is None:
            return values.reshape(self.shape, order=self.order)
        return values.reshape(self.shape).transpose(self.axes)


@dataclass
class DictStub:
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

    def __init__(self, handlers: Mapping[bytes, Handler]) -> None:
        self._handlers = {code[0]: handler for code, handler in handlers.items()}
        self._count = 0

    def __getitem__(self, code: int) -> Handler:
        self._count += 1
        if self._count > MAX_INSTRUCTIONS:
            raise ValueError(f"it has more than {MAX_INSTRUCTIONS:,} instructions")
        if code not in self._handlers:
            raise ValueError(f"it has the instruction {code:#04x}, and only arrays and plain data are admitted")
        return self._handlers[code]


def called(function: Callable[..., object], arguments: object) -> object:
    if type(arguments) is not tuple or len(arguments) > MAX_ARGUMENTS:
        raise ValueError("it calls a function with arguments that none takes")
    return function(*arguments)


class Unpickler(pickle._Unpickler):  # Python's own version, whose handlers can be replaced
    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: IO[bytes] | mmap.mmap) -> None:
        """`file` is in memory or mapped, since a real one allocates whatever length a pickle asks it for."""
        super().__init__(file, encoding="latin-1")
        codes = [getattr(pickle, name) for name in _SAFE_OPCODES.split()]
        handlers: dict[bytes, Handler] = {code: self.dispatch[code[0]] for code in codes}
        vars(self).update(dispatch=_OpcodeTable(handlers | self.own_handlers()), memo=_Memo())

    def own_handlers(self) -> dict[bytes, Handler]:
        return {
            pickle.EMPTY_DICT: Unpickler._empty_dict,
            pickle.DICT: Unpickler._dict,
            pickle.REDUCE: Unpickler.reduce,
            pickle.BUILD: type(self).build,
            pickle.BYTEARRAY8: Unpickler._bytearray,
        }

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy", "ndarray"):
                return None  # only ever an argument of _reconstruct
            case ("numpy", "dtype"):
                return DTypeStub
            case ("numpy.core.multiarray", "_reconstruct"):
                return lambda cls, shape, code: ArrayStub(b"", DTypeStub("f4"), (0,), "C")
            case ("numpy.core.multiarray", "scalar"):
                return lambda kind, content: None
            case ("numpy.core.numeric", "_frombuffer"):
                return ArrayStub
            case ("_codecs", "encode"):
                return lambda text, encoding: text
            case ("__builtin__" | "builtins", "bytes"):
                return lambda: b""
            case ("collections", "OrderedDict"):
                return DictStub
        raise ValueError(f"it needs {module:.80}.{name:.80}, and only arrays and plain data are admitted")

    def _empty_dict(self) -> None:
        self.stack.append(DictStub())

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append(DictStub(list(zip(items[::2], items[1::2], strict=True))))

    def reduce(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = called(self.stack[-1], arguments)

    def build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, DTypeStub):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, ArrayStub):
            target.shape, target.kind, is_fortran, target.content = state[-4:]
            target.order = "F" if is_fortran else "C"
        else:
            raise ValueError("it sets the state of something that is not an array")

    def _bytearray(self) -> None:
        length = int.from_bytes(self.read(8), "little")
        self.stack.append(self.read(length))  # the usual handler allocates the length before it reads
