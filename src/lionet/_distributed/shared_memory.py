"""Memory that all ranks of a job on one machine map, and a quick all-reduce of small arrays through it."""

import contextlib
import mmap
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lionet._distributed import transports
from lionet._distributed.process_group import ProcessGroup
from lionet._engine.core import Array
from lionet._host.errors import DistributedError

MAX_RANKS = 4  # of `SharedSums`, in which each rank reads the arrays of all
MAX_BYTES = 2 << 20


class NotSharedError(DistributedError):
    """All ranks get this together, so they can go on without the memory."""


def share(group: ProcessGroup, flat: Array) -> Array:
    """Inside work: a copy of rank 0's array in memory that all ranks share."""
    name = fault = ""
    with contextlib.ExitStack() as files:
        folder = transports.folder_for_shared_file(flat.nbytes, group.size)
        try:
            if group.rank == 0:
                name = files.enter_context(tempfile.NamedTemporaryFile(prefix="lionet-", dir=folder)).name
                Path(name).write_bytes(flat.data)  # written out, since a full folder would fault a mere mapping later
        except OSError as error:
            fault = f"{folder}: {error.strerror}"
        name, fault = group.all_to_all([(name, fault)] * group.size)[0]
        try:
            if not fault:
                with Path(name).open("r+b") as file:
                    shared = np.frombuffer(mmap.mmap(file.fileno(), flat.nbytes), flat.dtype)
        except OSError as error:
            fault = f"{name}: {error.strerror}"
        fault = max(group.all_to_all([fault] * group.size))  # then the name can go
    if fault:
        raise NotSharedError(
            f"the ranks cannot share {flat.nbytes / 1e6:.1f} MB of memory ({fault}). "
            "Enlarge /dev/shm, as with `docker run --shm-size`, or set TMPDIR to a folder with room."
        )
    return shared


class SharedSums:
    """Each rank writes its array to a slot of its own, and after a barrier adds up all the slots.

    Two sets of slots take turns, so no second barrier is needed: a rank that has passed one sum's barrier knows that
    all have finished reading the sum before.
    """

    def __init__(self, group: ProcessGroup, barrier: Callable[[], None]) -> None:
        """Inside work."""
        self._rank, self._barrier = group.rank, barrier
        self._slots = share(group, np.zeros(2 * group.size * MAX_BYTES, np.uint8)).reshape(2, group.size, MAX_BYTES)

    def all_reduce(self, flat: Array) -> None:
        self._slots = self._slots[::-1]
        parts = self._slots[0, :, : flat.nbytes].view(flat.dtype)
        parts[self._rank] = flat
        self._barrier()
        np.add(parts[0], parts[1], out=flat)  # in one order on all ranks, so that they get the same bits
        for part in parts[2:]:
            flat += part
