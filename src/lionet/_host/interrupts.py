"""Deferring Ctrl-C while state is half written."""

import importlib
from types import FrameType
from typing import Any

# The `signal` module wraps these same functions in conversions that take ten times as long, at every step.
_signal = importlib.import_module("_signal")


class uninterrupted:
    """Deliver a Ctrl-C that arrives inside the block at the block's end."""

    __slots__ = ("_arrived", "_handler")

    def __enter__(self) -> None:
        self._arrived: list[FrameType | None] = []
        self._handler: Any = _signal.getsignal(_signal.SIGINT)
        if callable(self._handler):
            try:
                _signal.signal(_signal.SIGINT, self._note)
            except ValueError:  # only the main thread sets handlers, and only it is interrupted
                self._handler = None

    def _note(self, _: int, frame: FrameType | None) -> None:
        self._arrived.append(frame)

    def __exit__(self, *_: object) -> None:
        if callable(self._handler):
            _signal.signal(_signal.SIGINT, self._handler)
            if self._arrived:
                self._handler(_signal.SIGINT, self._arrived[0])
