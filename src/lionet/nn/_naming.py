"""The dotted names of running layers, for profiles, summaries and errors."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import CodeType
from typing import Any, TypeAlias

from lionet._engine.core.context import context
from lionet._host.errors import LionetError
from lionet._layers.members import LayerBase, joined, name_of

# Is entered around each captured call of a layer, with a list that by the end holds the call's result.
CallHook: TypeAlias = Callable[[LayerBase, list[Any]], AbstractContextManager[None]]


class _Calls(threading.local):
    innermost: LayerBase | None = None  # the layer that is running, under capture
    hook: CallHook | None = None


_calls = _Calls()


class Scope:
    """Records the ops of a block under the dotted name that a layer has in the layers that called it.

    The block appends its result to the list that it gets. Like `changed`, it does without `contextlib`.
    """

    def __init__(self, layer: LayerBase) -> None:
        self._layer, self._caller, self._outer = layer, _calls.innermost, context.scope
        self._results: list[Any] = []
        self._hook = _calls.hook and _calls.hook(layer, self._results)

    def __enter__(self) -> list[Any]:
        name = None if self._caller is None else name_of(self._layer, self._caller)
        _calls.innermost, context.scope = self._layer, joined(self._outer, name) if name else self._outer
        if self._hook:
            self._hook.__enter__()
        return self._results

    def __exit__(self, *error: Any) -> None:
        try:
            if self._hook:
                self._hook.__exit__(*error)
        finally:
            _calls.innermost, context.scope = self._caller, self._outer


@contextmanager
def with_call_hook(hook: CallHook) -> Iterator[None]:
    previous, _calls.hook = _calls.hook, hook
    try:
        yield
    finally:
        _calls.hook = previous


def add_layer_name(error: LionetError, layer: LayerBase, call: CodeType) -> None:
    """Name the layer in which `error` arose, as seen from `layer`. `call` is the code that runs every layer."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code is call]
    origin = frames[-1].f_locals["self"]
    kind = type(origin).__name__
    if origin is layer:
        error.layer = kind
    elif name := name_of(origin, layer):
        error.layer = f"{name} ({kind})"
