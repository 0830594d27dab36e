"""The watchdog: a small process beside each rank, which reports the rank's death and ends it if its launcher dies.

A rank that is killed or calls os._exit runs no handler, and MPICH's launcher then names no rank and may even report
success. A rank that waits in MPI's start-up holds the GIL, so no thread of its own can keep a timeout. This file is
also the watchdog's program, so to start quickly it imports nothing of Lionet.
"""

import contextlib
import enum
import os
import re
import select
import signal
import stat
import sys
import time
from pathlib import Path

_LINGER_SECONDS = 0.2  # for a launcher to pass a message on before it ends the job
_POLL_SECONDS = 2.0  # between checks for the other ranks, while the job starts
_GRACE_SECONDS = 30.0  # for a rank whose launcher has gone to save its work
_STDIN = 0
_HUNG_UP = getattr(select, "POLLRDHUP", 0) | getattr(select, "POLLHUP", 0)  # the first is TCP's, on Linux


class WatchdogEvent(enum.Enum):
    """What a watchdog can learn. It reads all but the last from the rank."""

    JOINED = b"j"
    STOP = b"d"
    RANK_GONE = b""
    LAUNCHER_GONE = b"l"


# In the rank


class Watchdog:
    """The rank's handle on its watchdog. Where the system has no such pipes, it does nothing."""

    def __init__(self, name: str, timeout: float) -> None:
        import subprocess  # which the watchdog itself can do without

        self._pipe: int | None = None
        if sys.platform != "win32":
            reading, self._pipe = os.pipe()
            # While the watchdog holds the launcher's socket, the launcher does not notice the rank's end.
            socket = _launcher_socket()
            command = [sys.executable, "-I", "-S", __file__, name, str(os.getpid()), str(timeout)]
            self._process = subprocess.Popen(command, stdin=reading, pass_fds=[] if socket is None else [socket])
            os.close(reading)
            os.register_at_fork(after_in_child=self._close)

    def stop(self) -> None:
        if self._pipe is not None:
            self.send(WatchdogEvent.STOP)
            self._close()
            self._process.wait()

    def send(self, event: WatchdogEvent) -> None:
        if self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, event.value)

    def _close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


# In both


def print_reason(text: str) -> None:
    """Print why the job ends."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()
    time.sleep(_LINGER_SECONDS)


def ask_launcher_to_abort(status: int, *, has_mpi_started: bool = True) -> None:
    """This needs no MPI library, but works only with launchers that implement PMI-1."""
    if (socket := _launcher_socket()) is not None:
        for pid in _local_ranks(os.getpid()):  # which may be in MPI's start-up
            unlink_shared_memory(pid)
        with contextlib.suppress(OSError):
            if not has_mpi_started:  # srun takes no other command first, and none along with it
                os.write(socket, b"cmd=init pmi_version=1 pmi_subversion=1\n")
                select.select([socket], [], [], _POLL_SECONDS)
            os.write(socket, f"cmd=abort exitcode={status}\n".encode())


def unlink_shared_memory(pid: int) -> None:
    """MPICH leaves its files behind unless a job ends well. Once all ranks have opened them, they need no names."""
    for word in set(_read(pid, "maps").split()):
        if word.startswith("/dev/shm/mpich_"):
            with contextlib.suppress(OSError):
                Path(word).unlink()


def _launcher_socket() -> int | None:
    with contextlib.suppress(KeyError, ValueError, OSError):
        socket = int(os.environ["PMI_FD"])
        return socket if stat.S_ISSOCK(os.fstat(socket).st_mode) else None
    return None


def _read(pid: int, name: str) -> str:
    """A process's file in /proc. It is empty on other systems, or if the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def _status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the third on: the state, the parent, and so on."""
    return _read(pid, "stat").rpartition(")")[2].split()


def _parent(pid: int) -> int:
    return int(fields[1]) if (fields := _status(pid)) else 0


def _local_rank(pid: int) -> int | None:
    """That which MPICH's launcher gave to a living process, or to one of its ancestors."""
    found = re.search(r"(?:^|\0)MPI_LOCALRANKID=(\d+)", _read(pid, "environ"))
    return int(found[1]) if found else None


def _local_ranks(pid: int) -> list[int]:
    """The living ranks on this rank's machine, itself included, if MPICH's launcher has started them."""
    while _local_rank(pid) is not None:  # up to the launcher, past any script that wraps the rank
        pid = _parent(pid)
    return children_of(pid) if _read(pid, "comm").startswith("hydra") else []


def children_of(pid: int) -> list[int]:
    """The living ones, where the system has /proc."""
    everyone = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
    return [each for each in everyone if _parent(each) == pid and _status(each)[:1] != ["Z"]]


# In the watchdog


def _watch(name: str, pid: int, timeout: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the rank may save its work first
        signal.signal(number, signal.SIG_IGN)
    if reason := _startup_failure(pid, timeout):
        unlink_shared_memory(pid)
        print_reason(f"lionet: {name} {reason}")
        ask_launcher_to_abort(1)
        _signal_rank(pid, signal.SIGKILL)
        return
    event = _next_event()
    if event is WatchdogEvent.LAUNCHER_GONE:
        _end_orphan(pid)
    elif event is WatchdogEvent.RANK_GONE and not _ready(0, rank=False):  # or else the launcher has gone too
        cause, status = _exit_cause(pid)
        print_reason(f"lionet: {name} {cause}, so the job ends.")
        ask_launcher_to_abort(status)


def _ready(seconds: float | None, *, rank: bool = True, launcher: bool = True) -> set[int]:
    """Wait for the rank's pipe to have an event, or for the launcher to hang up. Gives the descriptors that did."""
    events = select.poll()
    if rank:
        events.register(_STDIN, select.POLLIN)
    if launcher and (socket := _launcher_socket()) is not None:
        events.register(socket, _HUNG_UP)  # what the launcher says is for the rank to read
    return {descriptor for descriptor, _ in events.poll(None if seconds is None else 1000 * seconds)}


def _next_event() -> WatchdogEvent:
    """What ends the watch."""
    while _STDIN in _ready(None):
        if (event := WatchdogEvent(os.read(_STDIN, 1))) is not WatchdogEvent.JOINED:
            return event
    return WatchdogEvent.LAUNCHER_GONE


def _startup_failure(pid: int, timeout: float) -> str:
    """Wait for the first event. If none can come, say why."""
    ends_at, gone = time.monotonic() + timeout, ""
    while not _ready(min(_POLL_SECONDS, timeout)):
        gone, before = _exited_rank(pid), gone
        if gone and gone == before:  # once may be a rank that is yet to be started, or that has just said why it ends
            return f"waits for the job to start, but {gone} has exited without joining it."
        if time.monotonic() >= ends_at:
            return (
                f"has waited {timeout:g} s (LIONET_TIMEOUT) for the job to start, "
                "but some rank has ended or stopped without joining it."
            )
    return ""


def _exited_rank(pid: int) -> str:
    """A rank on this machine that has ended, of which MPICH's launcher says nothing while the job starts."""
    living, count = _local_ranks(pid), int(os.environ.get("MPI_LOCALNRANKS", "0"))
    if not 0 < len(living) < count:
        return ""
    gone = min(set(range(count)) - set(map(_local_rank, living)))
    return f"rank {gone}" if os.environ.get("PMI_SIZE") == str(count) else f"local rank {gone} of its machine"


def _end_orphan(pid: int) -> None:
    """A rank without a launcher would go on unseen, and keep its run's folder locked."""
    unlink_shared_memory(pid)
    if _has_launcher_aborted():
        _signal_rank(pid, signal.SIGKILL)
        return
    for number in (signal.SIGTERM, signal.SIGCONT):  # the second is for one that has been suspended
        _signal_rank(pid, number)
    while _ready(_GRACE_SECONDS, launcher=False):
        if WatchdogEvent(os.read(_STDIN, 1)) is not WatchdogEvent.JOINED:
            return
    _signal_rank(pid, signal.SIGKILL)


def _has_launcher_aborted() -> bool:
    """Whether it has hung up because a rank has failed. Then the others cannot save their work."""
    with contextlib.suppress(OSError):
        return (socket := _launcher_socket()) is not None and b"cmd=abort" in os.read(socket, 1 << 16)
    return False


def _signal_rank(pid: int, number: int) -> None:
    """Once the rank is no longer this process's parent, it has ended, and its number may be another's."""
    if os.getppid() == pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _exit_cause(pid: int) -> tuple[str, int]:
    """How a process ended, and a failing status for it. Linux reports it until the parent has reaped it."""
    for _ in range(100):
        if not (fields := _status(pid)):
            break
        if fields[0] == "Z":
            code = os.waitstatus_to_exitcode(int(fields[49]))
            if code < 0:
                return f"was killed by signal {-code} ({signal.strsignal(-code)})", 128 - code
            return f"exited abruptly with status {code}", code or 1
        time.sleep(0.01)
    return "was killed, or exited abruptly", 1


if __name__ == "__main__":
    _watch(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
