"""The thread pool: Python threads that enter the generated work-stealing loop, and stay in it."""

import atexit
import ctypes
import threading

import numpy as np

from lionet._engine.devices.cpu.codegen.compiler import Compiler, keep_forever
from lionet._engine.devices.cpu.codegen.target import is_x86
from lionet._engine.devices.cpu.runtime import work_stealing
from lionet._engine.devices.planned.memory import new_chunk
from lionet._engine.devices.planned.rounding import round_up
from lionet._host import ranks, settings, system
from lionet._host.errors import OutOfMemoryError
from lionet._host.memory_limit import usable_memory

MAX_SCRATCH_BYTES = (usable_memory() or 1 << 34) // 4

_WorkerLoop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class ThreadPool:
    """Runs one list of launches at a time. The caller holds the device's lock, and works as thread 0."""

    def __init__(self, threads: int, compiler: Compiler) -> None:
        self.threads, self.compiler = threads, compiler
        self._loop = _WorkerLoop(compiler.address(compiler.add(work_stealing.worker_loop(is_x86()))))
        self._scratch_bytes = 0
        self.reset()
        atexit.register(lambda: keep_forever(self._scratch))  # a daemon thread of the user's may be in a run

    def reset(self) -> None:
        """Start afresh: after a fork, the other threads do not exist in the child."""
        chunk = keep_forever(new_chunk(8 * (work_stealing.PER_THREAD + self.threads * work_stealing.SPACING)))
        chunk.memory[:] = 0
        self._address = chunk.address
        self._control = control = memoryview(chunk.memory.view(np.int64))
        control[work_stealing.THREADS] = 1
        control[work_stealing.YIELD] = system.yield_function()
        control[work_stealing.ACQUIRE], control[work_stealing.RELEASE] = system.native_lock_functions()
        self._most_tasks = 1  # of any launch so far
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

    def run(self, launches: int, table: int, most_tasks: int) -> None:
        if most_tasks > self._most_tasks:
            self._grow(min(most_tasks, self.threads))
            self._most_tasks = most_tasks
        self._control[work_stealing.TABLE] = table
        self._loop(self._address, 0, launches)

    def _grow(self, threads: int) -> None:
        if ranks.rank_info().local_size > 1:  # perhaps only since the pool was made, and then it has fewer cores
            threads = min(threads, settings.threads())
        control = self._control
        for thread in range(control[work_stealing.THREADS], threads):
            control[work_stealing.thread_word(thread, work_stealing.LOCK)] = system.new_held_lock()
            # Counted first: after a Ctrl-C, a number without a thread does no harm, but one with two threads would.
            control[work_stealing.THREADS] = thread + 1
            arguments = self._address, thread, 0
            try:
                threading.Thread(target=self._loop, args=arguments, name=f"lionet-{thread}", daemon=True).start()
            except RuntimeError:  # the system grants no more threads; the others steal this one's tasks
                return
