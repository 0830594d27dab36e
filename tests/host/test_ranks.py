"""Reading a process's place from its launcher's variables."""

import os

import pytest

from lionet._host import ranks, settings, system
from lionet._host.errors import ArgumentError

SRUN = {"SLURM_PROCID": 9, "SLURM_STEP_NUM_TASKS": 10, "SLURM_LOCALID": 1, "SLURM_STEP_TASKS_PER_NODE": "4(x2),2"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{name}": n for name, n in {"RANK": 5, "SIZE": 8, "LOCAL_RANK": 1, "LOCAL_SIZE": 4}.items()
}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, (0, 1, 0, 1)),
        ({"PMI_RANK": 3, "PMI_SIZE": 4, "MPI_LOCALRANKID": 1, "MPI_LOCALNRANKS": 2}, (3, 4, 1, 2)),
        (OPEN_MPI, (5, 8, 1, 4)),
        (OPEN_MPI | {"PMI_RANK": 0, "PMI_SIZE": 1}, (5, 8, 1, 4)),  # mpiexec inside a step of srun
        (OPEN_MPI | {"PMI_RANK": 1, "PMI_SIZE": 2}, (5, 8, 1, 4)),
        ({"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 1, "PMI_RANK": 1, "PMI_SIZE": 2}, (1, 2, 0, 1)),
        (SRUN | {"PMI_RANK": 0, "PMI_SIZE": 1}, (0, 1, 0, 1)),  # each task has an mpiexec of its own
        (SRUN | {"SLURM_NODEID": 2}, (9, 10, 1, 2)),
        (SRUN | {"SLURM_NODEID": 1, "PMI_RANK": 5, "PMI_SIZE": 10}, (5, 10, 1, 4)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, (0, 1, 0, 1)),  # the script of sbatch itself
        ({"PMI_RANK": 1, "PMI_SIZE": 2, ranks.HOLDER: 1}, (0, 1, 0, 1)),  # a rank's child
    ],
)
def test_the_place(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    assert ranks.rank_info() == place


@pytest.mark.parametrize(
    ("own", "parents", "quota", "wanted"),
    [(16, 16, 99, 4), (4, 16, 99, 4), (1, 16, 99, 1), (16, 16, 8, 2), (2, 2, 99, 1)],
)
def test_four_ranks_divide_the_processors_unless_they_are_bound(monkeypatch, own, parents, quota, wanted):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setattr(system, "affinity", lambda pid: set(range(parents if pid else own)))
    monkeypatch.setattr(system, "cpu_quota", lambda: quota)
    assert system.usable_cpus(4) == wanted


@pytest.mark.parametrize("text", ["soon", "0", "nan", "-5"])
def test_a_bad_deadline_is_refused(monkeypatch, text):
    monkeypatch.setenv("LIONET_TIMEOUT", text)
    with pytest.raises(ArgumentError, match="LIONET_TIMEOUT"):
        settings.timeout()
