"""Worker threads that prefetch batches. They live as long as the loop over the loader."""

import atexit
import contextlib
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from lionet._data.loading.batches import BatchBuilder

_MAX_SLOTS = 16  # in one task
_POLL_SECONDS = 0.1  # a wait without a timeout can miss a Ctrl-C
_STOP_SECONDS = 2.0  # for a sample in progress; a data set that blocks must not hang the program


def prefetched(
    plan: Callable[[int], BatchBuilder], positions: range, threads: int, ahead: int
) -> Generator[tuple[BatchBuilder, Any], None, None]:
    """Each planned batch in order, with its contents, while at most `ahead` later ones are being made."""
    workers = _Workers(threads)
    futures: deque[_BatchFuture] = deque()
    try:
        for number in range(len(positions)):
            if workers.are_stopped():  # the loop goes on in a forked child, or while the program exits
                workers.stop()
                workers, futures = _Workers(threads), deque()
            for position in positions[number + len(futures) : number + 1 + (ahead if threads else 0)]:
                futures.append(workers.submit(plan(position)))
            yield futures.popleft().wait()
    finally:
        workers.stop()


class _BatchFuture:
    """A batch that is being built. The thread that completes the last task assembles it."""

    def __init__(self, batch: BatchBuilder, tasks: int) -> None:
        self._batch, self._tasks_left = batch, tasks
        self._lock = threading.Lock()
        self._outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run(self, slots: range, stopping: threading.Event) -> None:
        try:
            for slot in slots:
                if stopping.is_set():
                    return
                self._batch.fill(slot)
            with self._lock:
                self._tasks_left -= 1
                is_last = self._tasks_left == 0
            if is_last:
                self._outcome.put((self._batch.finish(), None))
        except BaseException as error:  # even SystemExit belongs to the loop, which would otherwise wait for ever
            self._outcome.put((None, error))

    def wait(self) -> tuple[BatchBuilder, Any]:
        while True:
            try:
                contents, error = self._outcome.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            if error is not None:
                raise error
            batch = self._batch
            del self._batch  # a thread that is preempted at the end of its task still holds this future
            return batch, contents


class _Workers:
    def __init__(self, count: int) -> None:
        self._process = os.getpid()
        self._count = count
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[tuple[_BatchFuture, range] | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        atexit.register(self.stop)

    def are_stopped(self) -> bool:
        return self._process != os.getpid() or self._stopping.is_set()

    def submit(self, batch: BatchBuilder) -> _BatchFuture:
        self._start_threads()
        size = min(-(-batch.slots // self._count), _MAX_SLOTS) if self._count else batch.slots
        tasks = [range(batch.slots)[start : start + size] for start in range(0, batch.slots, size)]
        future = _BatchFuture(batch, len(tasks))
        for slots in tasks:
            if self._count:
                self._tasks.put((future, slots))
            else:
                future.run(slots, self._stopping)
        return future

    def _start_threads(self) -> None:
        while len(self._threads) < self._count:
            thread = threading.Thread(target=self._work, name="lionet-loader", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the system's thread limit is reached
                self._count = len(self._threads)
            else:
                self._threads.append(thread)

    def _work(self) -> None:
        while task := self._tasks.get():
            task[0].run(task[1], self._stopping)
            del task  # an idle thread must not keep a batch alive
        self._tasks.put(None)  # for the next thread

    def stop(self) -> None:
        atexit.unregister(self.stop)
        if self._process != os.getpid():
            return
        self._stopping.set()
        self._tasks.put(None)
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            with contextlib.suppress(RuntimeError):  # the garbage collector may end a loop on one of its own threads
                thread.join(max(0, deadline - time.monotonic()))
