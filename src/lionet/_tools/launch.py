"""Starting the ranks of a job, and being one."""

import io
import os
import shlex
import shutil
import subprocess
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from lionet import distributed, singa
from lionet._host import ranks, settings, system
from lionet._host.errors import ArgumentError, DistributedError, MissingExtraError
from lionet._host.extras import require
from lionet.distributed._world import ending_job_on_error

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")  # NumPy's own would spin beside ours


@dataclass(frozen=True)
class Launch:
    """How many ranks to start, and where. None leaves that to whatever has started this process."""

    ranks: int | None = None
    hosts: str | None = None
    timeout: float | None = None

    def size(self) -> int | None:
        slots = None if self.hosts is None else sum(count for _, count in _parsed(self.hosts))
        return self.ranks or slots


@contextmanager
def as_rank(launch: Launch, *, all_print: bool = False, threads: int | None = None) -> Iterator[None]:
    """Run the block on each rank. If those are yet to be started, this command is run again for each of them."""
    if launch.timeout is not None:
        os.environ["LIONET_TIMEOUT"] = str(launch.timeout)
    if threads is not None and ranks.place().size > 1:
        os.environ["LIONET_THREADS"] = str(threads)
    settings.timeout()  # so that a bad one is refused only once
    size, place = launch.size(), ranks.place()
    if not _is_launched() and size is not None:
        if size > 1 or launch.hosts:
            _start(size, launch.hosts)
    elif size not in (None, place.size):
        raise ArgumentError(f"{size} ranks were asked for, but the launcher has started {place.size}")
    with ending_job_on_error(with_traceback=False):
        if distributed.world().rank and not all_print:
            system.silence_output()
        elif place.size > 1 and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # it is a pipe to the launcher, but a person reads it
        yield


@contextmanager
def first_on_each_machine() -> Iterator[None]:
    """One rank on each machine runs the block before the others do."""
    is_first = distributed.world().local_rank == 0
    if not is_first:
        distributed.barrier()
    yield
    if is_first:
        distributed.barrier()


def _is_launched() -> bool:
    return os.environ.pop("LIONET_LAUNCHED", None) is not None or ranks.place().size > 1


def _parsed(hosts: str) -> list[tuple[str, int]]:
    """From a list like "a,b:4"."""
    found = []
    for entry in hosts.split(","):
        name, colon, slots = entry.strip().partition(":")
        is_name = name[:1].isalnum() and all(letter.isalnum() or letter in ".-_@" for letter in name)
        if not is_name or (colon and not (slots.isdecimal() and int(slots) > 0)):
            raise ArgumentError(f"--hosts takes a list like a,b or a:4,b:4, but one entry is {entry!r}")
        found.append((name, int(slots or 1)))
    return found


def _start(size: int, hosts: str | None) -> NoReturn:
    require("mpi4py", "mpi", f"a job of {size} ranks")
    if not settings.joins_ranks():
        raise ArgumentError("ranks were asked for, but LIONET_JOIN=0 would keep them from working together")
    environment = dict.fromkeys(_ONE_THREAD, "1") | dict(os.environ) | {"LIONET_LAUNCHED": "1"}
    environment.pop(ranks.HOLDER, None)
    program = [sys.executable, "-P", "-m", "lionet", *sys.argv[1:]]
    system.become([*mpiexec_command(size, hosts, environment), *program], environment)


def mpiexec_command(size: int, hosts: str | None, environment: Mapping[str, str]) -> list[str]:
    """The launcher that LIONET_MPIEXEC names, or else the one beside Python or on the path, with its options."""
    name, *options = shlex.split(settings.mpiexec()) or ["mpiexec"]
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if found is None:
        raise DistributedError(
            f'there is no {name} to start ranks with. In Lionet\'s folder, run: pip install ".[mpi]"'
        )
    version = subprocess.run([found, "--version"], capture_output=True, text=True, check=False).stdout
    is_open_mpi = "Open MPI" in version or "OpenRTE" in version
    if is_open_mpi:  # it would bind a rank to one core, and pass no variables to other machines
        passed = [name for name in environment if name.startswith(("LIONET_", "PYTHON")) or name in _ONE_THREAD]
        options += ["--bind-to", "none", "--oversubscribe", *(word for name in passed for word in ("-x", name))]
    if hosts is not None:
        listed = _parsed(hosts)
        if ":" not in hosts:  # evenly, and with neighbouring ranks on one machine
            listed = [(name, (size + len(listed) - 1 - place) // len(listed)) for place, (name, _) in enumerate(listed)]
        options += ["--host" if is_open_mpi else "-hosts", ",".join(f"{name}:{n}" for name, n in listed if n)]
    return [found, *options, "-n", str(size)]


def run_script(script: Path, arguments: Sequence[str], cuda_as: str | None) -> None:
    """Run a script as Python would, in a process where `import singa` gives Lionet's."""
    if cuda_as is not None:
        os.environ["LIONET_CUDA_AS"] = cuda_as
    singa.install()
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    main = sys.modules["__main__"] = types.ModuleType("__main__")  # for good: multiprocessing looks there at any time
    main.__file__ = str(script.absolute())
    try:
        exec(compile(script.read_bytes(), main.__file__, "exec"), vars(main))
    except MissingExtraError:
        raise  # no fault of the script's, so it is reported without a traceback
    except Exception as error:
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)  # from the script's own first frame
        sys.excepthook(type(error), error, error.__traceback__)  # which in a job of several ranks ends it
        sys.exit(1)
