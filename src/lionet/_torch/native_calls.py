"""Calls of native functions during a trace that leave no mark in its graph, such as those of clocks."""

import datetime
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np
import torch

from lionet._torch.callers import is_called_by_user

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_IMPURE = {
    *(getattr(time, clock + unit) for clock in _CLOCKS for unit in ("", "_ns")),
    *(time.localtime, time.gmtime, time.strftime, datetime.datetime.now, datetime.datetime.today, datetime.date.today),
    *(open, np.fromfile, os.stat, os.listdir, os.urandom),
}


class NativeCalls:
    """What Python's profile hook has reported. The observer of `ln.compile` would take all of PyTorch for impure."""

    def __init__(self) -> None:
        self.impure: str | None = None  # the name of a function that may give another result next time
        self.calls_next = False
        self.seeds = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A profiler that holds the hook keeps it, since a native one cannot be put back."""
        is_free = sys.getprofile() is None
        try:
            if is_free:
                sys.setprofile(self._on_event)
            yield
        finally:
            if is_free:
                sys.setprofile(None)

    @contextmanager
    def paused(self) -> Iterator[None]:
        is_watching = sys.getprofile() == self._on_event
        try:
            if is_watching:
                sys.setprofile(None)
            yield
        finally:
            if is_watching:
                sys.setprofile(self._on_event)

    def _on_event(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        name, owner = function.__name__, type(function.__self__)
        if name == "manual_seed" and issubclass(owner, torch.Generator):
            self.seeds = True
        elif function is next:
            self.calls_next |= frame.f_globals.get("__name__") != "contextlib" and is_called_by_user(frame)
        elif (function in _IMPURE or (name.startswith("read") and issubclass(owner, io.IOBase))) and not self.impure:
            self.impure = function.__qualname__ if is_called_by_user(frame) else None
