"""CPU devices that are set up to make faults show."""

import ctypes
import functools
import mmap
import sys
from dataclasses import dataclass, replace

import numpy as np

from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.devices.cpu import lowering_cache
from lionet._engine.devices.cpu.codegen.target import host_target
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.cost_model import CostModel
from lionet._engine.devices.cpu.runtime import runner, thread_pool
from lionet._engine.devices.cpu.templates import TemplateCache
from lionet._engine.devices.planned.memory import Chunk, Lease
from lionet._engine.graph import arena, jobs, planning

PAGE = mmap.PAGESIZE
PAGE_NOACCESS = 1


def cpu_device(target=None, thread_count=2):
    return _device(target or host_target(), thread_count)


@functools.cache
def _device(target, thread_count):
    device = CpuDevice(target, thread_count)
    device.name = f"cpu with {target} on {thread_count} threads"
    return device


def with_tiny_caches(target):
    """Then even small inputs are cut into many blocks, and prefetched."""
    return replace(target, l1_bytes=2 << 10, l2_bytes=8 << 10)


def set_costs(monkeypatch, cost):
    """Have a function of a GEMM's problem choose the algorithm."""
    monkeypatch.setattr(blocking, "cost", cost)
    monkeypatch.setattr(blocking, "least_cost", lambda problem: -np.inf)


def skip_zeros_at_any_size(monkeypatch):
    monkeypatch.setattr(blocking, "MIN_SPARSE_MACS", 0)
    monkeypatch.setattr(blocking, "MIN_SPARSE_LENGTH", 1)


def choose_blockings_at_random(monkeypatch, rng):
    monkeypatch.setattr(CostModel, "cycles", lambda self, threads: rng.random(self.work.shape))
    monkeypatch.setattr(CostModel, "cycles_with_row_affinity", lambda self: rng.random(self.work.shape))
    if rng.random() < 0.5:  # even the smallest GEMM is then shared by rows
        monkeypatch.setattr(blocking, "MIN_PARALLEL_MACS", 0)
        monkeypatch.setattr(blocking, "AFFINITY_ROWS", range(1, 1000))
    skip_zeros_at_any_size(monkeypatch)
    monkeypatch.setattr(blocking, "_k_blocking", functools.cache(blocking._k_blocking.__wrapped__))
    set_costs(monkeypatch, functools.cache(lambda problem: rng.random()))
    clear_lowering_cache(monkeypatch)


def make_lengths_dynamic_at_random(monkeypatch, rng):
    share = rng.choice([0.3, 0.7])
    some = lambda _, __, lengths: frozenset(n for n in sorted(lengths) if rng.random() < share)  # noqa: E731
    monkeypatch.setattr(ShapeHistory, "static_lengths", some)


def clear_lowering_cache(monkeypatch):
    templates = functools.cache(TemplateCache)

    def uncached(self, fusion):
        lengths = fusion.static_lengths
        if lengths is not None and (generic := templates(self.lower).kernels_for(fusion, lengths)):
            return generic
        lowered = self.lower(fusion)
        return lowered.works, lowered.temporaries

    monkeypatch.setattr(lowering_cache.LoweringCache, "kernels_for", uncached)


def _pages(nbytes):
    return -(-nbytes // PAGE) * PAGE


def _fenced_memory(nbytes, fences):
    """Memory full of NaN, in which touching the pages at the offsets `fences` ends the process."""
    memory = np.frombuffer(mmap.mmap(-1, nbytes), np.uint8)
    memory[:] = 0xFF
    for fence in fences:
        page = ctypes.c_void_p(memory.ctypes.data + fence), ctypes.c_size_t(PAGE)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(*page, PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
        else:
            assert ctypes.CDLL(None).mprotect(*page, 0) == 0
    return memory


@dataclass
class _FencedArena(arena.Arena):
    fences: list


def fence_buffers(monkeypatch, device, *, at_end):
    """Put a guard page right after, or right before, every tensor, every temporary and the threads' scratch."""

    def chunk(nbytes):
        memory = _fenced_memory(_pages(nbytes) + 2 * PAGE, (0, PAGE + _pages(nbytes)))
        start = PAGE + (_pages(nbytes) - nbytes) * at_end
        return Chunk(memory[start : start + nbytes], memory.ctypes.data + start, nbytes)

    def place(all_jobs):
        offsets, fences = {}, [0]
        for buffer in jobs.lifetimes(all_jobs):
            offsets[buffer] = fences[-1] + PAGE + (_pages(buffer.nbytes) - buffer.nbytes) * at_end
            fences.append(fences[-1] + PAGE + _pages(buffer.nbytes))
        return _FencedArena(offsets, fences[-1] + PAGE, fences)

    def run(self, times):
        memory = _fenced_memory(self.arena.fences[-1] + PAGE, self.arena.fences)
        self.table.words[runner.ARENA] = memory.ctypes.data
        self.arena = replace(self.arena, nbytes=0)  # so that the runner allocates none of its own
        plain_run(self, times)

    plain_run = runner.CpuRunner.run
    monkeypatch.setattr(runner.CpuRunner, "run", run)
    monkeypatch.setattr(planning, "place", place)
    monkeypatch.setattr(device.memory, "allocate", lambda nbytes, **_: Lease(chunk(nbytes), []))
    monkeypatch.setattr("lionet._engine.devices.cpu.device.POOLED_FROM", 1)
    monkeypatch.setattr(device, "_eager_programs", {})
    monkeypatch.setattr("lionet._engine.core.dispatch._prepared_ops", {})
    monkeypatch.setattr(thread_pool, "new_chunk", chunk)
    monkeypatch.setattr(
        thread_pool, "round_up", lambda nbytes, _: nbytes
    )  # so that the last thread's ends at its guard
    device.pool._scratch_bytes = 0  # so that it is no larger than the next programs ask for
