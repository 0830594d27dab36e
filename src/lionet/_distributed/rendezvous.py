"""A job whose ranks are children of `multiprocessing`, with no launcher."""

import atexit
import contextlib
import multiprocessing.util
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

from lionet._array.operands import as_integer
from lionet._distributed import pmi_server
from lionet._distributed.job import World, end_job, is_failure, joined_group, leave, rejoin, world
from lionet._host import ranks, settings
from lionet._host.errors import ArgumentError, DistributedError

_ABSENCE_SECONDS = 5.0  # for which there may be fewer children than ranks, since they start one by one


class Rendezvous:
    """Made in a parent, and passed to each `multiprocessing.Process` that is to be a rank. This needs MPICH."""

    def __init__(self) -> None:
        self._address = _ParentServer().address

    def join(self, rank: int, size: int) -> World:
        """Make this process that rank."""
        rank, size = as_integer(rank, "a rank"), as_integer(size, "the number of ranks")
        if not 0 <= rank < size:
            raise ArgumentError(f"a job of {size} ranks has no rank {rank}")
        if size > 1 and joined_group() is None:
            if "mpi4py.MPI" in sys.modules:
                raise DistributedError("MPI has started already, so this process cannot join another job")
            self._connect(rank, size)
            multiprocessing.util.Finalize(None, _at_end_of_child, exitpriority=0)  # a forked one skips atexit
            rejoin()
        if (world().rank, world().size) != (rank, size):
            raise DistributedError(f"this process is rank {world().rank} of {world().size}, not {rank} of {size}")
        return world()

    def _connect(self, rank: int, size: int) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(self._address)
            except OSError:
                raise DistributedError(f"rank {rank} cannot reach the process that prepared its job") from None
            pmi_server.introduce(connection, rank, size)
            ranks.become_rank(ranks.RankInfo(rank, size, rank, size), connection)


def _at_end_of_child() -> None:
    if (error := sys.exception()) is not None and is_failure(error):
        end_job(error)
    leave()
    if joined_group():
        sys.modules["mpi4py.MPI"].Finalize()
        with contextlib.suppress(OSError):
            os.write(int(os.environ["PMI_FD"]), b"cmd=goodbye\n")


class _ParentServer(pmi_server.PmiServer):
    """Serves one job after another from a thread. If one fails, so does this process, at its end."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="lionet-")  # which only this user can enter
        self.address = str(Path(folder) / "pmi")
        super().__init__(socket.create_server(self.address, family=socket.AF_UNIX, backlog=1024), settings.timeout())
        self._complete_at = 0.0
        self._has_failed = False
        threading.Thread(target=self._serve, name="lionet-launcher", daemon=True).start()
        atexit.register(self._at_exit, os.getpid(), folder)

    def _serve(self) -> None:
        while True:
            self.serve_job()

    def _fail(self, cause: str, status: int = 1) -> None:
        self._has_failed = True  # first, since this process may end as soon as the ranks have
        super()._fail(cause, status)

    def _is_overdue(self) -> bool:
        now, alive = time.monotonic(), {process.pid for process in multiprocessing.active_children()}
        first = next(iter(self._ranks.values()))
        if len(alive) >= self._size or first.pid not in alive:  # the second: started in another way
            self._complete_at = now
        return now - max(self._complete_at, self._began_at) > _ABSENCE_SECONDS or super()._is_overdue()

    def _at_exit(self, parent: int, folder: str) -> None:
        if os.getpid() != parent:
            return
        for process in multiprocessing.active_children():  # a script may leave this to multiprocessing's own handler
            if not process.daemon:
                process.join()
        shutil.rmtree(folder, ignore_errors=True)
        if self._has_failed:
            sys.stdout.flush()
            os._exit(1)
