"""Graceful shutdown: deferring Ctrl-C and SIGTERM until a program has saved its work."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

_ECHO_SECONDS = 1.0  # a launcher may pass on a Ctrl-C that the terminal has sent already


class StopRequests:
    """Inside the block, a signal is only noted until `deliver` or the block's end. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.pending: int | None = None
        self._arrival = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other may set handlers
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.pending is None:
            self.pending, self._arrival = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._arrival > _ECHO_SECONDS:
            self.pending = number
            self.deliver()

    def deliver(self) -> None:
        """Do what the signal would have done. This returns only if the program's own handler does."""
        number, self.pending = self.pending, None
        if number is None:
            return
        if not callable(self._handlers[number]):
            raise SystemExit(128 + number)  # the status that shells give to a signal
        self._handlers[number](number, None)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if kind is None:
            self.deliver()
