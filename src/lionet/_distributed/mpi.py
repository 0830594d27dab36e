"""The process group over MPI. No call of it blocks, so waits can sleep and time out.

A communication thread makes the calls. But waking it takes as long as a small collective does, so a caller that would
only wait for it does the collective itself, provided that the other ranks are ready.
"""

import contextlib
import hashlib
import math
import queue
import struct
import threading
import time
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lionet._distributed import messages, shared_memory
from lionet._distributed.heartbeat import Heartbeat
from lionet._distributed.mismatch import describe_mismatch
from lionet._distributed.process_group import REPLY, ProcessGroup
from lionet._distributed.sharding import local_sizes
from lionet._engine.core import Array
from lionet._engine.core.batch import BatchInfo
from lionet._host.errors import DistributedError
from lionet._host.interrupts import deferring_sigterm, uninterrupted

_Result = TypeVar("_Result")

_HEADER = struct.Struct("<8sd?q")  # a collective's fingerprint, and a batch's samples, is_inferred and elements
_UNKNOWN_COUNTS = (
    "DistOpt cannot tell how many samples each rank has, so all ranks count the same, which is exact only for equal "
    "local batches. Pass samples=len(batch) to minimize() or apply()."
)
_CHUNK_BYTES = 1 << 30  # MPI counts in 32 bits
_LAST_CHUNK, _EARLIER_CHUNK = 0, 1  # the tags of a message's parts
_MOVING_SECONDS = 4e-5  # a poll that costs more than this has moved data, so there may be more at once
_POLLING_SECONDS = 2e-4  # before the first sleep, the shortest of which outlasts a small exchange
_READY_SECONDS = 1e-3  # for which a caller polls for the other ranks, before it leaves the wait to the thread
_LONGEST_SLEEP = 2e-3
_IDLE_SLEEP = 0.05  # with nothing to do but respond to heartbeat requests


class _Handshake(NamedTuple):
    """The all-gather of headers that begins a collective."""

    what: str
    request: Any
    own: bytes
    headers: bytearray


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
        self._shared_sums: shared_memory.SharedSums | None = None
        self._heartbeat = Heartbeat(self, timeout)
        self.handlers["left"] = self._left.__setitem__
        self._own_topics = set(self.handlers)
        self._tasks: queue.SimpleQueue[tuple[str, Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._queued: set[Future[Any]] = set()  # those of the tasks that are not done
        self._lock = threading.Lock()  # held while a thread uses MPI
        self._caller: int | None = None  # the thread that holds it, unless that is the communication thread
        self._thread = threading.Thread(target=self._serve, name="lionet-mpi", daemon=True)
        self._thread.start()

    def submit(
        self, what: str, work: Callable[[], _Result], batch: BatchInfo | None = None, *, is_awaited: bool = False
    ) -> Future[_Result]:
        if is_awaited and not self._queued and self._fault is None and self._thread.is_alive():
            with uninterrupted(), deferring_sigterm():  # a collective that is left half done cannot be resumed
                if self._lock.acquire(blocking=False):
                    try:
                        self._caller = threading.get_ident()
                        return self._begin_here(what, work, batch)
                    finally:
                        self._caller = None
                        self._lock.release()
        return self._enqueue(what, lambda: self._collective(self._begin_handshake(what, batch), work))

    def _begin_here(self, what: str, work: Callable[[], _Result], batch: BatchInfo | None) -> Future[_Result]:
        handshake = self._begin_handshake(what, batch)
        if not _completes_within(_READY_SECONDS, handshake.request):
            return self._put(what, lambda: self._collective(handshake, work))
        future: Future[_Result] = Future()
        self._perform(what, lambda: self._collective(handshake, work), future)
        if self._is_busy():
            self._put("", self._poll)  # or the thread might sleep on
        return future

    def use_shared_memory(self) -> None:
        """For a job on one machine. MPI's all-reduce of a small array takes several times as long."""

        def work() -> None:
            with contextlib.suppress(shared_memory.NotSharedError):
                self._shared_sums = shared_memory.SharedSums(self, self._barrier)

        if self.size <= shared_memory.MAX_RANKS:
            self.run("maps shared memory", work)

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
        self._put("", self._announce_exit)
        while 0 not in self._left and time.monotonic() < ends_at:
            time.sleep(_IDLE_SLEEP)

    def _enqueue(self, what: str, work: Callable[[], _Result]) -> Future[_Result]:
        if not self._thread.is_alive():
            raise DistributedError(f"rank {self.rank} has left its job")
        if self._caller == threading.get_ident():
            raise DistributedError("a signal handler cannot communicate. Set a flag in it, and test that between steps")
        return self._put(what, work)

    def _put(self, what: str, work: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._queued.add(future)
        self._tasks.put((what, work, future))
        return future

    def _serve(self) -> None:
        """The communication thread."""
        is_busy = False
        while True:
            try:
                task = self._tasks.get(timeout=_LONGEST_SLEEP / 4 if is_busy and not self._fault else _IDLE_SLEEP)
            except queue.Empty:
                task = ("", self._poll, Future())
            if task is None:
                return
            with self._lock:
                self._perform(*task)
                is_busy = self._is_busy()
            self._queued.discard(task[2])
            del task  # it holds buffers

    # With the lock

    def _is_busy(self) -> bool:
        """Whether messages are under way, or may come that need a quick response."""
        return bool(self._sending) or any(self._arriving.values()) or self.handlers.keys() != self._own_topics

    def _perform(self, what: str, work: Callable[[], Any], future: Future[Any]) -> None:
        self._doing = what.partition("\n")[0]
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

    def _announce_exit(self) -> None:
        for rank in range(self.size):
            self.send(rank, "left", self._collectives)

    def _begin_handshake(self, what: str, batch: BatchInfo | None) -> _Handshake:
        self._collectives += 1
        counts = (batch.samples, batch.is_inferred, batch.elements) if batch else (math.nan, False, 0)
        own = _HEADER.pack(hashlib.blake2b(what.encode(), digest_size=8).digest(), *counts)
        headers = bytearray(len(own) * self.size)
        self.bytes_sent += len(own) * (self.size - 1)
        return _Handshake(what, self._comm.Iallgather(own, headers), own, headers)

    def _collective(self, handshake: _Handshake, work: Callable[[], _Result]) -> _Result:
        """Check that all ranks mean the same collective, which MPI takes on trust, and then do it."""

        def have_all_arrived() -> bool:
            for rank, joined in self._left.items():
                if joined < self._collectives:
                    raise self._exited_error(rank)
            return bool(handshake.request.Test())

        self._wait(have_all_arrived)
        fingerprints, samples, are_inferred, elements = zip(*_HEADER.iter_unpack(handshake.headers), strict=True)
        if len(set(fingerprints)) > 1:
            raise DistributedError(describe_mismatch(self.all_to_all([handshake.what] * self.size)))
        self.weights = self._weights(samples, any(are_inferred), elements)
        return work()

    def _weights(self, samples: tuple[float, ...], is_inferred: bool, elements: tuple[int, ...]) -> Array:
        total = sum(samples)
        is_known = total > 0
        # An input's length need not be its number of samples, so it counts only if a loader could have split them so.
        # Equal lengths of unequal inputs may be those of a time axis.
        if is_inferred:
            is_known = is_known and samples == local_sizes(int(total), self.size)
            if self.rank == 0 and (not is_known or (len(set(elements)) > 1 and len(set(samples)) == 1)):
                warnings.warn(_UNKNOWN_COUNTS, RuntimeWarning, stacklevel=1)
        return np.array(samples) / (total / self.size) if is_known else np.ones(self.size)

    def _exited_error(self, rank: int) -> DistributedError:
        return DistributedError(
            f"rank {rank} has exited, while rank {self.rank} {self._doing} and needs it for that. "
            "All ranks must take the same number of steps."
        )

    def all_reduce(self, array: Array) -> None:
        if self._shared_sums is not None and array.nbytes <= shared_memory.MAX_BYTES:
            self._shared_sums.all_reduce(array.reshape(-1, copy=False))
        else:
            for chunk in _chunks(array):
                self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, chunk, self._mpi.SUM).Test)
        self.bytes_sent += 2 * array.nbytes * (self.size - 1) // self.size  # by reduce-scatter and all-gather

    def _barrier(self) -> None:
        if not _completes_within(_POLLING_SECONDS, request := self._comm.Ibarrier()):
            self._wait(request.Test)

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
        if is_done():
            return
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


def _completes_within(seconds: float, request: Any) -> bool:
    ends_at = time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > ends_at:
            return False
    return True


def _chunks(array: Array) -> Iterator[Array]:
    flat, length = array.reshape(-1, copy=False), _CHUNK_BYTES // array.itemsize
    return (flat[start : start + length] for start in range(0, flat.size, length))
