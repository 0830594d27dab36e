"""The thread pool: Python threads that run the generated work-stealing loop, and sleep when idle."""

import atexit
import contextlib
import ctypes
import queue
import threading

import numpy as np

from lionet._engine.devices.cpu.codegen.compiler import Compiler, keep_forever
from lionet._engine.devices.cpu.codegen.target import is_x86
from lionet._engine.devices.cpu.runtime import work_stealing
from lionet._engine.devices.planned.memory import new_chunk
from lionet._engine.devices.planned.rounding import round_up
from lionet._host import ranks, settings, system
from lionet._host.errors import OutOfMemoryError

MAX_SCRATCH_BYTES = (system.physical_memory() or 1 << 34) // 4

_WorkerLoop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class ThreadPool:
    """Runs one list of launches at a time. The caller holds the device's lock, and works as thread 0."""

    def __init__(self, threads: int, compiler: Compiler) -> None:
        self.threads, self.compiler = threads, compiler
        self._loop = _WorkerLoop(compiler.address(compiler.add(work_stealing.worker_loop(is_x86()))))
        self._scratch_bytes = 0
        self.reset()
        atexit.register(self.stop)

    def reset(self) -> None:
        """Start afresh: after a fork, the other threads do not exist in the child."""
        chunk = keep_forever(new_chunk(8 * (work_stealing.RANGES + self.threads * work_stealing.SPACING)))
        chunk.memory[:] = 0
        self._address = chunk.address
        self._control = memoryview(chunk.memory.view(np.int64))
        self._control[work_stealing.THREADS] = self.threads
        self._control[work_stealing.YIELD] = system.yield_function()
        self._unstarted = list(range(1, self.threads))
        self._sleepers: list[queue.SimpleQueue[None]] = []
        needed, self._scratch_bytes = self._scratch_bytes, 0
        self.reserve_scratch(max(needed, 1))

    def reserve_scratch(self, nbytes: int) -> None:
        """Give each thread at least this much memory of its own."""
        if nbytes > self._scratch_bytes:
            nbytes = round_up(nbytes, 4096)
            if nbytes * self.threads > MAX_SCRATCH_BYTES:
                raise OutOfMemoryError(
                    f"a kernel would need {nbytes / 1e9:.3g} GB of scratch for each thread: its window is too large"
                )
            self._scratch = new_chunk(nbytes * self.threads)
            self._control[work_stealing.SCRATCH] = self._scratch.address
            self._control[work_stealing.SCRATCH_BYTES] = self._scratch_bytes = nbytes

    def run(self, launches: int, table: int, is_parallel: bool) -> None:
        if is_parallel:
            while self._unstarted:
                thread = self._unstarted.pop()
                # A process may have become one of several ranks since the pool was made, and then has fewer cores.
                if ranks.rank_info().local_size == 1 or thread < settings.threads():
                    self._start(thread)
            while self._sleepers:
                self._wake_one()
        self._control[work_stealing.TABLE] = table
        self._loop(self._address, 0, launches)

    def _start(self, thread: int) -> None:
        with contextlib.suppress(RuntimeError):  # if the system grants no more threads, the others do its share
            threading.Thread(target=self._work, args=(thread,), name=f"lionet-{thread}", daemon=True).start()

    def _work(self, thread: int) -> None:
        wakeup: queue.SimpleQueue[None] = queue.SimpleQueue()
        while not self._control[work_stealing.STOPPING]:
            self._loop(self._address, thread, 0)
            self._sleepers.append(wakeup)
            if self._control[work_stealing.RUNNING]:  # a run began meanwhile, and found nobody to wake
                self._wake_one()
            wakeup.get()

    def _wake_one(self) -> None:
        with contextlib.suppress(IndexError):  # another thread has just woken the last
            self._sleepers.pop().put(None)

    def stop(self) -> None:
        """Let the other threads end. The pool still works afterwards, on the calling thread."""
        self._unstarted.clear()
        self._control[work_stealing.STOPPING] = 1
        keep_forever(self._scratch)  # a daemon thread of the user's may be in the middle of a run
        while self._sleepers:
            self._wake_one()
