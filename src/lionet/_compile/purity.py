"""Which code is known to be pure: to give the same results for the same arguments, and to do nothing else.

Other Python code is observed while it runs. Other native code cannot be, so a function that uses it is traced again
at each call.
"""

import builtins
import collections.abc
import functools
import io
import sys
import types
from collections.abc import Callable
from enum import Enum, auto
from pathlib import PurePath
from types import BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

_Result = TypeVar("_Result")


class Origin(Enum):
    """Where Python code comes from."""

    TRUSTED = auto()  # pure, but for `Guarded` objects and what it reports to the recorder
    OUTPUT = auto()  # it and all that it calls have no bearing on a graph
    LIBRARY = auto()  # trusted when Lionet calls it, and observed when observed code does
    USER = auto()  # always observed, wherever it is installed


HOOKS = ("forward", "__call__")  # the methods that programs replace even in trusted classes

# The longest prefix of a module's name decides.
_ORIGINS = {
    **dict.fromkeys(["lionet", "numpy", "ml_dtypes", "abc"], Origin.TRUSTED),
    **dict.fromkeys(["lionet._engine.devices", "warnings", "_py_warnings"], Origin.OUTPUT),
    **dict.fromkeys(["importlib._bootstrap", "importlib._bootstrap_external"], Origin.OUTPUT),
    **dict.fromkeys(["numpy.random", "onnx", "google.protobuf", "mpi4py"], Origin.LIBRARY),
    **dict.fromkeys(["lionet.data", "lionet._data", "lionet._checkpoint", "lionet._caffe.files"], Origin.USER),
    **{f"lionet.singa.{name}": Origin.USER for name in ("data", "image_tool", "snapshot")},
}
_PURE_NATIVE_MODULES = {
    *("builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "types", "typing", "abc"),
    *("bisect", "heapq", "struct", "re", "sre", "string", "codecs", "json", "statistics", "weakref", "warnings"),
    *("array", "numpy", "ml_dtypes", "scipy.special"),
}
# Within those modules, what reads or writes files, clocks or variables that no bytecode names.
_IMPURE_NAMES = {
    *("input", "eval", "exec", "globals", "breakpoint", "__import__", "datetime64", "memmap", "open_memmap"),
    *("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "save", "savez", "savez_compressed", "savetxt"),
}
# Outside those modules, what `contextlib`, `inspect`, `namedtuple` and paths call on their way.
_PURE_FUNCTIONS = {
    *("sys.exc_info", "sys.exception", "sys.intern", "sys.getrecursionlimit"),
    *("posix.fspath", "nt.fspath"),
}
_PYTHONS_FOLDER = str(PurePath(functools.__file__).parent)
_PYTHONS_OWN = {id(item) for module in (builtins, types, collections.abc) for item in vars(module).values()}
_HEAP_TYPE = 1 << 9


def prefixes(module: str) -> list[str]:
    """A module's name and those of the packages around it, the longest first."""
    parts = module.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def origin_of(module: object) -> Origin:
    """That of the code in a module, given by name."""
    name = str(module)
    return _listed_origin(name) or (Origin.LIBRARY if _is_pythons_own(name.partition(".")[0]) else Origin.USER)


@functools.lru_cache(maxsize=4096)
def _listed_origin(module: str) -> Origin | None:
    return next((_ORIGINS[prefix] for prefix in prefixes(module) if prefix in _ORIGINS), None)


def _is_pythons_own(package: str) -> bool:
    if package not in sys.stdlib_module_names:
        return package.startswith("namedtuple_")  # where their generated constructors claim to be
    file = str(getattr(sys.modules.get(package), "__file__", ""))  # a name such as `code` may be the user's
    return file.startswith(_PYTHONS_FOLDER) or not file.endswith(".py")


def is_trusted(module: object, origin_of: Callable[[object], Origin] = origin_of) -> bool:
    return origin_of(module) in (Origin.TRUSTED, Origin.OUTPUT)


def is_pure(item: Any) -> bool:
    """Whether a function or a class that is not observed is known to be pure."""
    owner = getattr(item, "__objclass__", item)
    module = "numpy" if type(item) is np.ufunc else str(getattr(owner, "__module__", None))
    if module == "builtins" and id(owner) not in _PYTHONS_OWN:  # as an extension's class claims, if it names none
        return False
    name = getattr(item, "__name__", None)
    if module.startswith("numpy.random") or name in _IMPURE_NAMES:
        return False
    return f"{module}.{name}" in _PURE_FUNCTIONS or not _PURE_NATIVE_MODULES.isdisjoint(prefixes(module.lstrip("_")))


def is_output(item: object) -> bool:
    """Whether something is a stream that code can only print to."""
    if item is sys.stdout or item is sys.stderr:
        return True
    return issubclass(type(item), io.TextIOWrapper) and (item.closed or not item.readable())  # type: ignore[attr-defined]


def cached_by_class(function: Callable[[type], _Result]) -> Callable[[type], _Result]:
    """A cache that lets a class go, and with it any model in the closures of its methods."""
    results: WeakKeyDictionary[type, _Result] = WeakKeyDictionary()

    def cached(cls: type) -> _Result:
        try:
            return results[cls]
        except KeyError:
            return results.setdefault(cls, function(cls))

    return cached


@cached_by_class
def native_base(cls: type) -> type:
    """The class of native code that `cls` is or derives from. With `object`, all state is in attributes."""
    return next(base for base in cls.__mro__ if _is_native(base) and base.__module__ != "typing")


def _is_native(cls: type) -> bool:
    members = vars(cls)
    if not cls.__flags__ & _HEAP_TYPE or type(members.get("__new__")) is BuiltinFunctionType:
        return True
    methods = (part for part in members.values() if type(part) in (MethodDescriptorType, WrapperDescriptorType))
    return any(method.__objclass__ is cls for method in methods)
