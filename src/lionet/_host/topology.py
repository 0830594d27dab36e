"""How the machine's processors are arranged: which are hyperthreads of one core, and which share a NUMA node."""

import ctypes
import re
import sys
from pathlib import Path

from lionet._host import system

SYSFS = Path("/sys/devices/system")


def usable_cores(sharers: int = 1) -> int:
    """`system.usable_cpus`, with the hyperthreads of a core counted once: they share its vector units and caches."""
    return system.usable_cpus(sharers, _count_cores)


def _count_cores(cpus: set[int]) -> int:
    if cores := _cores_without_sysfs():
        return min(cores, len(cpus))
    return len({system.read_text(SYSFS / f"cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def _cores_without_sysfs() -> int:
    """The physical cores of a Mac or of a Windows machine; 0 elsewhere, or if the system does not tell."""
    count = 0
    if sys.platform == "darwin":
        cores, size = ctypes.c_int32(0), ctypes.c_size_t(4)
        sysctl = ctypes.CDLL(None).sysctlbyname
        sysctl(b"hw.physicalcpu", ctypes.byref(cores), ctypes.byref(size), None, ctypes.c_size_t(0))
        count = cores.value
    elif sys.platform == "win32":
        # One record for each core, whose second 32-bit word is its size in bytes.
        relation_core, words = 0, (ctypes.c_uint32 * (1 << 16))()
        start, length = 0, ctypes.c_uint32(ctypes.sizeof(words))
        if ctypes.CDLL("kernel32").GetLogicalProcessorInformationEx(relation_core, words, ctypes.byref(length)):
            while start < length.value:
                start, count = start + words[start // 4 + 1], count + 1
    return count


def numa_nodes() -> list[set[int]]:
    """The processors that this process may use, by NUMA node. Only Linux tells of more than one node."""
    allowed = system.affinity(0)
    nodes = [_parse_cpus(system.read_text(path)) & allowed for path in SYSFS.glob("node/node*/cpulist")]
    return sorted(filter(None, nodes), key=min) or [allowed]


def _parse_cpus(text: str) -> set[int]:
    """From a list like 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)}
