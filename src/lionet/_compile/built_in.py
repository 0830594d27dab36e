"""Whether objects are made of Lionet's own parts alone, so that Lionet's code cannot reach the user's through them."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from lionet._compile.contents import ATOMS
from lionet._compile.guards import read_attribute
from lionet._compile.purity import HOOKS, Origin, origin_of
from lionet._engine.core import Device, Tensor
from lionet._engine.core.state import Guarded, Tag
from lionet._engine.core.tape import ParameterLeaf

_LEAVES = ATOMS | {Tensor, ParameterLeaf, Tag}
_PUBLIC_MODULES = ("lionet", "lionet.nn", "lionet.nn.functional")  # in which Lionet's layers look up what they call
_WRAPPED = {property: "fget", partial: "func"} | dict.fromkeys([MethodType, staticmethod, classmethod], "__func__")


class BuiltInCheck:
    """It serves for one trace, and looks at each class once. Whatever it does not know may lead to the user's code."""

    def __init__(self) -> None:
        self._classes: dict[type, bool] = {}

    def passes(self, items: Sequence[object], apart_from: object = None) -> bool:
        if items and self._is_api_patched:
            return False
        waiting, met = list(items), {id(apart_from)}
        for item in waiting:  # which grows meanwhile
            if type(item) not in _LEAVES and id(item) not in met:
                met.add(id(item))
                if (parts := self._parts(item)) is None:
                    return False
                waiting += parts
        return True

    def _parts(self, item: Any) -> Iterable[object] | None:
        """What Lionet's code can reach through an object. None if that is not known."""
        kind: type = type(item)
        if kind is tuple or kind is list:
            return tuple(item)
        if kind is dict:
            return (*item, *item.values())
        if kind is FunctionType:
            cells = [read_attribute(cell, "cell_contents") for cell in item.__closure__ or ()]
            is_own = origin_of(item.__globals__.get("__name__")) is Origin.TRUSTED
            return (*cells, item.__defaults__, item.__kwdefaults__) if is_own else None
        if issubclass(kind, Guarded):
            return (kind, *vars(item).values())
        if issubclass(kind, tuple):  # a named tuple
            return (kind, *tuple.__iter__(item))
        if issubclass(kind, type) and self._is_unmodified(item):
            return [vars(base)[name] for base in item.__mro__ for name in HOOKS if name in vars(base)]
        return () if issubclass(kind, np.dtype | Device) else None

    def _is_unmodified(self, cls: type) -> bool:
        """Whether it is a class of Lionet's that has been given no member of the user's."""
        if cls not in self._classes:
            bases = (base for base in cls.__bases__ if origin_of(base.__module__) is not Origin.LIBRARY)
            is_own = origin_of(cls.__module__) is Origin.TRUSTED and not _has_users_member(cls)
            self._classes[cls] = is_own and all(map(self._is_unmodified, bases))
        return self._classes[cls]

    @cached_property
    def _is_api_patched(self) -> bool:
        modules = (sys.modules[name] for name in _PUBLIC_MODULES if name in sys.modules)
        return not self._is_unmodified(Tensor) or any(map(_has_users_member, modules))


def _has_users_member(owner: object) -> bool:
    members = list(vars(owner).values())  # another thread may be importing
    modules = {module for member in members for module in _modules_of(member)}
    foreign = [module for module in modules - {None} if not str(module).startswith("lionet.")]  # not `ln.load`
    return Origin.USER in map(origin_of, foreign)


def _modules_of(member: Any) -> tuple[object, ...]:
    """Where it was defined. A function that wraps another has the other's `__module__`, but globals of its own."""
    kind: type = type(member)
    if kind is FunctionType:
        return member.__module__, member.__globals__.get("__name__")
    if kind in _WRAPPED:
        return _modules_of(getattr(member, _WRAPPED[kind]))
    return ((member if issubclass(kind, type) else kind).__module__,)
