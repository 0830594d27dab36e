"""A launcher's part in MPICH's start-up (the PMI-1 protocol), for jobs that no mpiexec has started.

This file is also a program, which serves one job on the listening socket that is its standard input. To start quickly,
it imports nothing of Lionet.
"""

import contextlib
import os
import selectors
import signal
import socket
import sys
import time
from dataclasses import dataclass

_RESPONSES = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "put": "put_result rc=0",
    "finalize": "finalize_ack",
}
_MAX_LINE = 1 << 16
_MAX_NAMED = 8  # ranks


def introduce(connection: socket.socket, rank: int, size: int) -> None:
    """In a rank that has connected to a server: say which one it is."""
    connection.sendall(f"cmd=hello rank={rank} size={size} pid={os.getpid()}\n".encode())


def have_all_connected(connection: socket.socket, timeout: float) -> bool:
    """Wait for the other ranks. MPICH would do that too, but deaf to Ctrl-C."""
    with contextlib.suppress(OSError), connection.makefile("rb", buffering=0) as lines:
        connection.settimeout(timeout)
        connection.sendall(b"cmd=barrier_in\n")
        return lines.readline(_MAX_LINE) == b"cmd=barrier_out\n"
    return False


@dataclass(eq=False)
class _Client:
    connection: socket.socket
    rank: int = -1  # until it has introduced itself
    pid: int = 0
    unread: bytes = b""
    has_finished: bool = False


class PmiServer:
    """Its ranks are given to `add`, or connect to the `listener`. These have `timeout` seconds after the first."""

    def __init__(self, listener: socket.socket | None = None, timeout: float = 0, is_one_machine: bool = True) -> None:
        self._listener, self._timeout, self._is_one_machine = listener, timeout, is_one_machine
        self._selector = selectors.DefaultSelector()
        if listener is not None:
            self._selector.register(listener, selectors.EVENT_READ)
        self._reset()

    def _reset(self) -> None:
        self._ranks: dict[int, _Client] = {}
        self._at_barrier: list[_Client] = []
        self._store: dict[str, str] = {}
        self._size = 0
        self._status: int | None = None
        self._name = f"lionet_{os.getpid()}_{time.monotonic_ns()}"
        self._began_at = 0.0

    def add(self, connection: socket.socket, rank: int, size: int) -> None:
        self._register(self._watch(connection), rank, size)

    def serve_job(self) -> int:
        """Serve until all ranks have finished, which gives 0, or until one fails, which gives a status to exit with."""
        while self._status is None:
            for key, _ in self._selector.select(timeout=0.5):
                if self._status is None and key.data is not None:
                    self._read(key.data)
                elif self._status is None and self._listener is not None:
                    with contextlib.suppress(ConnectionError):
                        self._watch(self._listener.accept()[0])
            if self._status is None and 0 < len(self._ranks) < self._size and self._is_overdue():
                absent = [str(rank) for rank in range(self._size) if rank not in self._ranks]
                listed = ", ".join(absent[:_MAX_NAMED]) + " and more" * (len(absent) > _MAX_NAMED)
                self._fail(f"rank {listed} of {self._size} never joined")
        status = self._status
        self._reset()
        return status

    def _is_overdue(self) -> bool:
        """Whether to stop waiting for the ranks that have not connected."""
        return time.monotonic() - self._began_at > self._timeout

    def _watch(self, connection: socket.socket) -> _Client:
        client = _Client(connection)
        self._selector.register(connection, selectors.EVENT_READ, client)
        return client

    def _read(self, client: _Client) -> None:
        received = b""
        with contextlib.suppress(OSError):
            received = client.connection.recv(_MAX_LINE)
        *lines, client.unread = (client.unread + received).split(b"\n")
        try:
            for line in lines:
                self._respond(client, dict(word.partition("=")[::2] for word in line.decode(errors="replace").split()))
        except (KeyError, ValueError):  # it does not speak PMI, like a health probe
            received = b""
        if not received or len(client.unread) > _MAX_LINE:
            self._selector.unregister(client.connection)
            client.connection.close()
            if self._ranks.get(client.rank) is client and not client.has_finished:
                self._fail(f"rank {client.rank} ended without leaving the job")

    def _respond(self, client: _Client, request: dict[str, str]) -> None:
        command = request.get("cmd", "")
        answer, listeners = _RESPONSES.get(command), [client]
        if client.rank < 0:
            client.pid = int(request["pid"])
            self._register(client, int(request["rank"]), int(request["size"]))
        elif self._ranks.get(client.rank) is not client:  # its job is over
            pass
        elif command == "abort":
            client.has_finished = True  # it ends by itself
            self._fail("", int(request.get("exitcode", 1)) % 256 or 1)
        elif command == "get_my_kvsname":
            answer = f"my_kvsname kvsname={self._name}"
        elif command == "put":
            self._store[request["key"]] = request["value"]
        elif command == "get":
            value = self._store.get(request["key"])
            answer = "get_result rc=1" if value is None else f"get_result rc=0 value={value}"
        elif command == "barrier_in":
            self._at_barrier.append(client)
            if len(self._at_barrier) == self._size:
                answer, listeners, self._at_barrier = "barrier_out", self._at_barrier, []
        elif command in ("finalize", "goodbye"):  # MPICH's own "finalize" never comes from a forked child
            client.has_finished = True
            if all(each.has_finished for each in self._ranks.values()):
                self._status = self._status or 0
        for listener in listeners if answer else ():
            _tell(listener, f"cmd={answer}")

    def _register(self, client: _Client, rank: int, size: int) -> None:
        if not 0 <= rank < size:
            raise ValueError(f"a job of {size} ranks has no rank {rank}")
        if not self._ranks:
            self._size, self._began_at = size, time.monotonic()
            if self._is_one_machine:  # without this, MPICH compares the ranks' host names
                self._store["PMI_process_mapping"] = f"(vector,(0,1,{size}))"
        client.rank = rank
        if self._ranks.setdefault(rank, client) is not client:
            _abort(client)
            self._fail(f"two processes claim rank {rank}")
        elif size != self._size:
            self._fail(f"rank {rank} expects {size} ranks, but rank {next(iter(self._ranks))} expects {self._size}")

    def _fail(self, cause: str, status: int = 1) -> None:
        """`cause` is empty if a rank has given it already."""
        if self._status is None:
            self._status = status
            if cause:
                print(f"lionet: {cause}, so the job ends.", file=sys.stderr, flush=True)
            for client in self._ranks.values():
                if not client.has_finished:
                    _abort(client)


def _tell(client: _Client, line: str) -> None:
    with contextlib.suppress(OSError):
        client.connection.sendall(f"{line}\n".encode())


def _abort(client: _Client) -> None:
    """Its watchdog finds this line once the connection has ended, and kills it."""
    _tell(client, "cmd=abort")
    with contextlib.suppress(OSError):
        client.connection.shutdown(socket.SHUT_RDWR)


class _SingleJobServer(PmiServer):
    """It listens only until all ranks have connected."""

    def _register(self, client: _Client, rank: int, size: int) -> None:
        super()._register(client, rank, size)
        if len(self._ranks) == self._size and self._listener is not None:
            self._selector.unregister(self._listener)
            self._listener.close()
            self._listener = None


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):  # the ranks may save their work first
        signal.signal(number, signal.SIG_IGN)
    _SingleJobServer(socket.socket(fileno=0), float(sys.argv[1]), sys.argv[2] == "True").serve_job()
