"""The LIONET_* environment variables."""

import math
import os
from collections.abc import Callable
from pathlib import Path

from lionet._host import ranks, system, topology
from lionet._host.errors import ArgumentError

MAX_THREADS = 1024
TIMEOUT_SECONDS = 300.0
MAX_TIMEOUT_SECONDS = 1_000_000
_MAX_PORT = 65535
_PORT_OFFSET = 1000  # jobs that share a machine often have neighbouring ports
_DEBUG_TOPICS = ("eager", "recapture", "verify", "passes", "plan", "llvm", "asm", "traceback")


def _read(name: str) -> str:
    return os.environ.get(name, "").strip()


def threads() -> int:
    """How many threads compute, the calling one included. The ranks on a machine divide its physical cores."""
    return _threads(topology.usable_cores)


def decoding_threads() -> int:
    """How many threads may decode and transform data. Unlike kernels, that work gains from hyperthreads."""
    return _threads(system.usable_cpus)


def _threads(available: Callable[[int], int]) -> int:
    text = _read("LIONET_THREADS")
    if not text:
        return min(available(ranks.rank_info().local_size), MAX_THREADS)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
        raise ArgumentError(f"LIONET_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}")
    return int(text)


def cache_folder() -> Path:
    """Where compiled kernels and downloads are kept."""
    text = _read("LIONET_CACHE")
    return Path(text).expanduser() if text else system.user_cache_folder() / "lionet"


def device_name() -> str:
    return _read("LIONET_DEVICE") or "cpu"


def cuda_stand_in() -> str:
    """The device that stands in for the GPUs that SINGA programs ask for, if any."""
    return _read("LIONET_CUDA_AS")


def agent_host() -> str:
    """The address at which SINGA's `rafiki.agent` listens, if one was chosen."""
    return _read("LIONET_AGENT_HOST")


def _is_on(name: str) -> bool:
    text = _read(name).lower()
    if text in ("", "1", "on", "true", "yes"):
        return True
    if text in ("0", "off", "false", "no"):
        return False
    raise ArgumentError(f"{name} must be 0 or 1, not {text!r}")


def winograd() -> bool:
    """Whether convolutions may use Winograd's algorithm."""
    return _is_on("LIONET_WINOGRAD")


def vendor_paths() -> bool:
    """Whether GPUs may use cuBLAS, cuDNN, NCCL, CLBlast and CUDA graphs."""
    return _is_on("LIONET_VENDOR")


def joins_ranks() -> bool:
    """Whether the processes that a launcher starts make one job, or each works by itself."""
    return _is_on("LIONET_JOIN")


def timeout() -> float:
    """The seconds for which a rank waits for another."""
    text = _read("LIONET_TIMEOUT")
    try:
        seconds = float(text or TIMEOUT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 1 <= seconds <= MAX_TIMEOUT_SECONDS:
        raise ArgumentError(f"LIONET_TIMEOUT must be a number of seconds from 1 to {MAX_TIMEOUT_SECONDS}, not {text!r}")
    return seconds


def rendezvous_port() -> int | None:
    """Where rank 0 awaits the others, in a job that PyTorch's variables describe. torchrun itself holds MASTER_PORT."""
    if text := _read("LIONET_PORT"):
        if not _is_port(text):
            raise ArgumentError(f"LIONET_PORT must be a port, from 1 to {_MAX_PORT}, not {text!r}")
        return int(text)
    if not _is_port(text := _read("MASTER_PORT")):
        return None
    return int(text) + (_PORT_OFFSET if int(text) + _PORT_OFFSET <= _MAX_PORT else -_PORT_OFFSET)


def _is_port(text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _MAX_PORT


def mpiexec() -> list[str]:
    """The words of the command that starts ranks, if the user names one."""
    text = _read("LIONET_MPIEXEC")
    try:
        return system.split_command(text)
    except ValueError as error:
        raise ArgumentError(f"LIONET_MPIEXEC must be a command line, not {text!r}: {error}") from None


def debugging(*wanted: str) -> bool:
    """Whether LIONET_DEBUG, a list with commas, names any of these topics."""
    topics = _read("LIONET_DEBUG").lower().replace(",", " ").split()
    for name in topics:
        if name not in _DEBUG_TOPICS:
            raise ArgumentError(f"LIONET_DEBUG takes any of {', '.join(_DEBUG_TOPICS)}; not {name!r}")
    return any(topic in topics for topic in wanted)
