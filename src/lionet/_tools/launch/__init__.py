"""The launcher: starting the ranks of a job, and running a command as one of them."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NoReturn

from lionet import distributed
from lionet._distributed.job import ending_job_on_error
from lionet._host import ranks, settings, system, topology
from lionet._host.errors import ArgumentError
from lionet._host.extras import require
from lionet._tools.launch import deadline, local, mpiexec

_LAUNCHED = "LIONET_LAUNCHED"  # tells the command that is run again for a rank not to start ranks of its own


@dataclass(frozen=True)
class LaunchOptions:
    """How many ranks to start, and where. None leaves that to whatever has started this process."""

    ranks: int | Literal["auto"] | None = None  # "auto" is one for each NUMA node
    hosts: str | None = None
    timeout: float | None = None

    def size(self) -> int | None:
        slots = None if self.hosts is None else sum(count for _, count in mpiexec.parse_hosts(self.hosts))
        if self.ranks != "auto":
            return self.ranks or slots
        if ":" in (self.hosts or ""):
            raise ArgumentError("-n auto chooses the ranks per host, so list the hosts without numbers, like a,b")
        if ranks.rank_info().size > 1:
            return None
        per_host = min(len(topology.numa_nodes()), topology.usable_cores())  # other hosts are taken to be like this one
        return min(per_host * (slots or 1), mpiexec.MAX_RANKS)


@contextmanager
def as_rank(launch: LaunchOptions, *, all_print: bool = False, threads: int | None = None) -> Iterator[None]:
    """Run the block on each rank. If those are yet to be started, this command is run again for each of them.

    Unless `all_print`, only rank 0's output shows. `threads` is each rank's number.
    """
    deadline.announce_start(ranks.rank_info().rank)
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
        by = "RANK and WORLD_SIZE say that a launcher" if ranks.is_torchrun_rank() else "the launcher"
        raise ArgumentError(f"{size} ranks were asked for, but {by} has started {info.size}")
    if launch.ranks == "auto":
        _bind_to_numa_node(info)
    with ending_job_on_error(with_traceback=False):
        if distributed.world().rank and not all_print:
            system.silence(system.STDOUT)
        elif info.size > 1 and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # it may be a pipe to the launcher, but a person reads it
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


def _start(size: int, hosts: str | None) -> NoReturn:
    require("mpi4py", "mpi", f"a job of {size} ranks")
    if not settings.joins_ranks():
        raise ArgumentError("ranks were asked for, but LIONET_JOIN=0 would keep them from working together")
    environment = dict.fromkeys(mpiexec.ONE_THREAD, "1") | ranks.without_rank(os.environ) | {_LAUNCHED: "1"}
    program = [sys.executable, "-P", "-m", "lionet", *sys.argv[1:]]
    if hosts is None and local.is_usable():
        sys.exit(local.run(program, size, environment))
    mpiexec.run(program, size, hosts, environment)
