"""Deferring Ctrl-C and SIGTERM while state is half written."""

import importlib
from types import FrameType
from typing import Any

# The `signal` module wraps these same functions in conversions that take ten times as long, at every step.
_signal = importlib.import_module("_signal")


class uninterrupted:
    """Deliver a Ctrl-C that arrives inside the block at the block's end."""

    __slots__ = ("_arrived", "_handler")
    _number: int = _signal.SIGINT

    def __enter__(self) -> None:
        self._arrived: list[FrameType | None] = []
        self._handler: Any = _signal.getsignal(self._number)
        if callable(self._handler):
            try:
                _signal.signal(self._number, self._note)
            except ValueError:  # only the main thread sets handlers, and only it is interrupted
                self._handler = None

    def _note(self, _: int, frame: FrameType | None) -> None:
        self._arrived.append(frame)

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            _signal.signal(self._number, self._handler)
            if self._arrived:
                self._handler(self._number, self._arrived[0])


class deferring_sigterm(uninterrupted):
    """The same for SIGTERM, if the program has a handler for it."""

    __slots__ = ()
    _number = _signal.SIGTERM
