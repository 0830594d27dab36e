"""The captures of one compiled function, looked up by its arguments and their guards."""

import itertools
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from lionet._compile.call import Call
from lionet._compile.capture import Capture
from lionet._compile.programs import ProgramCache
from lionet._host import settings, system
from lionet._host.errors import RecompileWarning

MAX_CAPTURES = 32  # kept for each function; the least recently used goes first
# Those for further shapes are kept too if they share generic kernels, up to this many, and this much memory in all.
MAX_SHAPES = 256
MAX_BYTES = 256 << 20
CAPTURES_BEFORE_WARNING = 8


class CaptureCache:
    def __init__(self, function: Callable[..., Any], memory_limit: int | None = None) -> None:
        self.memory_limit = memory_limit
        self.causes: deque[str] = deque(maxlen=CAPTURES_BEFORE_WARNING)  # of the latest captures
        self._unexpected = 0
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._clock = itertools.count()
        self.clear()

    def clear(self) -> None:
        self._captures: dict[Hashable, list[Capture]] = {}  # by arguments; the last one used first
        self._programs = ProgramCache(self.memory_limit)

    def capture_for(self, call: Call) -> Capture:
        """A capture whose guards hold for this call. If there is none, the function is traced."""
        known = self._captures.get(call.key)
        if known and known[0].holds():
            known[0].last_use = next(self._clock)
            return known[0]
        with _capturing.lock:
            known = self._captures.get(call.key, [])
            for capture in known:  # the first one too, which another thread may have made meanwhile
                if capture.holds():
                    capture.last_use = next(self._clock)
                    self._captures[call.key] = [capture, *(other for other in known if other is not capture)]
                    return capture
            cause = known[0].why_outdated() if known else f"it was called with {call.describe()}"
            if settings.debugging("recapture"):
                print(f"lionet: capturing {self._name}() because {cause}", file=sys.stderr)
            with system.gc_paused():  # a graph is tens of thousands of objects, none of them garbage
                capture = Capture(self._function, self._name, call, self._programs)
            is_new_shape = not known and any(call.differs_only_in_shapes(key) for key in self._captures)
            capture.is_light = is_new_shape and capture.device.has_generic_kernels
            capture.last_use = next(self._clock)
            self._captures[call.key] = [capture, *(old for old in known if old.limitation is None)]
            self._evict()
            self._report(cause, is_expected=capture.is_light)
            return capture

    def _evict(self) -> None:
        while self._is_full():
            key = min(self._captures, key=lambda key: self._captures[key][-1].last_use)
            self._captures[key] = self._captures[key][:-1]
            if not self._captures[key]:
                del self._captures[key]

    def _is_full(self) -> bool:
        captures = [capture for known in self._captures.values() for capture in known]
        if len(captures) <= MAX_CAPTURES:
            return False
        light = [capture for capture in captures if capture.is_light]
        too_many = len(light) > MAX_SHAPES or len(captures) - len(light) > MAX_CAPTURES
        return too_many or sum(capture.nbytes for capture in captures) > MAX_BYTES

    def _report(self, cause: str, *, is_expected: bool) -> None:
        self.causes.append(cause)
        self._unexpected += not is_expected
        if self._unexpected == CAPTURES_BEFORE_WARNING and not is_expected:
            warnings.warn(
                f"{self._name}() has been captured {CAPTURES_BEFORE_WARNING} times, now because {cause}, and "
                f"before that because {self.causes[-2]}. Pass what changes as a tensor.",
                RecompileWarning,
                stacklevel=4,
            )


class _Capturing:
    """One capture at a time: initialising layers and building programs are not safe to interleave."""

    def __init__(self) -> None:
        self.renew()
        system.around_fork(lambda: None, lambda: None, self.renew)

    def renew(self) -> None:
        self.lock = threading.RLock()


_capturing = _Capturing()
