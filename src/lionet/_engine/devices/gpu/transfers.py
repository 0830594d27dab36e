"""Asynchronous copies between the host and a GPU, through pinned staging buffers."""

from collections.abc import Callable

import numpy as np

from lionet._engine.core import Array
from lionet._engine.devices.gpu.driver import Driver, Event
from lionet._engine.devices.planned.memory import Lease, MemoryPool
from lionet._host.errors import OutOfMemoryError
from lionet._host.interrupts import uninterrupted

# Buffers are powers of two, so that few are ever allocated: pinning memory takes milliseconds.
MIN_BUFFER_BYTES = 4 << 10
MAX_BUFFER_BYTES = 8 << 20  # a larger upload goes in pieces, so the device copies one while the host fills the next
MAX_IN_FLIGHT = 64  # copies; before the next, the host waits for the oldest


class Transfer:
    """A copy in the queue, which holds its staging buffer until it is finished."""

    def __init__(self, driver: Driver, event: Event, staging: Lease, downloaded_bytes: int) -> None:
        self._driver, self._in_flight = driver, (event, staging)
        self._received = np.empty(downloaded_bytes, np.uint8)
        self._is_finished = False

    def is_done(self) -> bool:
        return self._is_finished or self._driver.is_done(self._in_flight[0])

    def finish(self) -> Array:
        """Wait for this copy, and for nothing that was queued after it. Gives the bytes of a download."""
        if not self._is_finished:
            event, staging = self._in_flight
            self._driver.wait_for(event)
            self._received[:] = staging.chunk.memory[: self._received.size]
            self._is_finished = True
            del self._in_flight
        return self._received


class Transfers:
    """Callers hold the device's lock."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._pinned = MemoryPool(driver.allocate_pinned, None)
        self._unfinished: dict[Transfer, None] = {}  # oldest first
        self._can_pin = True

    def upload(self, address: int, source: Array) -> None:
        """Copy a vector of bytes, which may change as soon as this returns."""
        for start in range(0, source.size, MAX_BUFFER_BYTES):
            piece = source[start : start + MAX_BUFFER_BYTES]
            if staging := self._staging(piece.size):
                staging.chunk.memory[: piece.size] = piece
                self._start(self._driver.start_write, address + start, staging, piece.size, 0)
            else:
                self._driver.write(address + start, piece)

    def download(self, address: int, nbytes: int) -> Transfer | None:
        """Start to copy what the queue so far leaves at an address. None if there is no pinned memory for it."""
        staging = self._staging(nbytes)
        return self._start(self._driver.start_read, address, staging, nbytes, nbytes) if staging else None

    def _start(
        self, start: Callable[[int, Array], Event], address: int, staging: Lease, nbytes: int, downloaded_bytes: int
    ) -> Transfer:
        with uninterrupted():  # or the buffer could go back to the pool while the device uses it
            transfer = Transfer(self._driver, start(address, staging.chunk.memory[:nbytes]), staging, downloaded_bytes)
            self._unfinished[transfer] = None
        return transfer

    def _staging(self, nbytes: int) -> Lease | None:
        self._driver.fork_guard.enter()  # a child may share pinned memory with its parent
        for oldest in list(self._unfinished):
            if len(self._unfinished) < MAX_IN_FLIGHT and not oldest.is_done():
                break
            oldest.finish()
            self._unfinished.pop(oldest, None)
        if self._can_pin:
            try:
                return self._pinned.allocate(max(1 << (nbytes - 1).bit_length(), MIN_BUFFER_BYTES))
            except OutOfMemoryError:  # some systems pin little memory, and each attempt would collect garbage
                self._can_pin = False
        return None
