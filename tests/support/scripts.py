"""Running a script in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PREAMBLE = "import os, signal, sys, threading, time\nimport numpy as np\nimport lionet as ln\n"


def start(script, **environment):
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": paths, "LIONET_DEVICE": "cpu"} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """What the process printed and its errors, once it has ended with `status`. A hang is a failure."""
    try:
        printed, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return printed.strip(), errors


def run(script, **environment):
    return finish(start(script, **environment))[0]
