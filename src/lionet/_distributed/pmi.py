"""A launcher's part in MPICH's start-up (the PMI-1 protocol), for ranks that are children of `multiprocessing`."""

import atexit
import contextlib
import multiprocessing
import os
import selectors
import shutil
import socket
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from lionet._host import ranks, settings
from lionet._host.errors import DistributedError

_ABSENCE_SECONDS = 5.0  # for which there may be fewer children than ranks, since they start one by one
_RESPONSES = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "put": "put_result rc=0",
    "finalize": "finalize_ack",
}


def connect(address: str, rank: int, size: int) -> None:
    """In a child: set up the environment in which MPICH will find the server."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
        except OSError:
            raise DistributedError(f"rank {rank} cannot reach the process that prepared its job") from None
        connection.sendall(f"cmd=hello rank={rank} size={size} pid={os.getpid()}\n".encode())
        os.environ["PMI_FD"] = str(connection.detach())
    ranks.become_rank(rank, size)


def report_clean_exit() -> None:
    """In a child: tell the server that this rank is exiting normally."""
    with contextlib.suppress(OSError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=goodbye\n")


@dataclass(eq=False)
class _Child:
    connection: socket.socket
    rank: int = -1
    pid: int = 0
    unread: bytes = b""
    has_finished: bool = False


class PmiServer:
    """Serves one job after another from a thread. If a rank fails, it ends the others, and this process fails too."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="lionet-")  # which only this user can enter
        self.address = str(Path(folder) / "pmi")
        self._listener = socket.create_server(self.address, family=socket.AF_UNIX, backlog=1024)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._timeout = settings.timeout()
        self._has_failed = False
        self._begin_job()
        threading.Thread(target=self._serve, name="lionet-launcher", daemon=True).start()
        atexit.register(self._at_exit, os.getpid(), folder)

    def _begin_job(self) -> None:
        self._children: list[_Child] = []
        self._at_barrier: list[_Child] = []
        self._store: dict[str, str] = {}
        self._size = 0
        self._name = f"lionet_{os.getpid()}_{time.monotonic_ns()}"
        self._began_at = self._complete_at = time.monotonic()

    def _serve(self) -> None:
        while True:
            for key, _ in self._selector.select(timeout=0.5):
                if key.data is None:
                    child = _Child(self._listener.accept()[0])
                    self._selector.register(child.connection, selectors.EVENT_READ, child)
                else:
                    self._read(key.data)
            if 0 < len(self._children) < self._size:
                self._check_for_missing_ranks()

    def _read(self, child: _Child) -> None:
        received = b""
        with contextlib.suppress(OSError):
            received = child.connection.recv(1 << 16)
        *lines, child.unread = (child.unread + received).split(b"\n")
        for line in lines:
            self._respond(child, dict(word.partition("=")[::2] for word in line.decode().split()))
        if not received:
            self._selector.unregister(child.connection)
            child.connection.close()
            if child in self._children and not child.has_finished:
                self._fail(f"rank {child.rank} ended without leaving the job")

    def _respond(self, child: _Child, request: dict[str, str]) -> None:
        command = request.get("cmd", "")
        answer, listeners = _RESPONSES.get(command), [child]
        if command == "hello":
            self._register(child, *(int(request[name]) for name in ("rank", "size", "pid")))
        elif command == "abort":
            child.has_finished = True  # it ends by itself
            self._fail("")
        elif command == "get_my_kvsname":
            answer = f"my_kvsname kvsname={self._name}"
        elif command == "put":
            self._store[request["key"]] = request["value"]
        elif command == "get":
            value = self._store.get(request["key"])
            answer = "get_result rc=1" if value is None else f"get_result rc=0 value={value}"
        elif command == "barrier_in":
            self._at_barrier.append(child)
            if len(self._at_barrier) == self._size:
                answer, listeners, self._at_barrier = "barrier_out", self._at_barrier, []
        elif command == "goodbye":  # MPICH's own "finalize" never comes from a forked child
            child.has_finished = True
            if all(each.has_finished for each in self._children):
                self._begin_job()
        for listener in listeners if answer else ():
            with contextlib.suppress(OSError):
                listener.connection.sendall(f"cmd={answer}\n".encode())

    def _register(self, child: _Child, rank: int, size: int, pid: int) -> None:
        if not self._children:
            self._begin_job()
            self._size, self._store["PMI_process_mapping"] = size, f"(vector,(0,1,{size}))"
        is_taken = any(each.rank == rank for each in self._children)
        child.rank, child.pid = rank, pid
        self._children.append(child)
        if is_taken:
            self._fail(f"two processes claim rank {rank}")
        elif size != self._size:
            self._fail(f"rank {rank} expects {size} ranks, but rank {self._children[0].rank} expects {self._size}")

    def _check_for_missing_ranks(self) -> None:
        now, alive = time.monotonic(), {process.pid for process in multiprocessing.active_children()}
        if len(alive) >= self._size or self._children[0].pid not in alive:  # the second: started in another way
            self._complete_at = now
        if now - self._complete_at > _ABSENCE_SECONDS or now - self._began_at > self._timeout:
            absent = sorted(set(range(self._size)) - {child.rank for child in self._children})
            self._fail(f"rank {', '.join(map(str, absent))} of {self._size} never joined")

    def _fail(self, cause: str) -> None:
        """Disconnect the ranks, so that their watchdogs end them. `cause` is empty if a rank has given it already."""
        if cause:
            print(f"lionet: {cause}, so the job ends.", file=sys.stderr, flush=True)
        self._has_failed = True
        for child in self._children:
            if not child.has_finished:
                with contextlib.suppress(OSError):
                    child.connection.shutdown(socket.SHUT_RDWR)
        self._begin_job()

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
