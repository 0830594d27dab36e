"""A small process beside each rank, which speaks for the rank when that cannot.

A rank that is killed or calls os._exit runs no handler, and MPICH's launcher then names no rank and may even report
success. A rank that waits in MPI's start-up holds the GIL, so no thread of its own can keep a deadline. This file is
also the warden's program, so it imports nothing of Lionet.
"""

import contextlib
import os
import select
import signal
import stat
import sys
import time
from pathlib import Path

_JOINED, _DISMISSED = "joined", "dismissed"
_LINGER_SECONDS = 0.2  # for a launcher to pass a message on before it ends the job


class Warden:
    """The rank's handle on its warden. Where the system has no such pipes, it does nothing."""

    def __init__(self, name: str, deadline: float) -> None:
        import subprocess

        self._pipe: int | None = None
        if sys.platform != "win32":
            reading, self._pipe = os.pipe()
            # While the warden holds the launcher's socket, the launcher does not notice the rank's end.
            inherited = [socket for socket in [_launcher_socket()] if socket is not None]
            command = [sys.executable, "-I", "-S", __file__, name, str(os.getpid()), str(deadline)]
            self._process = subprocess.Popen(command, stdin=reading, pass_fds=inherited)
            os.close(reading)
            os.register_at_fork(after_in_child=self._close)

    def note_joined(self) -> None:
        self._tell(" ".join([_JOINED, *_shared_files()]))

    def dismiss(self) -> None:
        if self._pipe is not None:
            self._tell(_DISMISSED)
            self._close()
            self._process.wait()

    def _tell(self, line: str) -> None:
        if self._pipe is not None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, f"{line}\n".encode())

    def _close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None


def last_words(text: str, files: list[str] | None = None) -> None:
    """Print why the job ends, and remove the shared memory that MPICH would leave behind."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(text and f"{text}\n")
        sys.stderr.flush()
    for file in _shared_files() if files is None else files:
        with contextlib.suppress(OSError):
            Path(file).unlink()
    time.sleep(_LINGER_SECONDS)


def ask_launcher_to_abort(status: int) -> None:
    """This needs no MPI library, but only launchers that speak PMI-1 hear it."""
    if (socket := _launcher_socket()) is not None:
        with contextlib.suppress(OSError):
            os.write(socket, f"cmd=abort exitcode={status}\n".encode())


def _launcher_socket() -> int | None:
    with contextlib.suppress(KeyError, ValueError, OSError):
        socket = int(os.environ["PMI_FD"])
        return socket if stat.S_ISSOCK(os.fstat(socket).st_mode) else None
    return None


def _has_launcher_hung_up() -> bool:
    socket = _launcher_socket()
    try:
        return socket is not None and bool(select.select([socket], [], [], 0)[0]) and not os.read(socket, 1)
    except OSError:
        return True


def _shared_files(process: int | str = "self") -> list[str]:
    try:
        words = Path(f"/proc/{process}/maps").read_text().split()
    except OSError:
        return []
    return sorted({word for word in words if word.startswith("/dev/shm/mpich_")})


def _fate(pid: int) -> tuple[str, int]:
    """How a process ended, and a failing status for it. Linux tells until the parent has collected it."""
    for _ in range(100):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            break
        if fields[0] == "Z":
            code = os.waitstatus_to_exitcode(int(fields[49]))
            if code < 0:
                return f"was killed by signal {-code} ({signal.strsignal(-code)})", 128 - code
            return f"exited abruptly with status {code}", code or 1
        time.sleep(0.01)
    return "was killed, or exited abruptly", 1


def _watch(name: str, pid: int, deadline: float) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the rank may save its work first
        signal.signal(number, signal.SIG_IGN)
    if not select.select([sys.stdin], [], [], deadline)[0]:
        last_words(
            f"lionet: {name} has waited {deadline:g} s (LIONET_TIMEOUT) for the job to start, "
            "but some rank has ended or stopped without joining it.",
            _shared_files(pid),
        )
        ask_launcher_to_abort(1)
        os.kill(pid, signal.SIGKILL)
        return
    words = sys.stdin.read().split()
    if _DISMISSED not in words:
        fate, status = _fate(pid)
        last_words("" if _has_launcher_hung_up() else f"lionet: {name} {fate}, so the job ends.", words[1:])
        ask_launcher_to_abort(status)


if __name__ == "__main__":
    _watch(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
