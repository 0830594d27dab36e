"""This process's rank and world size, from its launcher's environment variables."""

import os
import re
from typing import NamedTuple

# The rank, the size, and the same on this machine: by Open MPI, by MPICH and its kin, and by Slurm's srun.
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
_PMI = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "")
HOLDER = "LIONET_RANK_HOLDER"  # the process that is the rank; its children inherit the launcher's variables too


class RankInfo(NamedTuple):
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def rank_info() -> RankInfo:
    """What the launcher says, whether or not this process has joined the others yet."""
    if _is_child_of_rank():
        return RankInfo()
    # A launcher's ranks inherit the variables of the job step that it runs in, so a world of one may be a stale one.
    by_mpi = [found for found in map(_from_environment, (_OPEN_MPI, _PMI)) if found]
    if not by_mpi:
        return _from_environment(_SLURM) or RankInfo()
    return next((found for found in by_mpi if found.size > 1), RankInfo())


def torchrun_size() -> int:
    """How many processes torchrun, or another launcher that sets PyTorch's variables, has started with this one."""
    found = _from_environment(("RANK", "WORLD_SIZE", "", ""))
    return found.size if found and not _is_child_of_rank() else 1


def _is_child_of_rank() -> bool:
    return os.environ.get(HOLDER, str(os.getpid())) != str(os.getpid())


def _from_environment(names: tuple[str, ...]) -> RankInfo | None:
    rank, size, local_rank, local_size = map(_number, names)
    if rank is None or not size or rank >= size:
        return None
    local_rank = _number("SLURM_LOCALID") if local_rank is None else local_rank
    return RankInfo(rank, size, local_rank or 0, local_size or _slurm_tasks_here() or 1)


def claim_rank() -> None:
    """Make the processes that this one starts worlds of their own."""
    os.environ.setdefault(HOLDER, str(os.getpid()))


def become_rank(rank: int, size: int) -> None:
    """Become a rank of a job on this machine that no launcher has started."""
    os.environ.update(zip(_PMI, map(str, (rank, size, rank, size)), strict=True))
    os.environ[HOLDER] = str(os.getpid())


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
