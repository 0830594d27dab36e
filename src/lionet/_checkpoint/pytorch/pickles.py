"""The pickle within a file of `torch.save`, whose tensors and storages are only described while it is read."""

import math
import mmap
import pickle
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from lionet._checkpoint import limits
from lionet._checkpoint.unpickling import DictStub, Handler, Unpickler, called
from lionet._engine.core import Array, DType, dispatch, dtypes

MAX_NAME_LENGTH = 1024

_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
    "Untyped": "uint8",
}
_ELEMENT_TYPES = {
    **{f"{kind}Storage": dtype for kind, dtype in _STORAGE_TYPES.items()},
    **{dtype: dtype for dtype in (*_STORAGE_TYPES.values(), "uint16", "uint32", "uint64")},
}
# What training scripts keep beside their weights. None of it is constructed.
_SKIPPED = {
    "argparse": ("Namespace",),
    "builtins": ("set", "frozenset", "range", "slice", "complex", "bytearray", "dict", "list", "int", "float"),
    "__builtin__": ("set", "frozenset", "xrange", "slice", "complex", "bytearray", "dict", "list", "long", "float"),
    "collections": ("Counter",),
    "datetime": ("datetime", "date", "timedelta"),
    "pathlib": ("Path", "PosixPath", "WindowsPath"),
    "pathlib._local": ("Path", "PosixPath", "WindowsPath"),
    "torch": ("device", "Size", "Tensor"),
    "torch.torch_version": ("TorchVersion",),
    "types": ("SimpleNamespace",),
}


class _Skipped:
    """Stands in for an object that is no tensor, and for its class."""

    def __call__(self, *_: object) -> "_Skipped":
        return self


@dataclass(frozen=True)
class _ElementType:
    """Stands in for a dtype, or for the class of a storage."""

    dtype: DType


@dataclass(frozen=True)
class Storage:
    key: str
    dtype: DType
    count: int
    start: int = 0  # of a view, in elements

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class TensorStub:
    storage: Storage
    dtype: DType
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_negated: bool

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def to_array(self, content: bytes, byte_order: str) -> Array:
        size = self.dtype.itemsize
        words = np.frombuffer(content, f"{byte_order}u{size}", len(content) // size)
        if 0 in self.shape:
            return np.zeros(self.shape, self.dtype)
        last = self.offset + sum((length - 1) * step for length, step in zip(self.shape, self.strides, strict=True))
        if last >= len(words):
            raise ValueError("a tensor reaches beyond its storage")
        view = np.lib.stride_tricks.as_strided(words[self.offset :], self.shape, [step * size for step in self.strides])
        native = view.astype(bool if self.dtype == dtypes.bool_ else f"=u{size}", "C", copy=False)
        values: Array = native.view(self.dtype)
        return np.asarray(-values) if self.is_negated else values


def is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < 1 << 48


def _rebuild_tensor(storage: Any, offset: int, shape: Any, strides: Any, *others: object) -> TensorStub:
    """The `others` are whether it needs a gradient, its hooks, and perhaps its type and its flags."""
    if not (isinstance(storage, Storage) and type(shape) is type(strides) is tuple and len(shape) == len(strides)):
        raise ValueError("a tensor has no storage, shape or strides")
    if len(shape) > dispatch.MAX_AXES or not all(map(is_count, (offset, *shape, *strides))):
        raise ValueError("a tensor's shape, strides or offset are out of range")
    limits.check_shape(shape, math.prod(shape))
    dtype = next((each.dtype for each in others[2:] if isinstance(each, _ElementType)), storage.dtype)
    flags = next((each.pairs[:2] for each in others[2:] if isinstance(each, DictStub)), [])
    return TensorStub(storage, dtype, storage.start + offset, shape, strides, ("neg", True) in flags)


def _rebuild_subclass(function: object, cls: object, arguments: object, attributes: object) -> object:
    if function is not _rebuild_tensor:
        raise ValueError("it holds a tensor of an unknown kind")
    return called(_rebuild_tensor, arguments)


class TorchUnpickler(Unpickler):
    def __init__(self, file: IO[bytes] | mmap.mmap) -> None:
        super().__init__(file)
        self.storages: dict[str, Storage] = {}

    def own_handlers(self) -> dict[bytes, Handler]:
        return super().own_handlers() | {
            pickle.BINPERSID: TorchUnpickler._storage,
            pickle.NEWOBJ: TorchUnpickler.reduce,
            pickle.EMPTY_SET: lambda self: self.stack.append(_Skipped()),
            pickle.ADDITEMS: lambda self: self.pop_mark(),
            pickle.FROZENSET: TorchUnpickler._frozenset,
        }

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2" | "_rebuild_tensor_v3"):
                return _rebuild_tensor
            case ("torch._tensor", "_rebuild_from_type_v2"):
                return _rebuild_subclass
            case ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state"):
                return lambda tensor, *_: tensor
            case ("torch.nn.parameter", "Parameter"):
                return lambda tensor, *_: tensor
            case ("collections", "OrderedDict"):
                return _ordered_dict
            case ("collections", "defaultdict"):
                return lambda *_: DictStub()
            case ("torch" | "torch.cuda" | "torch.storage", _) if kind := _ELEMENT_TYPES.get(name):
                return _ElementType(dtypes.bfloat16 if kind == "bfloat16" else np.dtype(kind))
            case _ if name in _SKIPPED.get(module, ()):
                return _Skipped()
        try:
            return super().find_class(module, name)
        except ValueError:
            raise UnsupportedObject(f"{module:.80}.{name:.80}") from None

    def build(self) -> None:
        if isinstance(self.stack[-2], DictStub | TensorStub | _Skipped):
            self.stack.pop()  # such as the versions of a state dict's layers
        else:
            super().build()

    def _frozenset(self) -> None:
        self.pop_mark()
        self.stack.append(_Skipped())

    def _storage(self) -> None:
        reference = self.stack.pop()
        if not (type(reference) is tuple and len(reference) in (5, 6) and reference[0] == "storage"):
            raise ValueError("it refers to something that is not a storage")
        _, kind, key, _device, count, *view = reference
        start = view[0][1] if view and view[0] is not None else 0
        if not (isinstance(kind, _ElementType) and type(key) is str and is_count(count) and is_count(start)):
            raise ValueError("a storage has no type, name or size")
        if len(key) > MAX_NAME_LENGTH:
            raise ValueError("a storage's name is too long")
        storage = Storage(key, kind.dtype, count, start)
        if self.storages.setdefault(key, storage).nbytes != storage.nbytes:
            raise ValueError("a storage has two sizes")
        self.stack.append(storage)


class UnsupportedObject(Exception):
    """A file names a class or a function that is not admitted."""


def _ordered_dict(pairs: Any = ()) -> DictStub:
    """Python 2 passes the items as a list."""
    return DictStub(pairs if type(pairs) is list else [])
