"""Looking into objects: where each kind keeps its state, and whether that can be compared."""

import array
import functools
import gc
import operator
import re
import types
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from lionet._compile.guards import MISSING, UNKNOWN
from lionet._compile.purity import cached_by_class, is_output, native_base
from lionet._compile.trees import PLAIN
from lionet._engine.core import Tensor
from lionet._engine.core.state import Guarded

MAX_ITEMS = 10_000  # of a container that is compared before each call
MAX_BYTES = 8 << 20  # of an array that is

ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes, range))
# Their state is all in attributes.
PLAIN_OBJECTS = (object, type, types.ModuleType, types.FunctionType)
# Their state never changes, and leads nowhere.
IMMUTABLE = (
    *PLAIN,
    *(types.EllipsisType, types.NotImplementedType, types.CodeType, types.GenericAlias, types.UnionType),
    *(re.Pattern, types.MemberDescriptorType, types.GetSetDescriptorType),
    type(vars(namedtuple("Pair", "first second"))["first"]),
)
MUTABLE_CONTAINERS = (dict, list, set, deque, OrderedDict, defaultdict, types.MappingProxyType)
CONTAINERS = (*MUTABLE_CONTAINERS, tuple, frozenset)
NATIVE_FUNCTIONS = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(types.WrapperDescriptorType, types.MethodWrapperType, np.ufunc, type(np.sum)),
)

_CACHE = type(functools.cache(len))
_WRAPPERS = (
    *(functools.partial, property, classmethod, staticmethod, slice),
    *(operator.itemgetter, operator.attrgetter, operator.methodcaller),
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_BUFFERS = (bytearray, array.array, memoryview)


def base_of(item: object) -> type:
    """The class of native code that an object is built on."""
    cls: type = type(item)
    return native_base(cls)


def is_too_large(item: Any) -> bool:
    """Whether comparing it before each call would take longer than tracing again."""
    base = base_of(item)
    if issubclass(base, np.ndarray):
        return bool(item.size > MAX_ITEMS if item.dtype == object else item.nbytes > MAX_BYTES)
    if base in _BUFFERS:
        return memoryview(item).nbytes > MAX_BYTES
    if base is _CACHE:
        return bool(item.cache_info().currsize > MAX_ITEMS)
    return base in CONTAINERS and base.__len__(item) > MAX_ITEMS


def reader_of(item: Any) -> Callable[[], object] | None:
    """A function that gives the present contents of an object that is not a container, if there is one."""
    base = base_of(item)
    if issubclass(base, np.ndarray):
        if item.dtype == object:
            return lambda: (item.shape, tuple(item.flat))
        return lambda: (item.shape, item.dtype, np.ndarray.tobytes(item))
    if base is np.void:  # a row of a structured array, and a view of it
        return functools.partial(np.void.tobytes, item)
    if base in _BUFFERS:
        return functools.partial(bytes, item)
    if issubclass(base, BaseException):
        return lambda: item.args
    if base is ContextVar:
        return functools.partial(item.get, MISSING)
    if base is weakref.ref:
        return functools.partial(weakref.ref.__call__, item)
    if base is _CACHE:
        return functools.partial(_referents, item)
    return None


def parts_of(item: Any) -> tuple[object, ...] | None:
    """What an object that is not a container leads to. None means that its state is hidden."""
    base = base_of(item)
    if issubclass(base, np.ndarray):
        return tuple(item.flat) if item.dtype == object else ()
    if base is _CACHE or base in _WRAPPERS or issubclass(base, _VIEWS):
        return _referents(item)
    if read := reader_of(item):
        return (read(),)
    if base.__name__ == "_lru_list_elem":  # a link of a bounded cache, which lists its keys and results itself
        return ()
    return () if base in PLAIN_OBJECTS or issubclass(base, (*IMMUTABLE, types.SimpleNamespace)) else None


def _referents(item: object) -> tuple[object, ...]:
    """All that it refers to, but for its class and its attributes."""
    own = getattr(item, "__dict__", None)
    return tuple(part for part in gc.get_referents(item) if part is not own and part is not type(item))


def leads_nowhere(item: object) -> bool:
    """Whether nothing in it needs a guard. A tensor's elements are inputs of the graph."""
    kind = type(item)  # isinstance would wake lazy proxies
    if item is MISSING or item is UNKNOWN or kind in ATOMS or kind is Tensor or is_output(item):
        return True
    if kind is _CACHE:
        return item.__module__ == "typing"  # as of `Optional[...]`, with classes from everywhere
    if issubclass(kind, (np.generic, np.dtype)) and not issubclass(kind, np.void):
        return True
    return str(kind.__module__).startswith("lionet._engine") and not issubclass(kind, Guarded)


def is_method(part: object) -> bool:
    return type(part) is property or (callable(part) and type(part) not in NATIVE_FUNCTIONS)


def has_dict(item: object) -> bool:
    kind = type(item)  # some of `typing`'s have a dict that `vars` does not give
    return kind.__dictoffset__ != 0 and (kind.__module__ != "typing" or hasattr(item, "__dict__"))


def has_own(item: object, name: str) -> bool:
    return (has_dict(item) and name in vars(item)) or name in slots(item)


def slots(item: object) -> list[str]:
    cls: type = type(item)
    return _slots(cls)


@cached_by_class
def _slots(cls: type) -> list[str]:
    classes = (base for base in cls.__mro__ if "__slots__" in vars(base) and base is not Tensor)
    return [name for base in classes for name, part in vars(base).items() if type(part) is types.MemberDescriptorType]
