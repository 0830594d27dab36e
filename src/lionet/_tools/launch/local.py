"""Lionet's own launcher, for ranks on this machine under the mpi extra's MPICH.

MPICH's mpiexec listens on every interface, even for such a job. Here each rank inherits one end of a socket pair.
"""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence

from lionet._distributed import library, watchdog
from lionet._distributed.pmi_server import PmiServer
from lionet._host import ranks, settings
from lionet._host.errors import DistributedError

_PATIENT_INTERRUPTS = 2  # one to stop and one to skip saving; the next Ctrl-C kills the ranks


def is_usable() -> bool:
    """Whether MPI is the extra's, and the user has named no launcher."""
    return not settings.mpiexec() and library.has_extras_mpich()


def run(program: Sequence[str], size: int, environment: Mapping[str, str]) -> int:
    """Run `size` copies of a program as one job, and give the status to exit with."""
    server, job = PmiServer(), _Ranks()
    try:
        for rank in range(size):
            server.add(job.start(program, ranks.RankInfo(rank, size, rank, size), environment), rank, size)
        job.forward_signals()  # only now, or a signal would miss the ranks that are yet to start
        return server.serve_job() or job.wait()
    finally:
        job.kill()


class _Ranks:
    """Each has a session of its own, so that the terminal's signals reach it once, through this process."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._interrupts = 0

    def start(self, program: Sequence[str], info: ranks.RankInfo, environment: Mapping[str, str]) -> socket.socket:
        """Gives the launcher's end of the rank's connection. Only rank 0 gets the standard input."""
        try:
            own, theirs = socket.socketpair()
            with theirs:
                variables = {**environment, **ranks.variables_of(info), "PMI_FD": str(theirs.fileno())}
                stdin, passed = subprocess.DEVNULL if info.rank else None, [theirs.fileno()]
                process = subprocess.Popen(program, stdin=stdin, env=variables, pass_fds=passed, start_new_session=True)
        except OSError as error:
            raise DistributedError(f"cannot start rank {info.rank} of {info.size}: {error.strerror}") from None
        self._processes.append(process)
        return own

    def wait(self) -> int:
        """The first failing status, as a shell would give it."""
        statuses = [process.wait() for process in self._processes]
        return next((status if status > 0 else 128 - status for status in statuses if status), 0)

    def kill(self) -> None:
        for process in self._unreaped():
            watchdog.unlink_shared_memory(process.pid)
        self._send(signal.SIGKILL, to_children=True)
        self.wait()

    def forward_signals(self) -> None:
        stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
        for number in (*stops, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the ranks inherit
                signal.signal(number, self._forward)

    def _forward(self, number: int, _: object) -> None:
        self._interrupts += number == signal.SIGINT
        if number == signal.SIGTSTP:
            self._send(signal.SIGSTOP)
            signal.raise_signal(signal.SIGSTOP)
            self._send(signal.SIGCONT)
        elif self._interrupts > _PATIENT_INTERRUPTS:
            raise KeyboardInterrupt
        else:  # a rank's watchdog would not survive the other signals
            self._send(number, to_children=number in (signal.SIGINT, signal.SIGTERM))

    def _send(self, number: int, *, to_children: bool = False) -> None:
        for process in self._unreaped():
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the second is macOS's, for a zombie
                (os.killpg if to_children else os.kill)(process.pid, number)

    def _unreaped(self) -> list[subprocess.Popen[bytes]]:
        """Those whose numbers cannot be another process's. None is reaped before its watchdog has its status."""
        return [process for process in self._processes if process.returncode is None]
