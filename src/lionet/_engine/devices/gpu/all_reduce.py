"""All-reduces between GPUs, which overlap the kernels that are queued between their start and their end."""

from collections import deque
from dataclasses import dataclass

from lionet._engine.core import Spec
from lionet._engine.devices.gpu.collectives import Collectives
from lionet._engine.devices.gpu.context import GpuContext
from lionet._engine.devices.gpu.driver import Action
from lionet._engine.devices.planned.memory import Lease
from lionet._host.interrupts import uninterrupted


@dataclass(eq=False)
class PendingSum:
    buffer: Lease
    nbytes: int
    join: Action  # makes the device's queue wait for the sum


class AllReduceQueue:
    """The host waits for nothing here. Callers hold the device's lock.

    The pool and the arena reuse memory in the order of the device's queue, which the library's stream does not follow.
    So each sum has a buffer of its own, which is held until that queue has waited for it, even if its step fails.
    """

    def __init__(self, context: GpuContext, library: Collectives) -> None:
        self.name, self._context, self._library = library.name, context, library
        self._running: deque[PendingSum] = deque()

    def start(self, source: int, vector: Spec) -> PendingSum:
        """Sum what the queue so far leaves at `source`. Later kernels may overwrite that."""
        buffer = self._context.memory.allocate(vector.nbytes)
        self._context.driver.copy(buffer.address, source, vector.nbytes)
        with uninterrupted():
            pending = PendingSum(buffer, vector.nbytes, self._library.all_reduce(buffer.address, vector))
            self._running.append(pending)
        return pending

    def finish(self, pending: PendingSum, target: int) -> None:
        """Kernels that are queued after this find the sum at `target`."""
        pending.join()
        self._context.driver.copy(target, pending.buffer.address, pending.nbytes)
        while pending in self._running:  # those before it have ended too
            self._running.popleft()
