"""The launcher: starting the ranks of a job with mpiexec, and running a command as one of them."""

import io
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NoReturn

from lionet import distributed
from lionet._distributed.job import ending_job_on_error
from lionet._host import ranks, settings, system, topology
from lionet._host.errors import ArgumentError, DistributedError
from lionet._host.extras import install_hint, require

MAX_RANKS = 65536
_HOST = re.compile(r"(\w[\w.@-]*)(?::0*([1-9][0-9]{0,4}))?")  # ssh would take a leading hyphen for an option
_LAUNCHED = "LIONET_LAUNCHED"  # tells the command that is run again for a rank not to start ranks of its own
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")  # NumPy's own would spin beside ours


@dataclass(frozen=True)
class LaunchOptions:
    """How many ranks to start, and where. None leaves that to whatever has started this process."""

    ranks: int | Literal["auto"] | None = None  # "auto" is one for each NUMA node
    hosts: str | None = None
    timeout: float | None = None

    def size(self) -> int | None:
        slots = None if self.hosts is None else sum(count for _, count in _parse_hosts(self.hosts))
        if self.ranks != "auto":
            return self.ranks or slots
        if ":" in (self.hosts or ""):
            raise ArgumentError("-n auto chooses the ranks per host, so list the hosts without numbers, like a,b")
        if ranks.rank_info().size > 1:
            return None
        per_host = min(len(topology.numa_nodes()), topology.usable_cores())  # other hosts are taken to be like this one
        return min(per_host * (slots or 1), MAX_RANKS)


@contextmanager
def as_rank(launch: LaunchOptions, *, all_print: bool = False, threads: int | None = None) -> Iterator[None]:
    """Run the block on each rank. If those are yet to be started, this command is run again for each of them.

    Unless `all_print`, only rank 0's output shows. `threads` is each rank's number.
    """
    if launch.timeout is not None:
        os.environ["LIONET_TIMEOUT"] = str(launch.timeout)
    if threads is not None and ranks.rank_info().size > 1:
        os.environ["LIONET_THREADS"] = str(threads)
    settings.timeout()  # so that a bad one is refused only once
    size, info = launch.size(), ranks.rank_info()
    if os.environ.pop(_LAUNCHED, None) is None and info.size == 1 and size is not None:
        if size > 1 or launch.hosts:
            _start(size, launch.hosts)
    elif size not in (None, info.size):
        raise ArgumentError(f"{size} ranks were asked for, but the launcher has started {info.size}")
    if launch.ranks == "auto":
        _bind_to_numa_node(info)
    with ending_job_on_error(with_traceback=False):
        if distributed.world().rank and not all_print:
            system.silence(system.STDOUT)
        elif info.size > 1 and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # it is a pipe to the launcher, but a person reads it
        yield


def _bind_to_numa_node(info: ranks.RankInfo) -> None:
    """Memory is placed on the node that first touches it, so a rank that stays on one node reads only local memory."""
    nodes = topology.numa_nodes()
    if len(nodes) == info.local_size > 1 and info.local_rank < len(nodes):
        system.bind_to(nodes[info.local_rank])


@contextmanager
def first_on_each_machine() -> Iterator[None]:
    """One rank on each machine runs the block before the others do."""
    is_first = distributed.world().local_rank == 0
    if not is_first:
        distributed.barrier()
    yield
    if is_first:
        distributed.barrier()


def _parse_hosts(hosts: str) -> list[tuple[str, int]]:
    """Each machine with its number of ranks, from a list like "a,b:4"."""
    found = []
    for entry in hosts.split(","):
        if not (match := _HOST.fullmatch(entry.strip())):
            raise ArgumentError(f"--hosts takes a list like a,b or a:4,b:4, but one entry is {entry!r}")
        found.append((match[1], int(match[2] or 1)))
    if sum(count for _, count in found) > MAX_RANKS:
        raise ArgumentError(f"--hosts asks for more than {MAX_RANKS} ranks")
    return found


def _start(size: int, hosts: str | None) -> NoReturn:
    require("mpi4py", "mpi", f"a job of {size} ranks")
    if not settings.joins_ranks():
        raise ArgumentError("ranks were asked for, but LIONET_JOIN=0 would keep them from working together")
    environment = dict.fromkeys(_ONE_THREAD, "1") | dict(os.environ) | {_LAUNCHED: "1"}
    environment.pop(ranks.HOLDER, None)
    program = [sys.executable, "-P", "-m", "lionet", *sys.argv[1:]]
    system.exec_program([*mpiexec_command(size, hosts, environment), *program], environment)


def find_launcher() -> list[str]:
    """The launcher that LIONET_MPIEXEC names, with its options, or else the one beside Python or on the path."""
    name, *options = settings.mpiexec() or ["mpiexec"]
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if found is None:
        # The extra brings MPICH, which has no build for Windows.
        remedy = "Install Microsoft MPI or Intel MPI" if sys.platform == "win32" else install_hint("mpi")
        raise DistributedError(f"there is no {name} to start ranks with. {remedy}")
    return [found, *options]


def _is_open_mpi(launcher: str) -> bool:
    try:
        version = subprocess.run([launcher, "--version"], capture_output=True, check=False).stdout
    except OSError as error:
        raise DistributedError(f"cannot run {launcher}: {error.strerror}") from None
    return b"Open MPI" in version or b"OpenRTE" in version


def mpiexec_command(size: int, hosts: str | None, environment: Mapping[str, str]) -> list[str]:
    """The words that start `size` copies of the program that follows them."""
    launcher, *options = find_launcher()
    is_open_mpi = _is_open_mpi(launcher)
    if is_open_mpi:  # it would bind a rank to one core, and pass no variables to other machines
        passed = [name for name in environment if name.startswith(("LIONET_", "PYTHON")) or name in _ONE_THREAD]
        options += ["--bind-to", "none", "--oversubscribe", *(word for name in passed for word in ("-x", name))]
    if hosts is not None:
        listed = _parse_hosts(hosts)
        if ":" not in hosts:  # evenly, and with neighbouring ranks on one machine
            listed = [(name, (size + len(listed) - 1 - place) // len(listed)) for place, (name, _) in enumerate(listed)]
        options += ["--host" if is_open_mpi else "-hosts", ",".join(f"{name}:{n}" for name, n in listed if n)]
    return [launcher, *options, "-n", str(size)]
