"""Errors for PyTorch idioms, which say what to write instead."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, ParamSpec, TypeAlias

from lionet._engine.core.torch_hints import Absent
from lionet._host.errors import DTypeError

_Arguments = ParamSpec("_Arguments")
_Constructor: TypeAlias = Callable[_Arguments, None]

# PyTorch's names for the sizes that come first among a layer's arguments
_SIZES = {
    *("in_features", "out_features", "in_channels", "out_channels", "kernel_size", "output_size", "num_features"),
    *("normalized_shape", "num_groups", "num_channels", "num_parameters", "input_size", "hidden_size", "embed_dim"),
    *("num_heads", "kdim", "vdim", "d_model", "nhead", "dim_feedforward"),
}


class _Reserved(Absent):
    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance, type(instance))


def absent(message: str) -> Any:
    """Stand in for an attribute that PyTorch has."""
    return Absent(message)


def reserved(message: str) -> Any:
    """The same for one that PyTorch's users assign to, which here would silently do nothing."""
    return _Reserved(message)


def called_as(usage: str, reason: str = "") -> Callable[[_Constructor[_Arguments]], _Constructor[_Arguments]]:
    """Make a constructor answer arguments that do not fit with the `usage` that does."""

    def decorate(constructor: _Constructor[_Arguments]) -> _Constructor[_Arguments]:
        signature = inspect.signature(constructor)

        @functools.wraps(constructor)
        def checked(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> None:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                name = type(args[0]).__name__
                if unknown := [key for key in kwargs if key not in signature.parameters and key not in _SIZES]:
                    known = ", ".join(list(signature.parameters)[1:])
                    hint = ". Set the device or the type with .to()" if unknown[0] in ("device", "dtype") else ""
                    raise DTypeError(f"{name} has no argument {unknown[0]!r}; it takes {known}{hint}") from None
                lead = f"{reason}, so write" if reason else "Write"
                raise DTypeError(f"{name}: {error}. {lead} {name}({usage}) and give other settings by name.") from None
            constructor(*args, **kwargs)

        return checked

    return decorate


def without_input_size(usage: str) -> Callable[[_Constructor[_Arguments]], _Constructor[_Arguments]]:
    return called_as(usage, "Input sizes are inferred at the first call")
