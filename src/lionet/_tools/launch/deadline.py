"""A deadline for mpiexec to start the ranks. It has none of its own, and waits for ever on a stuck ssh or srun.

Once a rank runs, its watchdog keeps the time. The only way back from another machine is the launcher's standard error.
So a process passes that on, and looks in it for a line that rank 0 writes first of all.
"""

import contextlib
import os
import select
import signal
import sys
import time
from typing import NoReturn

from lionet._distributed import watchdog
from lionet._host import system

LEAST_SECONDS = 30.0  # for ssh and Python to start, however short the timeout is
_STARTED = b"lionet: rank 0 has started\n"
VARIABLE = "LIONET_AWAITS_START"  # in the ranks of such a launcher
_BLOCK = 1 << 16


def begin(timeout: float) -> None:
    """In the process that is about to become the launcher."""
    if sys.platform == "win32":
        return
    pid, (reading, writing) = os.getpid(), os.pipe()
    if os.fork() == 0:
        os.close(writing)
        _relay(reading, pid, max(timeout, LEAST_SECONDS))
    os.dup2(writing, system.STDERR)
    os.close(reading)
    os.close(writing)


def announce_start(rank: int) -> None:
    """In a rank."""
    if os.environ.pop(VARIABLE, None) and rank == 0 and sys.platform != "win32":
        os.write(system.STDERR, _STARTED)


def _relay(pipe: int, pid: int, seconds: float) -> NoReturn:
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):  # the job's last words follow
            signal.signal(number, signal.SIG_IGN)
        system.silence(system.STDOUT)
        if _times_out(pipe, seconds):
            watchdog.print_reason(
                f"lionet: mpiexec has not started rank 0 within {seconds:g} s (LIONET_TIMEOUT), so the job ends. "
                "Check that each host can be reached, and that ssh asks for no password."
            )
            _kill_launcher(pid)
        while text := os.read(pipe, _BLOCK):
            os.write(system.STDERR, text)
    finally:
        os._exit(0)


def _times_out(pipe: int, seconds: float) -> bool:
    """Pass text on until rank 0 has started, or the launcher has ended."""
    ends_at = time.monotonic() + seconds
    while (left := ends_at - time.monotonic()) > 0 and select.select([pipe], [], [], left)[0]:
        text = os.read(pipe, _BLOCK)
        os.write(system.STDERR, text.replace(_STARTED, b""))
        if not text or _STARTED in text:
            return False
    return True


def _kill_launcher(pid: int) -> None:
    """With the ssh or srun that it waits for. Once it is not this process's parent, its number may be another's."""
    if os.getppid() == pid:
        for each in (pid, *(child for child in watchdog.children_of(pid) if child != os.getpid())):
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, signal.SIGKILL if each == pid else signal.SIGTERM)
