"""The heartbeat. A rank that has waited half the timeout requests every rank's status, and checks them at its end."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from lionet._distributed.mismatch import by_rank, name_ranks
from lionet._distributed.process_group import ProcessGroup
from lionet._host.errors import DistributedError, is_own_file

BUSY_TIMEOUTS = 10  # timeouts, for a rank that is visibly at work: computing, compiling, loading or saving

_LONGEST_TICK = 0.25  # of a longer pause, this process was suspended itself, perhaps along with the whole job
_BUSY_FRACTION = 0.02  # of a processor, which is low because the machine may be overloaded
_SAMPLE_SECONDS = 0.25


class RankStatus(NamedTuple):
    doing: str  # if the rank waits for others
    waited: float
    is_leaving: bool
    is_working: bool
    line: str  # of the user's program


class Heartbeat:
    def __init__(self, group: ProcessGroup, timeout: float) -> None:
        self._group, self._timeout = group, timeout
        self._doing, self._waited, self._is_leaving = "", 0.0, False
        self._statuses: dict[int, RankStatus] = {}
        self._sample = time.monotonic(), 0.0
        self._is_computing = True
        group.handlers["ping"] = lambda asker, _: group.send(asker, "status", self._status())
        group.handlers["status"] = lambda rank, fields: self._statuses.update({rank: RankStatus(*fields)})

    @contextmanager
    def waiting(self, doing: str, is_leaving: bool) -> Iterator[Callable[[], None]]:
        """Gives a function to call now and then, which raises once the wait has timed out."""
        ticked_at, halves = time.monotonic(), 0

        def tick() -> None:
            nonlocal ticked_at, halves
            now = time.monotonic()
            self._waited += min(now - ticked_at, _LONGEST_TICK)
            ticked_at = now
            if self._waited >= (halves + 1) * self._timeout / 2:
                halves += 1
                if halves > 1:
                    self._diagnose(halves / 2)
                self._statuses.clear()
                for rank in range(self._group.size):
                    self._group.send(rank, "ping", None)

        self._doing, self._waited, self._is_leaving = doing, 0.0, is_leaving
        try:
            yield tick
        finally:
            self._doing = ""

    def _diagnose(self, timeouts: float) -> None:
        group, statuses = self._group, dict(sorted(self._statuses.items()))
        waited = f"Rank {group.rank} {self._doing} and has waited {self._waited:.0f} s; LIONET_TIMEOUT sets how long."
        if silent := [rank for rank in range(group.size) if rank not in statuses]:
            raise DistributedError(f"{name_ranks(silent)} stopped answering: suspended, frozen or cut off. {waited}")
        if self._is_leaving:  # the others may have work of their own
            return
        may_wait = timeouts < BUSY_TIMEOUTS
        if late := {rank: status for rank, status in statuses.items() if not status.doing}:
            idle = {rank: status for rank, status in late.items() if not status.is_working}
            if idle or not may_wait:
                places = by_rank((rank, f"at {status.line}") for rank, status in (idle or late).items())
                state = "idle" if idle else "still busy"
                names = name_ranks(idle or late)
                raise DistributedError(f"{names} stopped answering: alive, but {state}. {waited}{places}")
            return
        waiting = [status for status in statuses.values() if not status.is_leaving]
        is_transfer = len({status.doing for status in waiting}) == 1  # a slow network
        if not may_wait or not (is_transfer or any(status.waited < self._timeout / 4 for status in waiting)):
            places = by_rank((rank, f"{status.doing}, at {status.line}") for rank, status in statuses.items())
            raise DistributedError(f"the ranks wait for one another. {waited}{places}")

    def _status(self) -> RankStatus:
        now, used = time.monotonic(), time.process_time() - time.thread_time()
        if now - self._sample[0] >= _SAMPLE_SECONDS:
            self._is_computing = used - self._sample[1] > _BUSY_FRACTION * (now - self._sample[0])
            self._sample = now, used
        line, is_in_lionet = _user_line(sys._current_frames().get(threading.main_thread().ident or 0))
        return RankStatus(self._doing, self._waited, self._is_leaving, self._is_computing or is_in_lionet, line)


def _user_line(frame: FrameType | None) -> tuple[str, bool]:
    """The innermost line of the user's, and whether that is in a call of Lionet."""
    is_in_lionet = False
    while frame is not None:
        file = frame.f_code.co_filename
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if is_own_file(file):
            is_in_lionet = True
        elif package not in sys.stdlib_module_names and "site-packages" not in file:
            return f"{Path(file).name}:{frame.f_lineno}", is_in_lionet
        frame = frame.f_back
    return "a line of a library", is_in_lionet
