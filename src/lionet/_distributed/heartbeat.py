"""The deadline. A rank that has waited for half of it asks all ranks where they are, and judges them at its end."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from lionet._distributed.mismatch import by_rank, named
from lionet._distributed.process_group import ProcessGroup
from lionet._host.errors import DistributedError, is_own_file

PATIENCE = 10  # deadlines, for a rank that is visibly at work: computing, compiling, loading or saving

_LONGEST_TICK = 0.25  # of a longer pause, this process was suspended itself, perhaps along with the whole job
_WORKING_SHARE = 0.02  # of a processor, which is low because the machine may be overloaded
_SAMPLE_SECONDS = 0.25


class RankStatus(NamedTuple):
    doing: str  # if the rank waits for others
    waited: float
    is_leaving: bool
    is_working: bool
    line: str  # of the user's program


class Heartbeat:
    def __init__(self, group: ProcessGroup, deadline: float) -> None:
        self._group, self._deadline = group, deadline
        self._doing, self._waited, self._is_leaving = "", 0.0, False
        self._answers: dict[int, RankStatus] = {}
        self._sample = time.monotonic(), 0.0
        self._is_computing = True
        group.handlers["where"] = lambda asker, _: group.send(asker, "here", self._status())
        group.handlers["here"] = self._answers.__setitem__

    @contextmanager
    def waiting(self, doing: str, is_leaving: bool) -> Iterator[Callable[[], None]]:
        """Gives a function to call now and then, which raises once the wait is in vain."""
        ticked_at, halves = time.monotonic(), 0

        def tick() -> None:
            nonlocal ticked_at, halves
            now = time.monotonic()
            self._waited += min(now - ticked_at, _LONGEST_TICK)
            ticked_at = now
            if self._waited >= (halves + 1) * self._deadline / 2:
                halves += 1
                if halves > 1:
                    self._judge(halves / 2)
                self._answers.clear()
                for rank in range(self._group.size):
                    self._group.send(rank, "where", None)

        self._doing, self._waited, self._is_leaving = doing, 0.0, is_leaving
        try:
            yield tick
        finally:
            self._doing = ""

    def _judge(self, deadlines: float) -> None:
        group, answers = self._group, dict(sorted(self._answers.items()))
        waited = f"Rank {group.rank} {self._doing} and has waited {self._waited:.0f} s; LIONET_TIMEOUT sets how long."
        if silent := [rank for rank in range(group.size) if rank not in answers]:
            raise DistributedError(f"{named(silent)} stopped answering: suspended, frozen or cut off. {waited}")
        if self._is_leaving:  # the others may have work of their own
            return
        is_patient = deadlines < PATIENCE
        if late := {rank: answer for rank, answer in answers.items() if not answer.doing}:
            idle = {rank: answer for rank, answer in late.items() if not answer.is_working}
            if idle or not is_patient:
                places = by_rank((rank, f"at {answer.line}") for rank, answer in (idle or late).items())
                state = "idle" if idle else "still busy"
                raise DistributedError(f"{named(idle or late)} stopped answering: alive, but {state}. {waited}{places}")
            return
        waiting = [answer for answer in answers.values() if not answer.is_leaving]
        is_transfer = len({answer.doing for answer in waiting}) == 1  # a slow network
        if not is_patient or not (is_transfer or any(answer.waited < self._deadline / 4 for answer in waiting)):
            places = by_rank((rank, f"{answer.doing}, at {answer.line}") for rank, answer in answers.items())
            raise DistributedError(f"the ranks wait for one another. {waited}{places}")

    def _status(self) -> RankStatus:
        now, used = time.monotonic(), time.process_time() - time.thread_time()
        if now - self._sample[0] >= _SAMPLE_SECONDS:
            self._is_computing = used - self._sample[1] > _WORKING_SHARE * (now - self._sample[0])
            self._sample = now, used
        line, is_in_lionet = _place(sys._current_frames().get(threading.main_thread().ident or 0))
        return RankStatus(self._doing, self._waited, self._is_leaving, self._is_computing or is_in_lionet, line)


def _place(frame: FrameType | None) -> tuple[str, bool]:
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
