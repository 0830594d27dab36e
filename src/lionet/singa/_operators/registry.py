"""The `operator` decorator, which makes an operator class and its `autograd` function from one formula."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from lionet._array.operands import as_tensor, host_array
from lionet._engine.core import Array
from lionet._host.errors import DTypeError
from lionet.singa._checks import listed
from lionet.singa._operators.base import BuiltinOperator
from lionet.singa._raw import moved
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

REGISTRY: dict[str, Any] = {}  # classes and functions, by the names that they have in `autograd`

_OPTIONAL, _LISTED = Native | None, Sequence[Native]


class RegisteredOperator(BuiltinOperator):
    """The arguments of its formula that are not Lionet's tensors go to the constructor, and become attributes."""

    _formula: ClassVar[Callable[..., Any]]
    _settings: ClassVar[inspect.Signature]
    _inputs: ClassVar[list[inspect.Parameter]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        vars(self).update(_bind_arguments(type(self).__name__, self._settings, args, kwargs))

    def _compute(self, *xs: Native) -> Any:
        formula, first = type(self)._formula, self._inputs[0]
        settings = {name: getattr(self, name) for name in self._settings.parameters}
        if first.kind is first.VAR_POSITIONAL:
            return formula(*xs)
        if first.annotation == _LISTED:
            return formula(xs, **settings)
        if not sum(each.annotation is Native for each in self._inputs) <= len(xs) <= len(self._inputs):
            names = ", ".join(each.name for each in self._inputs)
            raise DTypeError(f"{type(self).__name__} takes the tensors {names}; it was given {len(xs)}")
        return formula(**{each.name: x for each, x in zip(self._inputs, xs, strict=False)}, **settings)


def operator(
    class_name: str, name: str = "", *, differentiable: bool = True, several: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Register a formula as an operator, and replace it by the function of SINGA's tensors that applies that.

    With `several`, that function gives a tuple of them.
    """

    def define(formula: Callable[..., Any]) -> Callable[..., Tensor]:
        signature = inspect.signature(formula)
        inputs = [each for each in signature.parameters.values() if each.annotation in (Native, _OPTIONAL, _LISTED)]
        settings = inspect.Signature([each for each in signature.parameters.values() if each not in inputs])
        members = {"_formula": formula, "_settings": settings, "_inputs": inputs, "_differentiable": differentiable}
        members |= {"__module__": "lionet.singa.autograd", "__doc__": formula.__doc__}
        cls = REGISTRY[class_name] = type(class_name, (RegisteredOperator,), members)

        @functools.wraps(formula, assigned=("__doc__",))
        def function(*args: Any, **kwargs: Any) -> Any:
            given = _bind_arguments(function.__name__, signature, args, kwargs)
            tensors = [x for each in inputs for x in _tensors(each, given.pop(each.name))]
            outputs = cls(**given)(*tensors)
            return outputs if several else outputs[0]

        function.__module__, function.__name__ = cls.__module__, name or formula.__name__
        function.__qualname__ = function.__name__
        REGISTRY[function.__name__] = function
        return function

    return define


def _bind_arguments(
    callee: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    try:
        arguments = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{callee}(): {error}") from None
    arguments.apply_defaults()
    return arguments.arguments


def _tensors(parameter: inspect.Parameter, given: Any) -> Sequence[Any]:
    if parameter.kind is parameter.VAR_POSITIONAL or parameter.annotation == _LISTED:
        return listed(given)
    is_absent = given is None or (isinstance(given, Tensor) and given.is_empty())
    return [] if is_absent and parameter.annotation == _OPTIONAL else [given]


def on_host(setting: Any) -> Array:
    """A setting that is a number, a list, an array or a Tensor."""
    if isinstance(setting, Tensor):
        return native(setting).numpy()
    host_array(setting)  # which refuses all but numbers
    return np.asarray(setting)


def integers(setting: Any) -> list[int]:
    """Such a setting as a flat list. Floats are accepted, since SINGA keeps most integers in those."""
    numbers = on_host(setting).ravel().tolist()
    if any(number % 1 for number in numbers):
        raise DTypeError(f"expected whole numbers, but got {numbers!s:.80}")
    return [int(number) for number in numbers]


def on_device_of(x: Native, setting: Any) -> Native:
    """Such a setting as a tensor on the device of `x`."""
    return moved(native(setting), x.device) if isinstance(setting, Tensor) else as_tensor(setting, x.device)
