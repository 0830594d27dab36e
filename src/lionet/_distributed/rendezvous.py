"""A job whose ranks are children of `multiprocessing`, with no launcher."""

import multiprocessing.util
import sys

from lionet._array.operands import as_integer
from lionet._distributed import pmi
from lionet._distributed.job import World, end_job, is_failure, joined_group, leave, rejoin, world
from lionet._host.errors import ArgumentError, DistributedError


class Rendezvous:
    """Made in a parent, and passed to each `multiprocessing.Process` that is to be a rank. This needs MPICH."""

    def __init__(self) -> None:
        self._address = pmi.PmiServer().address

    def join(self, rank: int, size: int) -> World:
        """Make this process that rank."""
        rank, size = as_integer(rank, "a rank"), as_integer(size, "the number of ranks")
        if not 0 <= rank < size:
            raise ArgumentError(f"a job of {size} ranks has no rank {rank}")
        if size > 1 and joined_group() is None:
            if "mpi4py.MPI" in sys.modules:
                raise DistributedError("MPI has started already, so this process cannot join another job")
            pmi.connect(self._address, rank, size)
            multiprocessing.util.Finalize(None, _at_end_of_child, exitpriority=0)  # a forked one skips atexit
            rejoin()
        if (world().rank, world().size) != (rank, size):
            raise DistributedError(f"this process is rank {world().rank} of {world().size}, not {rank} of {size}")
        return world()


def _at_end_of_child() -> None:
    if (error := sys.exception()) is not None and is_failure(error):
        end_job(error)
    leave()
    if joined_group():
        sys.modules["mpi4py.MPI"].Finalize()
        pmi.report_clean_exit()
