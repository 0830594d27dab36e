"""Starting ranks with MPI's own launcher: on other machines, or under a site's MPI."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from lionet._host import settings, system
from lionet._host.errors import ArgumentError, DistributedError
from lionet._host.extras import install_hint
from lionet._tools.launch import deadline

MAX_RANKS = 65536
ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")  # NumPy's own would spin beside ours
_HOST = re.compile(r"(\w[\w.@-]*)(?::0*([1-9][0-9]{0,4}))?")  # ssh would take a leading hyphen for an option


def run(program: Sequence[str], size: int, hosts: str | None, environment: Mapping[str, str]) -> NoReturn:
    """Let the launcher take this process's place."""
    # In a Slurm step the launcher's srun would wait for the processors that the step itself holds.
    environment = {"SLURM_OVERLAP": "1", **environment}
    has_deadline = settings.mpiexec() in ([], ["mpiexec"])  # another command may redirect the line that it awaits
    if has_deadline:
        environment[deadline.VARIABLE] = "1"
    command = mpiexec_command(size, hosts, environment)
    if has_deadline:
        deadline.begin(settings.timeout())
    system.exec_program([*command, *program], environment)


def parse_hosts(hosts: str) -> list[tuple[str, int]]:
    """Each machine with its number of ranks, from a list like "a,b:4"."""
    found = []
    for entry in hosts.split(","):
        if not (match := _HOST.fullmatch(entry.strip())):
            raise ArgumentError(f"--hosts takes a list like a,b or a:4,b:4, but one entry is {entry!r}")
        found.append((match[1], int(match[2] or 1)))
    if sum(count for _, count in found) > MAX_RANKS:
        raise ArgumentError(f"--hosts asks for more than {MAX_RANKS} ranks")
    return found


def find_launcher() -> list[str]:
    """The launcher that LIONET_MPIEXEC names, with its options, or else the one beside Python or on the path."""
    name, *options = settings.mpiexec() or ["mpiexec"]
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if found is None:
        # The extra brings MPICH, which has no build for Windows.
        remedy = "Install Microsoft MPI or Intel MPI" if sys.platform == "win32" else install_hint("mpi")
        raise DistributedError(f"there is no {name} to start ranks with. {remedy}")
    return [found, *options]


def _version(launcher: str) -> bytes:
    try:
        return subprocess.run([launcher, "--version"], capture_output=True, check=False).stdout
    except OSError as error:
        raise DistributedError(f"cannot run {launcher}: {error.strerror}") from None


def mpiexec_command(size: int, hosts: str | None, environment: Mapping[str, str]) -> list[str]:
    """The words that start `size` copies of the program that follows them."""
    launcher, *options = find_launcher()
    version = _version(launcher)
    is_open_mpi = b"Open MPI" in version or b"OpenRTE" in version
    if b"HYDRA" in version and hosts is None and not options:  # MPICH's, which would go through a scheduler
        options = ["-launcher", "fork", "-hosts", "localhost"]
    if is_open_mpi:  # it would bind a rank to one core, and pass no variables to other machines
        passed = [name for name in environment if name.startswith(("LIONET_", "PYTHON")) or name in ONE_THREAD]
        options += ["--bind-to", "none", "--oversubscribe", *(word for name in passed for word in ("-x", name))]
    if hosts is not None:
        listed = parse_hosts(hosts)
        if ":" not in hosts:  # evenly, and with neighbouring ranks on one machine
            listed = [(name, (size + len(listed) - 1 - place) // len(listed)) for place, (name, _) in enumerate(listed)]
        options += ["--host" if is_open_mpi else "-hosts", ",".join(f"{name}:{n}" for name, n in listed if n)]
    return [launcher, *options, "-n", str(size)]
