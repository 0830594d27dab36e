"""Reading a process's place from its launcher's variables."""

import os

import pytest

from lionet._host import ranks, settings, system
from lionet._host.errors import ArgumentError

SRUN = {"SLURM_PROCID": 9, "SLURM_STEP_NUM_TASKS": 10, "SLURM_LOCALID": 1, "SLURM_STEP_TASKS_PER_NODE": "4(x2),2"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{name}": n for name, n in {"RANK": 5, "SIZE": 8, "LOCAL_RANK": 1, "LOCAL_SIZE": 4}.items()
}
TORCH = {"RANK": 6, "WORLD_SIZE": 12}
TORCHRUN = TORCH | {"LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 3, "TORCHELASTIC_RUN_ID": "none"}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, (0, 1, 0, 1)),
        ({"PMI_RANK": 3, "PMI_SIZE": 4, "MPI_LOCALRANKID": 1, "MPI_LOCALNRANKS": 2}, (3, 4, 1, 2)),
        (OPEN_MPI, (5, 8, 1, 4)),
        (OPEN_MPI | {"PMI_RANK": 0, "PMI_SIZE": 1}, (5, 8, 1, 4)),  # mpiexec inside a step of srun
        (OPEN_MPI | {"PMI_RANK": 1, "PMI_SIZE": 2}, (5, 8, 1, 4)),
        ({"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1, "PMI_RANK": 1, "PMI_SIZE": 2}, (1, 2, 0, 1)),
        (SRUN | {"PMI_RANK": 0, "PMI_SIZE": 1, "MPI_LOCALNRANKS": 1}, (0, 1, 0, 1)),  # each task has its own mpiexec
        (SRUN | {"PMI_RANK": 0, "PMI_SIZE": 1, "PMIX_RANK": 9}, (9, 10, 1, 4)),  # srun inside a step of one task
        (SRUN | {"SLURM_NODEID": 2}, (9, 10, 1, 2)),
        (SRUN | {"SLURM_NODEID": 1, "PMI_RANK": 5, "PMI_SIZE": 10}, (5, 10, 1, 4)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, (0, 1, 0, 1)),  # the script of sbatch itself
        ({"PMI_RANK": 1, "PMI_SIZE": 2, ranks.HOLDER: 1}, (0, 1, 0, 1)),  # a rank's child
        (TORCH | {"MASTER_ADDR": "job-master-0"}, (6, 12, 0, 1)),
        (TORCH | {"MASTER_ADDR": "localhost"}, (6, 12, 6, 12)),
        (TORCHRUN | SRUN | {"PMI_RANK": 1, "PMI_SIZE": 4}, (6, 12, 0, 3)),  # srun starts a torchrun on each machine
        (TORCH | OPEN_MPI, (5, 8, 1, 4)),
        (TORCH | SRUN | {"PMIX_RANK": 9}, (9, 10, 1, 4)),
    ],
)
def test_the_place(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    assert ranks.rank_info() == place


@pytest.mark.parametrize(
    ("new", "size"),
    [
        ({}, 1),
        ({"SLURM_JOB_ID": 2}, 1),  # the script of an sbatch
        ({"SLURM_SRUN_COMM_PORT": 2, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, 1),
        (TORCH, 1),  # the rank's own copies
        ({"SLURM_SRUN_COMM_PORT": 2}, 10),
        (OPEN_MPI | {"PMIX_NAMESPACE": "a"}, 8),
        (TORCHRUN | {"TORCHELASTIC_ERROR_FILE": "a b/error.json"}, 12),
    ],
)
def test_what_a_rank_starts_is_a_world_of_one_unless_a_launcher_starts_several(monkeypatch, new, size):
    variables = SRUN | {"PMI_RANK": 9, "PMI_SIZE": 10, "SLURM_SRUN_COMM_PORT": 1}
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    with monkeypatch.context() as in_parent:
        in_parent.setattr(os, "getpid", os.getppid)
        ranks.claim_rank()
    os.environ.update({name: str(value) for name, value in new.items()})
    assert ranks.rank_info().size == size


@pytest.mark.parametrize(
    ("own", "parents", "quota", "wanted"),
    [(16, 16, 99, 4), (4, 16, 99, 4), (1, 16, 99, 1), (16, 16, 8, 2), (2, 2, 99, 1)],
)
def test_four_ranks_divide_the_processors_unless_they_are_bound(monkeypatch, own, parents, quota, wanted):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setattr(system, "affinity", lambda pid: set(range(parents if pid else own)))
    monkeypatch.setattr(system, "cpu_quota", lambda: quota)
    assert system.usable_cpus(4) == wanted


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({"CPUS_PER_TASK": 16}, 4),  # lionet run in the script of sbatch -n1 -c16
        ({"CPUS_PER_TASK": 16, "STEP_TASKS_PER_NODE": 1}, 4),
        ({"CPUS_PER_TASK": 8, "CPUS_ON_NODE": 8}, 2),  # on a cluster that binds nothing
        ({"CPUS_PER_TASK": 3, "STEP_TASKS_PER_NODE": 4}, 3),  # srun -n4 -c3
    ],
)
def test_four_ranks_divide_what_slurm_has_granted(monkeypatch, variables, wanted):
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": str(value) for name, value in variables.items()})
    monkeypatch.setattr(system, "affinity", lambda _: set(range(16)))
    monkeypatch.setattr(system, "cpu_quota", lambda: 99)
    assert system.usable_cpus(4) == wanted


@pytest.mark.parametrize("text", ["soon", "0", "nan", "-5"])
def test_a_bad_deadline_is_refused(monkeypatch, text):
    monkeypatch.setenv("LIONET_TIMEOUT", text)
    with pytest.raises(ArgumentError, match="LIONET_TIMEOUT"):
        settings.timeout()
