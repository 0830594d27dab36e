"""Functions of Python and NumPy that take symbolic lengths while a network is traced.

Such functions would otherwise ask for a plain number, which fixes the axis. With plain arguments they act as ever, so
other threads are not disturbed.
"""

import builtins
import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from lionet import nn
from lionet._engine.core.ranges import SymRange
from lionet._engine.core.symbolic import Symbolic, extreme, is_symbolic
from lionet._engine.core.tensor import Tensor
from lionet.nn._members import members
from lionet.onnx._export.arrays import CREATORS, SymArray, Table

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


@contextmanager
def accepting_symbols(root: object) -> Iterator[None]:
    """Patch those functions for a block, and let the NumPy arrays that `root` holds be sliced by symbolic lengths."""
    with _patching, ExitStack() as undo:
        variables, patched = list(_variables(root)), {}
        for module, names, patch in _PATCHES:
            for name in names:
                original = getattr(module, name)
                patched[id(original)] = functools.update_wrapper(functools.partial(patch, original), original)
                variables.append((vars(module), name))
        for namespace, name in variables:
            value = namespace[name]
            if type(value) is np.ndarray or id(value) in patched:
                undo.callback(namespace.__setitem__, name, value)
                namespace[name] = value.view(Table) if type(value) is np.ndarray else patched[id(value)]
        yield


class _Cells(dict[str, Any]):
    """A function's closure as a namespace."""

    def __getitem__(self, name: str) -> Any:
        try:
            return super().__getitem__(name).cell_contents
        except ValueError:  # not assigned yet
            return None

    def __setitem__(self, name: str, value: Any) -> None:
        super().__getitem__(name).cell_contents = value


def _variables(root: object) -> Iterator[tuple[dict[str, Any], str]]:
    """The attributes of layers, and the variables that their `forward` or a function names."""
    for _, item in members(root):
        function: Any = item
        if isinstance(item, nn.Layer):
            yield from ((vars(item), name) for name in vars(item))
            function = item.forward
        if code := getattr(function, "__code__", None):
            yield from ((function.__globals__, name) for name in code.co_names if name in function.__globals__)
            cells = _Cells(zip(code.co_freevars, function.__closure__ or (), strict=True))
            yield from ((cells, name) for name in cells)
