"""This process's rank and world size, from its launcher's environment variables."""

import os
import re
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from socket import socket

# The rank, the size, and the same on this machine: by Open MPI, by MPICH and its kin, by srun and by torchrun.
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
_PMI = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "")
_TORCH = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_TORCHRUN_ID = "TORCHELASTIC_RUN_ID"
_OF_MPI_LAUNCHERS = ("OMPI_COMM_WORLD_", "PMI_", "PMIX_")
# A rank's children inherit the launcher's variables too, so this one holds the rank's process id and `_launch_ids`.
HOLDER = "LIONET_RANK_HOLDER"
_NEW_AT_EACH_LAUNCH = {"PMIX_NAMESPACE": _OPEN_MPI, "SLURM_SRUN_COMM_PORT": _SLURM, "TORCHELASTIC_ERROR_FILE": _TORCH}


class RankInfo(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def rank_info() -> RankInfo:
    """What the launcher says, whether or not this process has joined the others yet."""
    if _is_child_of_rank():
        return RankInfo()
    return _by_torchrun() or _by_mpi() or _from_environment(_SLURM) or RankInfo()


def is_torchrun_rank() -> bool:
    """Whether the job is one that only PyTorch's variables describe, as those of torchrun and of Kubernetes do."""
    return not _is_child_of_rank() and _by_torchrun() is not None


def _by_mpi() -> RankInfo | None:
    """Ranks inherit the variables of the job step that their launcher runs in, so a world of one may be a stale one.

    It overrules srun's own variables only if it is an mpiexec's, which unlike srun gives the number of local ranks.
    """
    given = [found for found in map(_from_environment, (_OPEN_MPI, _PMI)) if found]
    is_by_mpiexec = _OPEN_MPI[-1] in os.environ or _PMI[-1] in os.environ
    return next((found for found in given if found.size > 1), RankInfo() if given and is_by_mpiexec else None)


def _by_torchrun() -> RankInfo | None:
    """torchrun runs inside other launchers. Without it, the variables may be a script's copies of MPI's."""
    found = _from_environment(_TORCH)
    has_mpi_launcher = (_by_mpi() or RankInfo()).size > 1 or "PMIX_RANK" in os.environ
    if found is None or found.size == 1 or (has_mpi_launcher and _TORCHRUN_ID not in os.environ):
        return None
    is_one_machine = os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1")
    return found._replace(local_rank=found.rank, local_size=found.size) if is_one_machine else found


def _is_child_of_rank() -> bool:
    """The ranks of a job that a rank has started, as with sbatch at the end of its own, do not count."""
    pid, *launch_ids = os.environ.get(HOLDER, str(os.getpid())).split(" ")
    return pid != str(os.getpid()) and _launch_ids().issubset(launch_ids)


def _launch_ids() -> set[str]:
    """One for each launcher that has started several processes, and that marks its launches."""
    return {
        str(zlib.crc32(os.fsencode(os.environ[mark])))
        for mark, names in _NEW_AT_EACH_LAUNCH.items()
        if mark in os.environ and (_from_environment(names) or RankInfo()).size > 1
    }


def _from_environment(names: tuple[str, ...]) -> RankInfo | None:
    rank, size, local_rank, local_size = map(_number, names)
    if rank is None or not size or rank >= size:
        return None
    local_rank = _number("SLURM_LOCALID") if local_rank is None else local_rank
    return RankInfo(rank, size, local_rank or 0, local_size or _slurm_tasks_here() or 1)


def claim_rank() -> None:
    """Make the processes that this one starts worlds of their own."""
    os.environ[HOLDER] = " ".join([str(os.getpid()), *sorted(_launch_ids())])


def without_rank(environment: Mapping[str, str]) -> dict[str, str]:
    """For the ranks of a new job: the variables, but for those that would make them members of this process's."""
    stale = (*_OF_MPI_LAUNCHERS, _TORCHRUN_ID, HOLDER)
    return {name: value for name, value in environment.items() if not name.startswith(stale)}


def variables_of(info: RankInfo) -> dict[str, str]:
    """Those that MPICH's launcher would give to that rank."""
    return dict(zip(_PMI, map(str, info), strict=True))


def become_rank(info: RankInfo, connection: "socket") -> None:
    """Become a rank of a job that no mpiexec has started, and leave the `connection` to its PMI server to MPICH."""
    connection.setblocking(True)
    for name in [name for name in os.environ if name.startswith(_OF_MPI_LAUNCHERS)]:
        del os.environ[name]
    os.environ.update(variables_of(info), PMI_FD=str(connection.detach()))
    claim_rank()


def slurm_cpus(sharers: int) -> int | None:
    """The processors that Slurm has granted to the `sharers` together, if they are a step's tasks."""
    each = _number("SLURM_CPUS_PER_TASK")
    return each * sharers if each and sharers == _slurm_tasks_here() else None


def slurm_cpus_on_machine() -> int | None:
    """Those of the job or the step. Not every cluster confines it to them."""
    return _number("SLURM_CPUS_ON_NODE") or None


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _slurm_tasks_here() -> int | None:
    """From a list like 4(x3),2: four tasks on each of three machines, and two on the next."""
    machine = _number("SLURM_NODEID") or 0
    for tasks, repeats in re.findall(r"(\d{1,9})(?:\(x(\d{1,9})\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        machine -= int(repeats or 1)
        if machine < 0:
            return int(tasks)
    return None
