"""Kernels that show what the scheduler does, and thread pools that are set up to make its faults show."""

import threading
import time
from unittest import mock

import numpy as np

import lionet as ln
from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.builder import IRBuilder
from lionet._engine.devices.cpu.codegen.values import INDEX
from lionet._engine.devices.cpu.runtime import work_stealing
from lionet._engine.devices.cpu.runtime.thread_pool import ThreadPool
from lionet._host import system

_compiler = ln.tensor(0, device="cpu").device.pool.compiler


def impatient_pool(threads, spins, startable=None):
    """Its threads sleep after so many spins. The system grants it only so many threads, with the caller."""
    with mock.patch.multiple(work_stealing, SPINS_BEFORE_SLEEP=spins, SPINS_BEFORE_SLEEP_IN_RUN=spins):
        pool = ThreadPool(threads, _compiler)
    if startable is not None:
        starts = [threading.Thread.start] * (startable - 1)

        def start(thread):
            if not starts:
                raise RuntimeError("can't start new thread")
            starts.pop()(thread)

        with mock.patch.object(threading.Thread, "start", start):
            pool._grow(threads)
        pool._most_tasks = 1 << 30
    return pool


def helpers():
    return [thread for thread in threading.enumerate() if thread.name.removeprefix("lionet-").isdecimal()]


def wait_until_asleep(pool, count):
    while np.bitwise_count(np.uint64(pool._control[work_stealing.SLEEPING])) < count:
        time.sleep(0.001)


def _add(k, pointer):
    return k.effect(f"atomicrmw add {pointer}, i64 1 seq_cst", INDEX)


def _kernel(waits):
    """Each task notes how many began before it, and its scratch. If it `waits`, then until all tasks have begun."""
    k = IRBuilder()
    task = k.integer_parameter()
    arguments, table, scratch = (k.pointer_parameter(dtypes.int64) for _ in range(3))
    notes, begun = k.pointer(arguments.load(), dtypes.int64) + 3 * task, table + 1
    _add(k, notes)
    (notes + 1).store(_add(k, begun))
    (notes + 2).store(scratch.address())
    if waits:
        with k.while_true() as break_if:
            break_if(k.effect(f"load atomic i64, {begun} seq_cst, align 8", INDEX) >= (arguments + 1).load())
            k.call((table + 2).load())
    return _compiler.address(_compiler.add(k.text()))


def _run(pool, tasks, waits=False):
    """For each launch and task: how often it ran, its place among all tasks, and its scratch."""
    kernel, notes = _kernel(waits), [np.zeros((count, 3), np.int64) for count in tasks]
    length = work_stealing.ARGUMENTS + 2
    launches = [(kernel, len(n), length, n.ctypes.data, end) for n, end in zip(notes, np.cumsum(tasks), strict=True)]
    words, table = np.append(launches, 0), np.array([0, 0, system.yield_function()])
    pool.run(words.ctypes.data, table.ctypes.data, max(tasks))
    return [each.T for each in notes]


def ran_once_in_order(pool, tasks):
    launches = _run(pool, tasks)
    places = np.concatenate([np.sort(places) for _, places, _ in launches])
    return all((runs == 1).all() for runs, _, _ in launches) and (places == np.arange(sum(tasks))).all()


def threads_that_run(pool, tasks):
    scratches = np.concatenate([scratch for _, _, scratch in _run(pool, tasks)])
    return set((scratches - pool._scratch.address) // pool._scratch_bytes)


def meet(pool, threads, launches=1):
    """Returns only once so many threads have been inside each launch at the same time."""
    _run(pool, [threads] * launches, waits=True)


def operations_per_launch(threads, launches):
    """Reads and writes of the control block by all threads together, apart from polling for the next launch."""
    count = np.zeros(1, np.int64)

    def counted(method):
        def emit(control, *arguments):
            if method.__name__ != "load" or arguments[0] is not work_stealing.SIGNAL:
                _add(control.k, control.k.pointer(control.k.index(count.ctypes.data), dtypes.int64))
            return method(control, *arguments)

        return emit

    methods = {name: counted(getattr(work_stealing.ControlBlock, name)) for name in ("load", "store", "update")}
    with mock.patch.multiple(work_stealing.ControlBlock, **methods):
        pool = impatient_pool(threads, spins=0)
    pool._count = count  # its threads write there for ever
    meet(pool, threads)
    before = int(count[0])
    meet(pool, threads, launches)
    return (int(count[0]) - before) / launches
