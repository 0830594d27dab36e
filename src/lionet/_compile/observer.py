"""Watching a function while it is traced: which lines of Python run, and with which variables."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FrameType, ModuleType
from typing import Any

from lionet._compile import chains
from lionet._compile.built_in import BuiltInCheck
from lionet._compile.bytecode import AccessChain, accesses_by_line, all_accesses
from lionet._compile.purity import Origin, is_output
from lionet._compile.sources import Sources
from lionet._engine.core.context import changed, context
from lionet._host import system

MAX_LINES = 200_000  # of observed code in one trace; each takes some microseconds

_LOGGING = {"getLogger", "debug", "info", "warning", "error", "exception", "critical", "log"}


class Observer:
    """Tells `sources` of each line of observed code just before it runs.

    If a debugger or a coverage tool holds Python's trace hook, the profile hook is used. That one reports calls
    alone, so every line of a function then counts as run.
    """

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.built_in = BuiltInCheck()
        self._origins: dict[object, Origin] = {}  # by the name of the module
        self.observed: dict[FrameType, dict[int, list[AccessChain]]] = {}  # the frames that are running
        self._output: FrameType | None = None  # nothing below it is observed
        self._lines_left = MAX_LINES

    def run(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        hook: Any
        if sys.gettrace() is None:
            get_hook, set_hook, hook = sys.gettrace, sys.settrace, self._on_call
        elif sys.getprofile() is None:
            get_hook, set_hook, hook = sys.getprofile, sys.setprofile, self._on_profile_event  # type: ignore[assignment]
        else:
            self._sources.give_up("a debugger and a profiler kept Lionet from observing it")
            return function(*args, **kwargs)

        # Finalizers would run in the middle of the function, and pass for a part of it.
        with system.gc_paused(), changed(unobserved=unobserved):
            set_hook(hook)
            try:
                return function(*args, **kwargs)
            finally:
                if get_hook() is hook:
                    set_hook(None)
                else:
                    self._sources.give_up("a debugger kept Lionet from observing it")

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        module = frame.f_globals.get("__name__")
        origin = self._origins.get(module) or self._origins.setdefault(module, self._sources.origin_of(module))
        if origin is Origin.TRUSTED or self._output is not None or context.paused is not None:
            return None
        if origin is Origin.OUTPUT or _is_printing(frame):
            self._output, frame.f_trace_lines = frame, False
            return self._on_event
        if origin is Origin.LIBRARY and frame.f_back not in self.observed and not self._sources.knows(frame.f_code):
            return None
        self.observed[frame] = accesses_by_line(frame.f_code)
        self._sources.enter(frame.f_code, frame.f_locals, is_library=origin is Origin.LIBRARY)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, result: object) -> Any:
        if event == "line" and frame in self.observed:
            self._read(frame, self.observed[frame].get(frame.f_lineno, []))
        elif event == "return":
            self.observed.pop(frame, None)
            if frame is self._output:
                self._output = None
                if isinstance(result, ModuleType) and frame.f_back in self.observed:  # from `import_module`
                    self._sources.add(result.__name__, result)
        return self._on_event

    def _on_profile_event(self, frame: FrameType, event: str, result: object) -> None:
        if event == "return":
            self._on_event(frame, event, result)
        elif event == "call" and self._on_call(frame, event, None) and frame in self.observed:
            self._read(frame, all_accesses(frame.f_code))

    def _read(self, frame: FrameType, accesses: list[AccessChain]) -> None:
        self._lines_left -= 1
        if self._lines_left < 0:
            self._sources.give_up(f"it runs more than {MAX_LINES:,} lines of Python")
        elif accesses:
            chains.read(self._sources, accesses, frame.f_globals, frame.f_locals)


class _Unobserved:
    """Not written with `contextlib`, whose lines may have to be observed."""

    def __init__(self, items: Sequence[object], apart_from: object) -> None:
        self._items, self._apart_from = items, apart_from
        self._removed: list[tuple[Any, Callable[[Any], None]]] = []

    def __enter__(self) -> None:
        hooks: list[Any] = [(sys.gettrace(), sys.settrace), (sys.getprofile(), sys.setprofile)]
        for hook, set_hook in hooks:
            if isinstance(observer := getattr(hook, "__self__", None), Observer):
                set_hook(None)  # first, since the check is faster so
                if observer.built_in.passes(self._items, self._apart_from):
                    self._removed.append((hook, set_hook))
                else:
                    set_hook(hook)

    def __exit__(self, *_: object) -> None:
        for hook, set_hook in self._removed:
            set_hook(hook)


def unobserved(*items: object, apart_from: object = None) -> AbstractContextManager[None]:
    """Take the observer off inside a block, which must tell the recorder what it depends on.

    The observer stays on if any of `items` may lead to the user's code, in another way than through `apart_from`.
    """
    return _Unobserved(items, apart_from)


def _is_printing(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name in ("write", "flush") and code.co_argcount:
        return is_output(frame.f_locals[code.co_varnames[0]])
    return code.co_name in _LOGGING and frame.f_globals.get("__name__") == "logging"
