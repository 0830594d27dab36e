"""Joining a job that PyTorch's variables describe, as under torchrun or in a Kubernetes PyTorchJob.

Such a launcher offers MPI nothing, so rank 0 starts a PMI server, and all ranks connect to that.
"""

import os
import socket
import sys
import time

from lionet._distributed import pmi_server
from lionet._host import ranks, settings
from lionet._host.errors import DistributedError

_LOOPBACK = "127.0.0.1"
_RETRY_SECONDS = 0.2
_CONNECT_SECONDS = 5.0
APART = "If the processes are meant to work apart, set LIONET_JOIN=0."


def connect(info: ranks.RankInfo, timeout: float) -> None:
    """Set up the environment in which MPICH will find the other ranks."""
    is_one_machine = info.local_size == info.size
    host = _LOOPBACK if is_one_machine or info.rank == 0 else os.environ.get("MASTER_ADDR", "")
    port = settings.rendezvous_port()
    if not host or port is None or sys.platform == "win32":
        raise DistributedError(
            f"RANK and WORLD_SIZE say that this process is one of {info.size}, but to find the others it needs "
            f"MASTER_ADDR and MASTER_PORT too, and Linux or macOS. {other_launchers(info.size)} {APART}"
        )
    if info.rank == 0:
        _start_server(port, timeout, is_one_machine)
    with _connected(host, port, timeout) as connection:
        pmi_server.introduce(connection, info.rank, info.size)
        if not pmi_server.have_all_connected(connection, timeout + _CONNECT_SECONDS):  # the server's comes first
            raise DistributedError(
                f"RANK and WORLD_SIZE say that this process is one of {info.size}, but not all of them have joined "
                f"at {host}:{port}. They have {timeout:g} s (LIONET_TIMEOUT) for that. {APART}"
            )
        ranks.become_rank(info, connection)


def other_launchers(size: int) -> str:
    commands = f"`lionet run -n {size} SCRIPT`, `lionet train ... -n {size}`, mpiexec or srun"
    return f"Without RANK and WORLD_SIZE in the environment, start the ranks with {commands}."


def _start_server(port: int, timeout: float, is_one_machine: bool) -> None:
    """In a process of its own, since MPI's start-up holds the GIL."""
    is_dual = not is_one_machine and socket.has_dualstack_ipv6()
    address, family = (_LOOPBACK if is_one_machine else "", port), socket.AF_INET6 if is_dual else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=is_dual)
    except OSError as error:
        raise DistributedError(
            f"rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Set LIONET_PORT to a free one."
        ) from None
    with listener:
        command = [sys.executable, "-I", "-S", pmi_server.__file__, str(timeout), str(is_one_machine)]
        os.posix_spawn(sys.executable, command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, listener.fileno(), 0)])


def _connected(host: str, port: int, timeout: float) -> socket.socket:
    """Rank 0 may start later than this one, and until then its name may not even resolve."""
    ends_at = time.monotonic() + timeout
    while True:
        try:
            return socket.create_connection((host, port), min(_CONNECT_SECONDS, timeout))
        except (OSError, UnicodeError) as error:
            if time.monotonic() >= ends_at:
                raise DistributedError(
                    f"rank 0 has not answered at {host}:{port} for {timeout:g} s (LIONET_TIMEOUT): {error}. "
                    f"If that port is blocked, set LIONET_PORT to another on all ranks. {APART}"
                ) from None
        time.sleep(_RETRY_SECONDS)
