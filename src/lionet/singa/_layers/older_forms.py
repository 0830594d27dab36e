"""The constructors of SINGA 2 and 3.0, which start with the size of the input."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Init = TypeVar("_Init", bound=Callable[..., None])


def with_older_form(input_size: str, *order: str, **renamed: str) -> Callable[[_Init], _Init]:
    """Let a constructor also take (`input_size`, *`order`), by position or by keyword, and keywords since `renamed`.

    The size becomes an attribute. A call has that form if it names the size, or has one positional argument too many.
    """

    def decorate(init: _Init) -> _Init:
        positional = init.__code__.co_argcount - 1

        @functools.wraps(init)
        def constructor(self: Any, *args: Any, **kwargs: Any) -> None:
            named = {renamed.get(key, key): value for key, value in kwargs.items()}
            if input_size in named:
                size = named.pop(input_size)
            elif len(args) > positional or not named.keys().isdisjoint(order[: len(args)]):
                size, args = args[0], args[1:]
            else:
                init(self, *args, **kwargs)
                return
            if len(args) > len(order):
                raise TypeError(f"{type(self).__name__} takes at most ({input_size}, {', '.join(order)}) by position")
            init(self, **dict(zip(order, args, strict=False)), **named)
            setattr(self, input_size, size)

        return cast(_Init, constructor)

    return decorate
