"""Every call that depends on the operating system, each with a fallback for the others."""

import contextlib
import ctypes
import ctypes.util
import functools
import gc
import math
import mmap
import os
import platform
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from lionet._host import ranks

HUGE_PAGE = 2 << 20
STDOUT, STDERR = 1, 2
SHARED_MEMORY = "/dev/shm"  # where a file that processes map costs no disk


def read_text(path: Path) -> str:
    """What a file of the system says, or nothing if it cannot be read."""
    try:
        return path.read_text().strip()
    except (OSError, UnicodeDecodeError):
        return ""


def usable_cpus(sharers: int = 1, count: Callable[[set[int]], int] = len) -> int:
    """The processors that this process may use, by its affinity mask, its CPU quota and its Slurm job.

    The `sharers` that a launcher has started divide them, unless it has bound each to processors of its own.
    `count` says how many a set of them is worth.
    """
    own, quota = affinity(0), min(cpu_quota(), ranks.slurm_cpus_on_machine() or math.inf)
    if sharers == 1:
        return max(1, math.ceil(min(count(own), quota)))
    shared = ranks.slurm_cpus(sharers) or count(own | affinity(os.getppid()))
    return max(1, min(count(own), math.ceil(min(shared, quota)) // sharers))


def affinity(pid: int) -> set[int]:
    try:
        return os.sched_getaffinity(pid)
    except (AttributeError, OSError):
        return set(range(os.cpu_count() or 1))


def bind_to(cpus: set[int]) -> None:
    """Keep this thread, and those that it starts, on some processors, if the system allows that."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, cpus)


def cgroup_folders(controller: str, root: Path = Path("/")) -> Iterator[Path]:
    """Where the files of this process's control groups and of their parents may be, in version 1 or 2."""
    for line in read_text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        # Version 1 may list the controllers in another order than their mount's name has them.
        for name in {controllers, controllers and controller}:
            yield from (root / "sys/fs/cgroup" / name / folder for folder in (relative, *relative.parents))


def cpu_quota(root: Path = Path("/")) -> float:
    """The tightest quota, in processors, of this process's control groups."""
    return min(map(_folder_quota, cgroup_folders("cpu", root)), default=math.inf)


def _folder_quota(folder: Path) -> float:
    words = read_text(folder / "cpu.max").split()  # version 2, else version 1
    words = words or [read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")]
    if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
        return int(words[0]) / int(words[1])
    return math.inf


def data_cache_sizes() -> dict[int, int]:
    """Bytes of data cache by level, as far as the system tells."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = read_text(folder / "level"), read_text(folder / "size").removesuffix("K")
        if read_text(folder / "type") != "Instruction" and level.isdecimal() and size.isdecimal():
            sizes[int(level)] = int(size) << 10
    return sizes


def has_arm_bfloat16() -> bool:
    """Whether an Arm processor has the BF16 extension, which LLVM's list of the host's features may leave out."""
    if sys.platform == "darwin":
        answer, size = ctypes.c_int(), ctypes.c_size_t(4)
        name = b"hw.optional.arm.FEAT_BF16"
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(answer), ctypes.byref(size), None, ctypes.c_size_t(0))
        return bool(answer.value)
    at_hwcap2, hwcap2_bf16 = 26, 1 << 14
    return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(at_hwcap2) & hwcap2_bf16)


def processor_name() -> str:
    for line in read_text(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def physical_memory() -> int | None:
    """Bytes of memory in the machine, or None where the system does not tell."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which begins with its own size
        return status[1] if ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status) else None
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (ValueError, OSError):
        return None


def peak_memory() -> int | None:
    """The most bytes that this process has had resident, or None where the system does not tell."""
    # getrusage also counts the parent's memory from before exec, so Linux's own figure comes first.
    for line in read_text(Path("/proc/self/status")).splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) << 10
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def user_cache_folder() -> Path:
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData/Local")
    if sys.platform == "darwin":
        return Path.home() / "Library/Caches"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())


def map_memory(size: int) -> mmap.mmap:
    """Fresh pages, private to this process even after a fork, and huge where the system has them."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def map_aligned(size: int) -> memoryview:
    """`map_memory` from the start of a huge page. The last, partial one is left as small pages, to waste none."""
    if size < HUGE_PAGE or not hasattr(mmap, "MADV_NOHUGEPAGE"):
        return memoryview(map_memory(size))
    pages = map_memory(size + HUGE_PAGE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(pages)) % HUGE_PAGE
    with contextlib.suppress(OSError):
        pages.madvise(mmap.MADV_NOHUGEPAGE, start + size // HUGE_PAGE * HUGE_PAGE)
    return memoryview(pages)[start : start + size]


def trim_heap() -> None:
    """Give the C heap's free pages back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def return_freed_memory() -> None:
    """Have large blocks go back to the system once freed. glibc would keep those of up to 32 MiB, by thread."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # mallopt's parameters
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 20)
        mallopt(trim_threshold, 8 << 20)


def free_shared_memory() -> int | None:
    """The bytes that are free in `SHARED_MEMORY`, or None where there is no such folder, or it has no limit."""
    if not os.access(SHARED_MEMORY, os.W_OK):
        return None
    usage = shutil.disk_usage(SHARED_MEMORY)
    return usage.free if usage.total else None


def split_command(text: str) -> list[str]:
    """The words of a command line. On Windows a backslash belongs to a path, and escapes nothing."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def exec_program(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Let a program take this process's place, with its signals and its exit status."""
    if sys.platform == "win32":
        import subprocess

        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program hears Ctrl-C too, and may have work to save
        sys.exit(subprocess.call(command, env=environment))
    os.execve(command[0], list(command), environment)


def silence(descriptor: int) -> None:
    """Drop what this process and its children write to STDOUT, or to STDERR, from now on."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def around_fork(before: Callable[[], object], parent: Callable[[], object], child: Callable[[], object]) -> None:
    """Call `before` ahead of each fork, and the other two after it."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def yield_function() -> int:
    """The address of a C function, with no arguments, that lets another thread have the processor."""
    if sys.platform == "win32":
        return _address(ctypes.CDLL("kernel32"), "SwitchToThread")
    return _address(ctypes.CDLL(None), "sched_yield")


def pause_openmp() -> None:
    """Stop the idle threads of the process's OpenMP runtime, if it has one. The next parallel region resumes them."""
    if pause := _openmp_pause():
        pause(1)  # omp_pause_soft


@functools.cache
def _openmp_pause() -> Callable[[int], int] | None:
    return None if sys.platform == "win32" else getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)


def native_lock_functions() -> tuple[int, int]:
    """The addresses of int acquire(lock, int wait) and void release(lock), which any thread may call without the GIL.

    These are the locks of Python's C API: a futex on Linux, and a condition variable on macOS and Windows.
    """
    return _address(ctypes.pythonapi, "PyThread_acquire_lock"), _address(ctypes.pythonapi, "PyThread_release_lock")


def new_held_lock() -> int:
    """The address of a lock for `native_lock_functions`. It is never freed."""
    lock: int | None = ctypes.CFUNCTYPE(ctypes.c_void_p)(_address(ctypes.pythonapi, "PyThread_allocate_lock"))()
    if lock is None:
        raise MemoryError("cannot allocate a lock")
    ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(native_lock_functions()[0])(lock, 1)
    return lock


@functools.cache
def math_function(name: str) -> int:
    """The address of a function of the C library's <math.h>."""
    if sys.platform == "win32":
        return _address(ctypes.CDLL("ucrtbase"), name)
    try:
        return _address(ctypes.CDLL(None), name)
    except AttributeError:
        return _address(ctypes.CDLL(ctypes.util.find_library("m")), name)


@contextmanager
def gc_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
