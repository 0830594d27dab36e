"""The process group over MPI. One thread makes all the calls, none of which blocks, so waits can sleep and time out."""

import hashlib
import math
import queue
import threading
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from lionet._distributed import messages
from lionet._distributed.heartbeat import Heartbeat
from lionet._distributed.mismatch import describe_mismatch
from lionet._distributed.process_group import REPLY, ProcessGroup
from lionet._distributed.sharding import local_sizes
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo
from lionet._host.errors import DistributedError

_Result = TypeVar("_Result")

_HEADER = np.dtype(
    [("fingerprint", np.uint64), ("samples", np.float64), ("is_inferred", np.bool_), ("elements", np.int64)]
)
_UNKNOWN_COUNTS = (
    "DistOpt cannot tell how many samples each rank has, so all ranks count the same, which is exact only for equal "
    "local batches. Pass samples=len(batch) to minimize() or apply()."
)
_CHUNK_BYTES = 1 << 30  # MPI counts in 32 bits
_LAST_CHUNK, _EARLIER_CHUNK = 0, 1  # the tags of a message's parts
_MOVING_SECONDS = 4e-5  # a poll that costs more than this has moved data, so there may be more at once
_POLLING_SECONDS = 2e-4  # before the first sleep, the shortest of which outlasts a small exchange
_LONGEST_SLEEP = 2e-3
_IDLE_SLEEP = 0.05  # with nothing to do but respond to heartbeat requests


class MpiProcessGroup(ProcessGroup):
    def __init__(self, mpi: Any, timeout: float) -> None:
        self._mpi = mpi
        self._comm = mpi.COMM_WORLD.Dup()  # so that a program's own messages never mix with these
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        super().__init__()
        self._fault: BaseException | None = None  # after the first, nothing can be trusted to line up
        self._collectives = 0
        self._doing = ""
        self._empty_poll_seconds = math.inf  # the least so far, which depends on the library and the network
        self._left: dict[int, int] = {}  # by each rank that has left, how many collectives it had joined
        self._sending: list[tuple[Any, Array]] = []
        self._arriving: dict[int, deque[tuple[Any, Array, int]]] = defaultdict(deque)  # requests, chunks and tags
        self._arrived: dict[int, list[Array]] = defaultdict(list)  # the chunks so far of each rank's next message
        self._heartbeat = Heartbeat(self, timeout)
        self.handlers["left"] = self._left.__setitem__
        self._own_topics = set(self.handlers)
        self._tasks: queue.SimpleQueue[tuple[str, Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="lionet-mpi", daemon=True)
        self._thread.start()

    def submit(self, what: str, work: Callable[[], _Result], batch: BatchInfo | None = None) -> Future[_Result]:
        def collective() -> _Result:
            self._handshake(what, batch)
            return work()

        return self._enqueue(what, collective)

    def run_p2p(self, what: str, work: Callable[[], _Result]) -> _Result:
        return self._enqueue(what, work).result()

    def leave(self) -> None:
        def work() -> None:
            self._announce_exit()
            self._wait(lambda: len(self._left) == self.size and not self._sending, is_leaving=True)
            for source, _ in self._mailbox:
                raise DistributedError(f"rank {source} sent a tensor or a gradient that rank {self.rank} never took")

        if self._thread.is_alive():
            self.run_p2p("is at the end of its program", work)
            self._tasks.put(None)
            self._thread.join()

    def wait_for_rank_zero(self, seconds: float) -> None:
        ends_at = time.monotonic() + seconds
        self._tasks.put(("", self._announce_exit, Future()))
        while 0 not in self._left and time.monotonic() < ends_at:
            time.sleep(_IDLE_SLEEP)

    def _enqueue(self, what: str, work: Callable[[], _Result]) -> Future[_Result]:
        if not self._thread.is_alive():
            raise DistributedError(f"rank {self.rank} has left its job")
        future: Future[_Result] = Future()
        self._tasks.put((what.partition("\n")[0], work, future))
        return future

    # The communication thread

    def _serve(self) -> None:
        while True:
            is_busy = self._sending or any(self._arriving.values()) or self.handlers.keys() != self._own_topics
            try:
                task = self._tasks.get(timeout=_LONGEST_SLEEP / 4 if is_busy and not self._fault else _IDLE_SLEEP)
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

    def _announce_exit(self) -> None:
        for rank in range(self.size):
            self.send(rank, "left", self._collectives)

    def _handshake(self, what: str, batch: BatchInfo | None) -> None:
        """Check that all ranks mean the same collective, which MPI takes on trust, and exchange their sample counts."""
        self._collectives += 1
        fingerprint = int.from_bytes(hashlib.blake2b(what.encode(), digest_size=8).digest())
        counts = (batch.samples, batch.is_inferred, batch.elements) if batch else (math.nan, False, 0)
        own = np.array([(fingerprint, *counts)], _HEADER)
        headers = np.empty(self.size, _HEADER)
        request = self._comm.Iallgather(own.view(np.uint8), headers.view(np.uint8))
        self.bytes_sent += own.nbytes * (self.size - 1)

        def have_all_arrived() -> bool:
            for rank, joined in self._left.items():
                if joined < self._collectives:
                    raise self._exited_error(rank)
            return bool(request.Test())

        self._wait(have_all_arrived)
        if (headers["fingerprint"] != fingerprint).any():
            raise DistributedError(describe_mismatch(self.all_to_all([what] * self.size)))
        samples = headers["samples"]
        is_known = samples.sum() > 0
        # An input's length need not be its number of samples, so it counts only if a loader could have split them so.
        # Equal lengths of unequal inputs may be those of a time axis.
        if headers["is_inferred"].any():
            is_known = is_known and tuple(samples) == local_sizes(int(samples.sum()), self.size)
            if self.rank == 0 and (not is_known or (np.ptp(headers["elements"]) and not np.ptp(samples))):
                warnings.warn(_UNKNOWN_COUNTS, RuntimeWarning, stacklevel=1)
        self.weights = samples / samples.mean() if is_known else np.ones(self.size)

    def _exited_error(self, rank: int) -> DistributedError:
        return DistributedError(
            f"rank {rank} has exited, while rank {self.rank} {self._doing} and needs it for that. "
            "All ranks must take the same number of steps."
        )

    def all_reduce(self, array: Array) -> None:
        for chunk in _chunks(array):
            self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, chunk, self._mpi.SUM).Test)
        self.bytes_sent += 2 * array.nbytes * (self.size - 1) // self.size  # by reduce-scatter and all-gather

    def broadcast_array(self, array: Array, root: int) -> None:
        for chunk in _chunks(array):
            self._wait(self._comm.Ibcast(chunk.view(np.uint8), root).Test)
        self.bytes_sent += array.nbytes * (self.size - 1) // self.size  # on average, since ranks pass it on

    def send(self, rank: int, topic: Hashable, item: object) -> None:
        if rank == self.rank:
            super().send(rank, topic, item)
        else:
            data = messages.encode((topic, item))
            chunks = list(_chunks(data))
            for chunk in chunks:
                tag = _LAST_CHUNK if chunk is chunks[-1] else _EARLIER_CHUNK
                self._sending.append((self._comm.Isend([chunk, self._mpi.BYTE], rank, tag), chunk))
            self.bytes_sent += data.size

    def receive(self, rank: int, topic: Hashable) -> Any:
        def has_arrived() -> bool:
            is_here = (rank, topic) in self._mailbox
            if not is_here and rank in self._left and topic != REPLY:
                raise self._exited_error(rank)
            return is_here

        if rank != self.rank:
            self._wait(has_arrived)
        return super().receive(rank, topic)

    def _poll(self) -> None:
        """Move messages on, and deliver those that have arrived whole."""
        status = self._mpi.Status()
        while message := self._comm.Improbe(status=status):
            data = np.empty(status.Get_count(), np.uint8)
            self._arriving[status.Get_source()].append((message.Irecv([data, self._mpi.BYTE]), data, status.Get_tag()))
        for source, arriving in self._arriving.items():
            while arriving and arriving[0][0].Test():
                self._take_chunk(source, *arriving.popleft()[1:])
        self._sending = [sending for sending in self._sending if not sending[0].Test()]

    def _take_chunk(self, source: int, chunk: Array, tag: int) -> None:
        self._arrived[source].append(chunk)
        if tag == _LAST_CHUNK:
            chunks = self._arrived.pop(source)
            self._deliver(source, *messages.decode(np.concatenate(chunks) if len(chunks) > 1 else chunk))

    def _wait(self, is_done: Callable[[], bool], is_leaving: bool = False) -> None:
        """Poll, with sleeps that grow with the time for which nothing has moved."""
        with self._heartbeat.waiting(self._doing, is_leaving) as check_timeout:
            moved_at, was_moving = time.monotonic(), False
            while True:
                before = time.thread_time()
                self._poll()
                if is_done():
                    return
                cost = time.thread_time() - before
                is_moving = cost > max(_MOVING_SECONDS, 4 * self._empty_poll_seconds)
                self._empty_poll_seconds = min(self._empty_poll_seconds, cost)
                check_timeout()
                if is_moving and was_moving:  # the first poll after a sleep is slow for its cold caches
                    moved_at = time.monotonic()
                was_moving = is_moving
                waited = time.monotonic() - moved_at
                if not is_moving and waited > _POLLING_SECONDS:
                    time.sleep(min(waited / 8, _LONGEST_SLEEP))


def _chunks(array: Array) -> Iterator[Array]:
    flat, length = array.reshape(-1, copy=False), _CHUNK_BYTES // array.itemsize
    return (flat[start : start + length] for start in range(0, flat.size, length))
