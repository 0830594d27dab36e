"""Forward hooks. A layer keeps them in tuples that are replaced and never changed, so compiled functions notice."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from lionet._host.errors import DTypeError


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool


class RemovableHandle:
    """Takes a hook off its layer, by `remove()` or at the end of a `with` block."""

    def __init__(self, layer: object, attribute: str, hook: Hook) -> None:
        self._layer, self._attribute, self._hook = layer, attribute, hook

    def remove(self) -> None:
        attributes = vars(self._layer)
        if others := tuple(hook for hook in attributes.get(self._attribute, ()) if hook is not self._hook):
            attributes[self._attribute] = others
        else:  # so that the layer is as it was, and graphs from before apply again
            attributes.pop(self._attribute, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register(layer: object, attribute: str, hook: Hook, *, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise DTypeError(f"a hook is a function, not {type(hook.function).__name__}")
    others = getattr(layer, attribute)
    setattr(layer, attribute, (hook, *others) if prepend else (*others, hook))
    return RemovableHandle(layer, attribute, hook)


def hooks_of(layer: object) -> tuple[Sequence[Hook], Sequence[Hook]]:
    """Those that run before its `forward`, and those that run after it."""
    return vars(layer).get("_forward_pre_hooks", ()), vars(layer).get("_forward_hooks", ())


def run_pre_hooks(
    hooks: Sequence[Hook], layer: object, inputs: tuple[Any, ...], options: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    for function, with_kwargs in hooks:
        result = function(layer, inputs, options) if with_kwargs else function(layer, inputs)
        if result is None:
            continue
        if not with_kwargs:
            inputs = result if isinstance(result, tuple) else (result,)
        elif isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict):
            inputs, options = result
        else:
            raise DTypeError(f"a pre-hook with_kwargs returns None or (inputs, options), not {type(result).__name__}")
    return inputs, options


def run_hooks(hooks: Sequence[Hook], layer: object, inputs: tuple[Any, ...], options: dict[str, Any], y: Any) -> Any:
    for function, with_kwargs in hooks:
        result = function(layer, inputs, options, y) if with_kwargs else function(layer, inputs, y)
        y = y if result is None else result
    return y
