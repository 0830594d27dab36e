"""The link over MPI. One thread makes all the calls, none of which blocks, so every wait can sleep and can end."""

import hashlib
import math
import pickle
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from lionet._distributed.heartbeat import Heartbeat
from lionet._distributed.mismatch import disagreement
from lionet._distributed.process_group import REPLY, ProcessGroup
from lionet._engine.core.dtypes import Array
from lionet._host.errors import DistributedError

_Result = TypeVar("_Result")

_HEADER = np.dtype([("fingerprint", np.uint64), ("weight", np.float64)])
_PIECE_BYTES = 1 << 30  # MPI counts in 32 bits
_MOVING_SECONDS = 4e-5  # a poll that costs more than this has moved data, so there may be more at once
_POLLING_SECONDS = 2e-4  # before the first nap, the shortest of which outlasts a small exchange
_LONGEST_NAP = 2e-3
_IDLE_NAP = 0.05  # with nothing to do but answer a roll call


class MpiProcessGroup(ProcessGroup):
    def __init__(self, mpi: Any, deadline: float) -> None:
        self._mpi = mpi
        self._comm = mpi.COMM_WORLD.Dup()  # so that a program's own messages never mix with these
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        super().__init__()
        self._fault: BaseException | None = None  # after the first, nothing can be trusted to line up
        self._collectives = 0
        self._doing = ""
        self._empty_poll_seconds = math.inf  # the least so far, which depends on the library and the network
        self._left: dict[int, int] = {}  # by each rank that has left, how many collectives it had joined
        self._sending: list[tuple[Any, bytes]] = []
        self._arriving: dict[int, deque[tuple[Any, Array]]] = defaultdict(deque)
        self._heartbeat = Heartbeat(self, deadline)
        self.handlers["left"] = self._left.__setitem__
        self._own_topics = set(self.handlers)
        self._tasks: queue.SimpleQueue[tuple[str, Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="lionet-link", daemon=True)
        self._thread.start()

    def submit(self, what: str, work: Callable[[], _Result], weight: float | None = None) -> Future[_Result]:
        def collective() -> _Result:
            self._agree(what, weight)
            return work()

        return self._enqueue(what, collective)

    def run_p2p(self, what: str, work: Callable[[], _Result]) -> _Result:
        return self._enqueue(what, work).result()

    @property
    def has_left(self) -> bool:
        return not self._thread.is_alive()

    def leave(self) -> None:
        """Tell the others, and go on answering them until all have left."""

        def work() -> None:
            self._say_goodbye()
            self._wait(lambda: len(self._left) == self.size and not self._sending, is_leaving=True)
            for source, _ in self._mailbox:
                raise DistributedError(f"rank {source} sent a tensor or a gradient that rank {self.rank} never took")

        self.run_p2p("is at the end of its program", work)
        self._tasks.put(None)
        self._thread.join()

    def outlast_first(self, seconds: float) -> None:
        """Leave without a check of any kind, and give rank 0 that long to end its program."""
        ends_at = time.monotonic() + seconds
        self._tasks.put(("", self._say_goodbye, Future()))
        while 0 not in self._left and time.monotonic() < ends_at:
            time.sleep(_IDLE_NAP)

    def _enqueue(self, what: str, work: Callable[[], _Result]) -> Future[_Result]:
        if self.has_left:
            raise DistributedError(f"rank {self.rank} has left its job")
        future: Future[_Result] = Future()
        self._tasks.put((what.partition("\n")[0], work, future))
        return future

    # The link's thread

    def _serve(self) -> None:
        while True:
            is_busy = self._sending or any(self._arriving.values()) or self.handlers.keys() != self._own_topics
            try:
                task = self._tasks.get(timeout=_LONGEST_NAP / 4 if is_busy and not self._fault else _IDLE_NAP)
            except queue.Empty:
                task = ("", self._poll, Future())
            if task is None:
                return
            self._doing, work, future = task
            try:
                if self._fault is None:
                    with np.errstate(all="ignore"):
                        future.set_result(work())
                else:
                    self._poll()  # a rank that knows of a fault still answers
            except BaseException as error:
                self._fault = self._fault or error
            if self._fault is not None and not future.done():
                future.set_exception(self._fault)
            del task, work, future  # they hold buffers

    def _say_goodbye(self) -> None:
        for rank in range(self.size):
            self.send(rank, "left", self._collectives)

    def _agree(self, what: str, weight: float | None) -> None:
        """Make sure that all ranks mean the same collective, which MPI takes on trust."""
        self._collectives += 1
        fingerprint = int.from_bytes(hashlib.blake2b(what.encode(), digest_size=8).digest())
        own = np.array([(fingerprint, math.nan if weight is None else weight)], _HEADER)
        headers = np.empty(self.size, _HEADER)
        request = self._comm.Iallgather(own.view(np.uint8), headers.view(np.uint8))
        self.bytes_sent += own.nbytes * (self.size - 1)

        def have_all_come() -> bool:
            for rank, joined in self._left.items():
                if joined < self._collectives:
                    raise self._abandoned_by(rank)
            return bool(request.Test())

        self._wait(have_all_come)
        if (headers["fingerprint"] != fingerprint).any():
            raise DistributedError(disagreement(self.all_to_all([what] * self.size)))
        mean = headers["weight"].mean()
        self.weights = headers["weight"] / mean if mean > 0 else np.ones(self.size)

    def _abandoned_by(self, rank: int) -> DistributedError:
        return DistributedError(
            f"rank {rank} has exited, while rank {self.rank} {self._doing} and needs it for that. "
            "All ranks must take the same number of steps."
        )

    def all_reduce(self, array: Array, operation: str = "sum") -> None:
        for piece in _pieces(array):
            self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, piece, getattr(self._mpi, operation.upper())).Test)
        self.bytes_sent += 2 * array.nbytes * (self.size - 1) // self.size  # by reduce-scatter and all-gather

    def broadcast_array(self, array: Array, root: int) -> None:
        for piece in _pieces(array):
            self._wait(self._comm.Ibcast(piece.view(np.uint8), root).Test)
        self.bytes_sent += array.nbytes * (self.size - 1) // self.size  # on average, since ranks pass it on

    def send(self, rank: int, topic: Hashable, item: object) -> None:
        if rank == self.rank:
            super().send(rank, topic, item)
        else:
            data = pickle.dumps((topic, item), protocol=5)
            self._sending.append((self._comm.Isend([data, self._mpi.BYTE], rank), data))
            self.bytes_sent += len(data)

    def receive(self, rank: int, topic: Hashable) -> Any:
        def has_come() -> bool:
            is_here = (rank, topic) in self._mailbox
            if not is_here and rank in self._left and topic != REPLY:
                raise self._abandoned_by(rank)
            return is_here

        if rank != self.rank:
            self._wait(has_come)
        return super().receive(rank, topic)

    def _poll(self) -> None:
        """Move messages on, and deliver those that have arrived whole."""
        status = self._mpi.Status()
        while message := self._comm.Improbe(status=status):
            data = np.empty(status.Get_count(), np.uint8)
            self._arriving[status.Get_source()].append((message.Irecv(data), data))
        for source, arriving in self._arriving.items():
            while arriving and arriving[0][0].Test():
                self._deliver(source, *pickle.loads(arriving.popleft()[1].data))
        self._sending = [sending for sending in self._sending if not sending[0].Test()]

    def _wait(self, is_done: Callable[[], bool], is_leaving: bool = False) -> None:
        """Poll, with naps that grow with the time for which nothing has moved."""
        with self._heartbeat.waiting(self._doing, is_leaving) as keep_deadline:
            moved_at, was_moving = time.monotonic(), False
            while True:
                before = time.thread_time()
                self._poll()
                if is_done():
                    return
                cost = time.thread_time() - before
                is_moving = cost > max(_MOVING_SECONDS, 4 * self._empty_poll_seconds)
                self._empty_poll_seconds = min(self._empty_poll_seconds, cost)
                keep_deadline()
                if is_moving and was_moving:  # the first poll after a nap is slow for its cold caches
                    moved_at = time.monotonic()
                was_moving = is_moving
                waited = time.monotonic() - moved_at
                if not is_moving and waited > _POLLING_SECONDS:
                    time.sleep(min(waited / 8, _LONGEST_NAP))


def _pieces(array: Array) -> Iterator[Array]:
    flat, length = array.reshape(-1, copy=False), _PIECE_BYTES // array.itemsize
    return (flat[start : start + length] for start in range(0, flat.size, length))
