"""What the objects of native code hold, for those kinds that can be looked into."""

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

from lionet._compile.guards import MISSING
from lionet._compile.purity import native_base
from lionet._compile.trees import PLAIN

MAX_ITEMS = 10_000  # of a container that is compared before each call
MAX_BYTES = 8 << 20  # of an array that is

# Their state is all in attributes.
PLAIN_OBJECTS = (object, type, types.ModuleType, types.FunctionType)
# Their state never changes, and leads nowhere.
IMMUTABLE = (
    *PLAIN,
    *(types.EllipsisType, types.NotImplementedType, types.CodeType, types.GenericAlias, types.UnionType),
    *(re.Pattern, BaseException, types.MemberDescriptorType, types.GetSetDescriptorType),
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
_VIEWS = (type({}.keys()), type({}.values()), type({}.items()))
_BUFFERS = (bytearray, array.array, memoryview)


def is_too_large(item: Any) -> bool:
    """Whether comparing it before each call would take longer than tracing again."""
    base = native_base(type(item))
    if issubclass(base, np.ndarray):
        return bool(item.size > MAX_ITEMS if item.dtype == object else item.nbytes > MAX_BYTES)
    if base in _BUFFERS:
        return memoryview(item).nbytes > MAX_BYTES
    if base is _CACHE:
        return bool(item.cache_info().currsize > MAX_ITEMS)
    return base in CONTAINERS and base.__len__(item) > MAX_ITEMS  # type: ignore[attr-defined]


def reader_of(item: Any) -> Callable[[], object] | None:
    """A function that gives the present contents of an object that is no container, if there is one."""
    base = native_base(type(item))
    if issubclass(base, np.ndarray):
        return lambda: (item.shape, item.dtype, np.ndarray.tobytes(item))
    if base in _BUFFERS:
        return functools.partial(bytes, item)
    if base is ContextVar:
        return functools.partial(item.get, MISSING)
    if base is weakref.ref:
        return functools.partial(weakref.ref.__call__, item)
    if base is _CACHE:
        return functools.partial(_referents, item)
    return None


def parts_of(item: Any) -> tuple[object, ...] | None:
    """What an object that is no container leads to. None means that its state is hidden."""
    base = native_base(type(item))
    if issubclass(base, np.ndarray):
        return tuple(item.flat) if item.dtype == object else ()
    if base is _CACHE or base in _WRAPPERS or issubclass(base, _VIEWS):
        return _referents(item)
    if read := reader_of(item):
        return (read(),)
    return () if base in PLAIN_OBJECTS or issubclass(base, (*IMMUTABLE, types.SimpleNamespace)) else None


def _referents(item: object) -> tuple[object, ...]:
    """All that it refers to but its class, its own attributes and a cache's bookkeeping."""
    own = getattr(item, "__dict__", None)
    return tuple(part for part in gc.get_referents(item) if part is not own and not _is_internal(part, item))


def _is_internal(part: object, item: object) -> bool:
    if type(item) is _CACHE and type(part) is dict:  # a bounded cache lists its keys and results beside this
        return item.cache_parameters()["maxsize"] is not None  # type: ignore[attr-defined]
    return part is type(item) or (type(item) is _CACHE and isinstance(part, type) and "_lru_" in part.__name__)
