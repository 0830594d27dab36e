"""Functions of Python and NumPy that take symbolic lengths while a network is traced.

Such functions would otherwise ask for a plain number, which fixes the axis. With plain arguments they act as ever, so
other threads get the same results. `int`, `float` and `type` are classes, and cannot be replaced for everyone: only
the network's own calls of them are redirected.
"""

import builtins
import dis
import functools
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from lionet import nn
from lionet._engine.core import Tensor
from lionet._engine.core.ranges import SymRange
from lionet._engine.core.symbolic import Symbolic, extreme, is_symbolic
from lionet._layers.members import members
from lionet._onnx.exporter.guards import is_user_module
from lionet._onnx.exporter.numpy_proxies import CREATORS, SliceableArray, SymArray

_patching = threading.RLock()


def _len(original: Callable[..., Any], item: Any, /) -> Any:
    return item.__len__() if isinstance(item, Tensor | SymRange | SymArray) else original(item)


def _extreme(original: Callable[..., Any], /, *items: Any, **options: Any) -> Any:
    numbers = list(items[0]) if len(items) == 1 else items
    if options or not is_symbolic(*numbers) or not all(isinstance(each, int | float | np.number) for each in numbers):
        return original(numbers, **options) if len(items) == 1 else original(*items, **options)
    return functools.reduce(functools.partial(extreme, original.__name__), numbers)


def _math(original: Callable[..., Any], number: Any, /, *others: Any) -> Any:
    if isinstance(number, Symbolic) and not others:
        return getattr(number, original.__name__)()
    return original(number, *others)


def _create(original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    given = (*arguments, *options.values())
    if any(is_symbolic(*each) if isinstance(each, tuple | list) else is_symbolic(each) for each in given):
        return SymArray(CREATORS[original.__name__](*arguments, **options))
    return original(*arguments, **options)


_PATCHES: list[tuple[Any, tuple[str, ...], Callable[..., Any]]] = [
    (builtins, ("len",), _len),
    (builtins, ("min", "max"), _extreme),
    (math, ("sqrt", "log", "exp"), _math),
    (np, tuple(CREATORS), _create),
]


def _convert(kind: type, /, *arguments: Any, **options: Any) -> Any:
    if len(arguments) == 1 and is_symbolic(*arguments):
        (number,) = arguments
        return math.trunc(number) if kind is int else number * 1.0 if kind is float else number.__class__
    return kind(*arguments, **options)


# Under names that no source can spell. They stay defined, since a thread may outlast the trace in redirected code.
_CONVERSIONS = {f"<{kind.__name__}>": functools.partial(_convert, kind) for kind in (int, float, type)}


def _redirected(code: CodeType, namespace: dict[str, Any]) -> CodeType:
    """The code with `<int>` in the place of `int`, if it does nothing but call that, and so for `float` and `type`."""
    called = {"int", "float", "type"}.intersection(code.co_names).difference(namespace)
    for step, following in itertools.pairwise(dis.get_instructions(code) if called else ()):
        is_call = step.opname == "LOAD_GLOBAL" and "NULL" in step.argrepr and following.opname != "LOAD_ATTR"
        if step.opcode in dis.hasname and not is_call:
            called.discard(step.argval)
    names = tuple(f"<{name}>" if name in called else name for name in code.co_names)
    constants = tuple(_redirected(each, namespace) if isinstance(each, CodeType) else each for each in code.co_consts)
    return code.replace(co_names=names, co_consts=constants)


@contextmanager
def accepting_symbols(root: object) -> Iterator[None]:
    """Patch those functions for a block, and let the NumPy arrays that `root` holds be sliced by symbolic lengths."""
    with _patching, ExitStack() as undo:
        vars(builtins).update(_CONVERSIONS)
        items, patched = [item for _, item in members(root)], {}
        variables = [(vars(item), name) for item in items if isinstance(item, nn.Layer) for name in vars(item)]
        for function in _functions(items):
            variables += _variables(function)
            if (code := _redirected(function.__code__, function.__globals__)) != function.__code__:
                undo.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
        for module, names, patch in _PATCHES:
            for name in names:
                original = getattr(module, name)
                patched[id(original)] = functools.update_wrapper(functools.partial(patch, original), original)
                variables.append((vars(module), name))
        for namespace, name in variables:
            value = namespace[name]
            if type(value) is np.ndarray or id(value) in patched:
                namespace[name] = replacement = (
                    value.view(SliceableArray) if type(value) is np.ndarray else patched[id(value)]
                )
                undo.callback(_restore, namespace, name, replacement, value)
        yield


def _restore(namespace: dict[str, Any], name: str, replacement: object, original: object) -> None:
    if name in namespace and namespace[name] is replacement:  # or else another thread has assigned to it
        namespace[name] = original


class _Cells(dict[str, Any]):
    """A function's closure as a namespace."""

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name).cell_contents
        except ValueError:  # not assigned yet
            return None

    def __setitem__(self, name: str, value: Any) -> None:
        super().__getitem__(name).cell_contents = value


def _names(code: CodeType) -> set[str]:
    """The globals, attributes and imports that the code names, with its comprehensions and inner functions."""
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _variables(function: FunctionType) -> list[tuple[dict[str, Any], str]]:
    """What a function names among its globals, in its closure, and in the user's modules, as in `module.f()`."""
    cells = _Cells(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    names, found = _names(function.__code__).union(cells), []
    namespaces: list[dict[str, Any]] = [function.__globals__, cells, sys.modules]
    for namespace in namespaces:
        for name in filter(namespace.__contains__, names):
            found.append((namespace, name))
            if type(module := namespace[name]) is ModuleType and is_user_module(vars(module)):
                namespaces += [vars(module)] if all(vars(module) is not each for each in namespaces) else []
    return found


def _classes(items: Iterable[Any]) -> set[type]:
    """The user's classes that these objects are or belong to, with their bases."""
    kinds = {kind for item in items for kind in (item if isinstance(item, type) else type(item)).__mro__}
    return {kind for kind in kinds if is_user_module({"__name__": kind.__module__})}


def _functions(items: list[Any]) -> set[FunctionType]:
    """The user's functions among these, the layers' methods, and the functions and methods that they name in turn."""
    layers = [item for item in items if isinstance(item, nn.Layer)]
    waiting = [*items, *(each for owner in (*layers, *_classes(layers)) for each in vars(owner).values())]
    held, found = _classes(waiting), set()
    while waiting:
        item = waiting.pop()
        item = item.__func__ if isinstance(item, staticmethod | classmethod | MethodType) else item
        if isinstance(item, FunctionType) and item not in found and is_user_module(item.__globals__):
            found.add(item)
            values, names = [namespace[name] for namespace, name in _variables(item)], _names(item.__code__)
            waiting += values
            waiting += [vars(kind)[name] for kind in held | _classes(values) for name in names & vars(kind).keys()]
    return found
