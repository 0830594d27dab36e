"""The threads that make batches ahead of a loop. They live as long as the loop."""

import atexit
import contextlib
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from lionet._data.loading.batches import Batch

_MOST_PLACES = 16  # in one task
_WAKE_SECONDS = 0.1  # a wait without end can miss a Ctrl-C
_STOP_SECONDS = 2.0  # for a sample in progress; a data set that blocks must not hang the program


def prefetched(
    plan: Callable[[int], Batch], positions: range, threads: int, ahead: int
) -> Generator[tuple[Batch, Any], None, None]:
    """Each planned batch in order, with its contents, while at most `ahead` later ones are being made."""
    workers = _Workers(threads)
    jobs: deque[_Job] = deque()
    try:
        for number in range(len(positions)):
            if workers.are_gone():  # the loop goes on in a forked child, or while the program exits
                workers.stop()
                workers, jobs = _Workers(threads), deque()
            for position in positions[number + len(jobs) : number + 1 + (ahead if threads else 0)]:
                jobs.append(workers.submit(plan(position)))
            yield jobs.popleft().wait()
    finally:
        workers.stop()


class _Job:
    """A batch in the making. The thread that ends its last task finishes it."""

    def __init__(self, batch: Batch, tasks: int) -> None:
        self._batch, self._tasks_left = batch, tasks
        self._counting = threading.Lock()
        self._outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run(self, places: range, stopping: threading.Event) -> None:
        try:
            for place in places:
                if stopping.is_set():
                    return
                self._batch.fill(place)
            with self._counting:
                self._tasks_left -= 1
                is_last = self._tasks_left == 0
            if is_last:
                self._outcome.put((self._batch.finish(), None))
        except BaseException as error:  # even SystemExit belongs to the loop, which would otherwise wait for ever
            self._outcome.put((None, error))

    def wait(self) -> tuple[Batch, Any]:
        while True:
            try:
                contents, error = self._outcome.get(timeout=_WAKE_SECONDS)
            except queue.Empty:
                continue
            if error is not None:
                raise error
            return self._batch, contents


class _Workers:
    def __init__(self, count: int) -> None:
        self._process = os.getpid()
        self._count = count
        self._threads: list[threading.Thread] = []
        self._tasks: queue.SimpleQueue[tuple[_Job, range] | None] = queue.SimpleQueue()
        self._stopping = threading.Event()
        atexit.register(self.stop)

    def are_gone(self) -> bool:
        return self._process != os.getpid() or self._stopping.is_set()

    def submit(self, batch: Batch) -> _Job:
        self._start_threads()
        size = min(-(-batch.places // self._count), _MOST_PLACES) if self._count else batch.places
        tasks = [range(batch.places)[start : start + size] for start in range(0, batch.places, size)]
        job = _Job(batch, len(tasks))
        for places in tasks:
            if self._count:
                self._tasks.put((job, places))
            else:
                job.run(places, self._stopping)
        return job

    def _start_threads(self) -> None:
        while len(self._threads) < self._count:
            thread = threading.Thread(target=self._work, name="lionet-loader", daemon=True)
            try:
                thread.start()
            except RuntimeError:  # the system grants no more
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
