"""Running a script as the ranks of a real MPI job."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

MPIEXEC = Path(sys.executable).with_name("mpiexec")
needs_mpi = pytest.mark.skipif(not MPIEXEC.exists(), reason="needs the mpi extra")

PREAMBLE = """\
import json, os, signal, sys, time
import numpy as np
import lionet as ln
from lionet import data, distributed, losses, nn, optim
"""


def environment(**settings):
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    usual = {"PYTHONPATH": paths, "LIONET_DEVICE": "reference", "OPENBLAS_NUM_THREADS": "1", "LIONET_TIMEOUT": "120"}
    return os.environ | usual | {name: str(value) for name, value in settings.items()}


def start(command, folder, **settings):
    return subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment(**settings),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    """The ended job. One that hangs is a failure."""
    try:
        printed, errors = process.communicate(timeout=200)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, printed, errors)


def lionet(*arguments):
    return [sys.executable, "-m", "lionet", *arguments]


def launcher(name, ranks):
    if name == "lionet run":
        return lionet("run", "-n", ranks)
    return [MPIEXEC, "-n", ranks, sys.executable] if name == "mpiexec" else [sys.executable]


def run(folder, script, ranks, by="mpiexec", **settings):
    (folder / "script.py").write_text(PREAMBLE + textwrap.dedent(script))
    return finish(start([*launcher(by, ranks), "script.py"], folder, **settings))


def results(folder, cases, ranks, **settings):
    """Run each `case_` function of a module in tests/support in one job, and give by name what each rank returned."""
    script = f"""
        from support import {cases} as cases
        found = {{name[5:]: case() for name, case in dict(vars(cases)).items() if name.startswith("case_")}}
        with open(f"rank{{distributed.world().rank}}.json", "w") as file:
            json.dump(found, file, default=lambda item: np.asarray(item).tolist())
    """
    job = run(folder, script, ranks, by="mpiexec" if ranks > 1 else "python", **settings)
    assert job.returncode == 0, job.stderr
    by_rank = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(ranks)]
    return {name: [each[name] for each in by_rank] for name in by_rank[0]}
