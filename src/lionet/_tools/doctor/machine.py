"""The machine's hardware and software, as rows of the report."""

import contextlib
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lionet
from lionet._engine.core.device import count_devices, get_device
from lionet._engine.devices.gpu.device import GpuDevice
from lionet._engine.devices.gpu.library import VendorLibrary
from lionet._host import settings, system, topology
from lionet._host.errors import LionetError
from lionet._host.extras import require
from lionet._host.memory_limit import usable_memory
from lionet._tools.launch.mpiexec import find_launcher

MPI_SECONDS = 30
_MPI_VERSION = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; print(MPI.Get_library_version())"


def findings() -> Iterator[tuple[str, str]]:
    try:
        import llvmlite

        from lionet._engine.devices.cpu.codegen.target import host_target
    except (ImportError, OSError) as error:  # the GPUs work without it
        yield "Versions", _versions("no llvmlite")
        yield "Processor", f"{system.processor_name()}; the cpu device cannot load llvmlite: {error}"
    else:
        yield "Versions", _versions(f"llvmlite {llvmlite.__version__}")
        target = host_target()
        caches = f"{target.l1_bytes >> 10} KiB L1, {target.l2_bytes >> 10} KiB L2"
        yield "Processor", f"{system.processor_name()}; {target.name}, {caches}"
        yield "bfloat16", target.bfloat16_unit or "no unit, so mixed precision saves memory but not time"
    yield "Memory", _memory()
    yield "Threads", _threads()
    yield "Cache", _cache(settings.cache_folder())
    yield "MPI", _mpi()
    for kind in ("opencl", "cuda"):
        for name in [f"{kind}:{index}" for index in range(count_devices(kind))] or [kind]:
            yield name, _gpu(name)


def _versions(llvmlite: str) -> str:
    """From the modules, since a checkout that is not installed has no metadata."""
    python = f"Python {platform.python_version()} on {platform.system()}"
    return f"lionet {lionet.__version__}, numpy {np.__version__}, {llvmlite}; {python}"


def _memory() -> str:
    physical, usable = system.physical_memory(), usable_memory()
    if not physical or not usable:
        return "unknown"
    return _size(physical) + (f", of which a container or job may use {_size(usable)}" if usable < physical else "")


def _threads() -> str:
    text = f"{settings.threads()}, with {system.usable_cpus()} processors to run on"
    if (cores := topology.usable_cores()) < system.usable_cpus():
        text += f", which are hyperthreads of {cores} cores"
    if (nodes := len(topology.numa_nodes())) > 1:
        text += f"; {nodes} NUMA nodes, for each of which -n auto starts a rank"
    return text


def _size(nbytes: int) -> str:
    return f"{nbytes / 1e9:.1f} GB" if nbytes >= 1e9 else f"{nbytes / 1e6:.1f} MB"


def _cache(folder: Path) -> str:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror}), so every run compiles afresh. Set LIONET_CACHE."
    nbytes = 0
    for file in folder.rglob("*"):
        with contextlib.suppress(OSError):  # another process may just have renamed it
            nbytes += file.stat().st_size if file.is_file() else 0
    return f"{folder}, {_size(nbytes)}"


def _mpi() -> str:
    """Asked in a process of its own, since a broken MPI library may end the one that loads it."""
    try:
        version = require("mpi4py", "mpi", "training on several ranks").__version__
        asked = subprocess.run(
            [sys.executable, "-c", _MPI_VERSION], capture_output=True, text=True, timeout=MPI_SECONDS
        )
    except LionetError as error:
        return f"none: {error.message}"
    except subprocess.TimeoutExpired:
        return f"its library did not load within {MPI_SECONDS} s"
    if asked.returncode:
        reason = (asked.stderr.strip() or "no reason given").splitlines()[-1]
        return f"mpi4py {version} cannot load its library: {reason}"
    library = " ".join(asked.stdout.partition("\n")[0].split()).strip("\0")
    try:
        launcher = shlex.join(find_launcher())
    except LionetError as error:
        launcher = error.message
    return f"{library}, mpi4py {version}; {launcher}"


def _gpu(name: str) -> str:
    try:
        device = get_device(name)
        assert isinstance(device, GpuDevice)
        free, total = device.memory_info()
    except LionetError as error:
        return f"none: {error.message}"
    driver = device.driver
    lines = [
        f"{driver.description}; {_size(free)} free of {_size(total)}{'' if device.has_float64 else '; no float64'}"
    ]
    return "\n".join([*lines, *map(_library, filter(None, (*driver.libraries, driver.collectives)))])


def _library(library: VendorLibrary) -> str:
    try:
        return f"with {library.name} {library.version}".strip() if library.is_installed() else f"no {library.name}"
    except LionetError as error:
        return f"no {library.name}, as {error.message}"
