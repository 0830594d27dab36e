"""Joining a job, and ending it: properly if all goes well, and for every rank if one fails."""

import atexit
import contextlib
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NoReturn

from lionet._distributed import library, torchrun, transports, watchdog
from lionet._distributed.process_group import ProcessGroup
from lionet._host import ranks, settings, system
from lionet._host.errors import DistributedError, LionetError
from lionet._host.extras import require
from lionet._host.tracebacks import shorten

_REPORT_DELAY_SECONDS = 1.0  # other ranks leave it to rank 0 to report an error that all of them get
_INTERRUPTED = 130


@dataclass(frozen=True)
class World:
    """This process's `rank` among the `size` of its job, and its `local_rank` among the `local_size` on its machine."""

    rank: int
    size: int
    local_rank: int
    local_size: int

    @property
    def bytes_sent(self) -> int:
        """How many bytes this rank has sent to the others so far."""
        return process_group().bytes_sent


class _JobState:
    def __init__(self) -> None:
        self.reset()
        system.around_fork(lambda: None, lambda: None, self.reset)

    def reset(self) -> None:
        """A forked child is not the rank."""
        self.lock = threading.RLock()
        self.world: World | None = None
        self.group = ProcessGroup()
        self.mpi: Any = None
        self.watchdog: watchdog.Watchdog | None = None


_job = _JobState()


def world() -> World:
    """The job that this process belongs to. The first call joins it, and waits for all its ranks to do so.

    Without a launcher (`lionet run`, `mpiexec`, `srun` or `torchrun`) the world has one rank.
    """
    with _job.lock:
        if _job.world is None:
            info = ranks.rank_info() if settings.joins_ranks() else ranks.RankInfo()
            _job.world = _join(info) if info.size > 1 else World(*info)
        return _job.world


def process_group() -> ProcessGroup:
    """The process group of all the job's ranks. The first call joins the job."""
    if _job.world is None:
        world()
    return _job.group


def joined_group() -> ProcessGroup | None:
    """The process group, if this process has joined a job of several ranks by now."""
    return _job.group if _job.group.size > 1 else None


def _join(info: ranks.RankInfo) -> World:
    from lionet._distributed.mpi import MpiProcessGroup  # only now, to keep `import lionet` quick

    timeout = settings.timeout()
    require("mpi4py", "mpi", f"a job of {info.size} ranks")
    ranks.claim_rank()
    if by_torchrun := ranks.is_torchrun_rank():
        torchrun.connect(info, timeout)
    transports.configure(info)
    _job.watchdog = watchdog.Watchdog(_own_name(), timeout)
    try:
        _job.mpi = mpi = library.start_mpi(info.size, by_torchrun)
        _job.group = group = MpiProcessGroup(mpi, timeout)
    except BaseException:
        _job.watchdog.stop()  # or it would kill a program that goes on by itself
        raise
    _job.watchdog.send(watchdog.WatchdogEvent.JOINED)
    # MPI deletes this attribute first thing if the program finalises it, which the MPI thread must not outlive.
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: leave()), True)
    atexit.unregister(leave)
    atexit.register(leave)  # again, to come before the handlers of what was imported meanwhile
    machines = group.all_gather("joins the job", socket.gethostname())
    watchdog.unlink_shared_memory(os.getpid())
    if len(set(machines)) == 1:
        group.use_shared_memory()
    rank, machine = group.rank, socket.gethostname()
    return World(rank, info.size, machines[:rank].count(machine), machines.count(machine))


def _own_name() -> str:
    return f"rank {ranks.rank_info().rank} (process {os.getpid()} on {socket.gethostname()})"


def _is_rank() -> bool:
    return ranks.rank_info().size > 1 and settings.joins_ranks()


def _has_pmi_launcher() -> bool:
    """torchrun passes on the variable of an srun around it, but not the socket."""
    return "PMI_FD" in os.environ and not ranks.is_torchrun_rank()


def leave() -> None:
    """Wait for the other ranks to end their programs too."""
    if not _is_rank():
        return
    if _job.watchdog is None and _has_pmi_launcher():  # MPICH's would let the others wait for this rank
        with contextlib.suppress(LionetError):
            world()
    with ending_job_on_error():
        _job.group.leave()
    if _job.watchdog is not None:
        _job.watchdog.stop()


def end_job(error: BaseException, *, with_traceback: bool = True) -> NoReturn:
    """Report this rank's error, and abort all ranks."""
    status, text = 1, f"lionet: {_own_name()}"
    if isinstance(error, KeyboardInterrupt):
        status, text = _INTERRUPTED, f"{text} was interrupted, so the job ends."
    elif isinstance(error, SystemExit) and isinstance(error.code, int):
        status, text = error.code % 256 or 1, f"{text} exited with status {error.code}, so the job ends."
    elif isinstance(error, SystemExit):
        text += f" exited, so the job ends: {error.code}"
    elif isinstance(error, DistributedError) or (isinstance(error, LionetError) and not with_traceback):
        text += f" ends the job: {error.message}"
    else:
        text += f" raised an error, so the job ends:\n{''.join(traceback.format_exception(shorten(error))).rstrip()}"
    try:
        if isinstance(error, KeyboardInterrupt) and _job.group.rank:
            _job.group.wait_for_rank_zero(settings.timeout())  # which may be saving, in a `finally` or an `except`
        time.sleep(_REPORT_DELAY_SECONDS if ranks.rank_info().rank else 0)
        watchdog.print_reason(text)
        if _job.watchdog is not None:
            _job.watchdog.stop()
        if _job.mpi is None:
            _abort_before_joining(status)
        else:
            system.silence(system.STDERR)  # MPI's own line would make even an orderly stop look like a crash
            _job.mpi.COMM_WORLD.Abort(status)
    finally:
        os._exit(status)


def _abort_before_joining(status: int) -> None:
    if _has_pmi_launcher():
        watchdog.ask_launcher_to_abort(status, has_mpi_started="mpi4py.MPI" in sys.modules)


def is_failure(error: BaseException) -> bool:
    return not isinstance(error, SystemExit) or bool(error.code)


@contextlib.contextmanager
def ending_job_on_error(*, with_traceback: bool = True) -> Iterator[None]:
    """In a job of several ranks, whatever leaves the block but a successful exit ends the job."""
    try:
        yield
    except BaseException as error:
        if _is_rank() and is_failure(error):
            end_job(error, with_traceback=with_traceback)
        raise


def watch_for_faults() -> None:
    """From now on, even before this rank has joined, the other ranks notice its end."""
    if ranks.rank_info().size > 1:
        former = sys.excepthook
        sys.excepthook = lambda kind, error, trace: end_job(error) if _is_rank() else former(kind, error, trace)
        ranks.claim_rank()
        atexit.register(leave)


def rejoin() -> World:
    """Join the job that the environment has come to describe since this process was a world of one."""
    _job.world = None
    return world()


def _abort_early(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """For an error before `watch_for_faults`. MPICH's launcher would let the other ranks wait for this one."""
    _former_hook(kind, error, trace)
    if _is_rank() and _has_pmi_launcher():
        watchdog.print_reason(f"lionet: rank {ranks.rank_info().rank} raised that error, so the job ends.")
        _abort_before_joining(1)


_former_hook = sys.excepthook
if ranks.rank_info().size > 1:
    sys.excepthook = _abort_early
