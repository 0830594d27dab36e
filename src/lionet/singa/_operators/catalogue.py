"""Making an operator's class and its function out of one formula."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from lionet._array.operands import as_tensor
from lionet._engine.core.dtypes import Array
from lionet.singa._operators.base import Builtin
from lionet.singa._raw import moved
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

CATALOGUE: dict[str, Any] = {}  # classes and functions, by the names that they have in `autograd`

_OPTIONAL, _LISTED = Native | None, Sequence[Native]


class Tabled(Builtin):
    """The arguments of its formula that are not Lionet's tensors go to the constructor, and become attributes."""

    _formula: ClassVar[Callable[..., Any]]
    _settings: ClassVar[inspect.Signature]
    _inputs: ClassVar[list[inspect.Parameter]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        vars(self).update(_bound(self._settings, args, kwargs))

    def _compute(self, *xs: Native) -> Any:
        formula, first = type(self)._formula, self._inputs[0]
        settings = {name: getattr(self, name) for name in self._settings.parameters}
        if first.kind is first.VAR_POSITIONAL:
            return formula(*xs)
        if first.annotation == _LISTED:
            return formula(xs, **settings)
        if len(xs) > len(self._inputs):
            raise TypeError(f"{type(self).__name__} takes at most {len(self._inputs)} tensors, not {len(xs)}")
        return formula(**{each.name: x for each, x in zip(self._inputs, xs, strict=False)}, **settings)


def operator(
    class_name: str, name: str = "", *, differentiable: bool = True, several: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """List a formula as an operator, and replace it by the function of SINGA's tensors that applies that."""

    def define(formula: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(formula)
        inputs = [each for each in signature.parameters.values() if each.annotation in (Native, _OPTIONAL, _LISTED)]
        settings = inspect.Signature([each for each in signature.parameters.values() if each not in inputs])
        members = {"_formula": formula, "_settings": settings, "_inputs": inputs, "_differentiable": differentiable}
        members |= {"__module__": "lionet.singa.autograd", "__doc__": formula.__doc__}
        cls = CATALOGUE[class_name] = type(class_name, (Tabled,), members)

        @functools.wraps(formula, assigned=("__doc__",))
        def function(*args: Any, **kwargs: Any) -> Any:
            given = _bound(signature, args, kwargs)
            tensors = [x for each in inputs for x in _tensors(each, given.pop(each.name))]
            outputs = cls(**given)(*tensors)
            return outputs if several else outputs[0]

        function.__module__, function.__name__ = cls.__module__, name or formula.__name__
        function.__qualname__ = function.__name__
        CATALOGUE[function.__name__] = function
        return function

    return define


def _bound(signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    arguments = signature.bind(*args, **kwargs)
    arguments.apply_defaults()
    return arguments.arguments


def _tensors(parameter: inspect.Parameter, given: Any) -> Sequence[Any]:
    if parameter.kind is parameter.VAR_POSITIONAL or parameter.annotation == _LISTED:
        return [given] if isinstance(given, Tensor) else list(given)
    is_absent = given is None or (isinstance(given, Tensor) and given.is_empty())
    return [] if is_absent and parameter.annotation == _OPTIONAL else [given]


def on_host(setting: Any) -> Array:
    """A setting that is a number, a list, an array or a Tensor."""
    return native(setting).numpy() if isinstance(setting, Tensor) else np.asarray(setting)


def integers(setting: Any) -> list[int]:
    return [int(number) for number in on_host(setting).ravel()]


def beside(x: Native, setting: Any) -> Native:
    """Such a setting as a tensor on the device of `x`."""
    return moved(native(setting), x.device) if isinstance(setting, Tensor) else as_tensor(setting, x.device)
