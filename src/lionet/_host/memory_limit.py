"""The memory limit of a container or a Slurm job. Linux grants any allocation, and kills a process that passes it."""

import functools
from pathlib import Path

from lionet._host import system

_ROOT = Path("/")
_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")  # of control groups of version 2, and of version 1
_UNRECLAIMABLE = (("anon", "shmem"), ("total_rss", "total_shmem"))  # in memory.stat, of each version
_RESERVE = 32 << 20  # for Python and the kernel, so that an error can still be raised and handled


def usable_memory() -> int | None:
    """The bytes of the machine or of the limit, whichever is less. None where the system does not tell."""
    return min(_limits().values(), default=system.physical_memory())


def headroom() -> int | None:
    """How many more bytes all processes under the limit may take together, or None if there is no limit."""
    return min((max(limit - _in_use(folder) - _RESERVE, 0) for folder, limit in _limits().items()), default=None)


@functools.cache
def _limits() -> dict[Path, int]:
    """By control group, those that are less than the machine has."""
    physical, found = system.physical_memory() or 0, {}
    for folder in system.cgroup_folders("memory", _ROOT):
        for text in (system.read_text(folder / name) for name in _LIMIT_FILES):
            if text.isdecimal() and 0 < int(text) < physical:
                found[folder] = int(text)
    return found


def _in_use(folder: Path) -> int:
    """Cached files do not count, since the kernel drops those before it kills."""
    sizes = dict(line.partition(" ")[::2] for line in system.read_text(folder / "memory.stat").splitlines())
    return max(sum(int(sizes.get(name, 0)) for name in names) for names in _UNRECLAIMABLE)
