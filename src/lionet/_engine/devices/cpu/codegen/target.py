"""The facts about a processor that shape its kernels."""

import functools
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.units import (
    ARM_BF16,
    AVX512_BF16,
    BFLOAT16_UNITS,
    PORTABLE_BF16,
    Unit,
    fma_unit,
)
from lionet._host import system

CACHE_LINE = 64  # bytes in a cache line


@dataclass(frozen=True)
class Cycles:
    """What things cost in a GEMM, as `benchmarks/cost_model.py` fits them to timings. The defaults are Zen 3's."""

    launch: float = 3000
    task: float = 450
    call: float = 42  # of the micro-kernel
    dot_product: float = 0.5  # an instruction of the bfloat16 unit: as an FMA on Zen 5, where this was timed
    stored_sum: float = 0.5  # a vector of a tile
    sparse_sum: float = 1.7  # the same in the sparse micro-kernel, for each slice of K
    mask: float = 2.3  # finding the zeros in a vector of A
    sparse_outside_l1: float = 0.23  # a vector of B, by how far its slice exceeds half of the first-level cache
    load: float = 0.07  # beside the multiplications
    outside_l1: float = 0.2  # a vector of a panel that is too large for the first-level cache
    first_use: float = 0.55  # a vector of a panel, which comes from beyond that cache once for each block of rows
    row: float = 7  # starting on one, in packing or in the epilogue
    memory_run: float = 19  # starting on a row of a tensor that is not cached, unless it follows the last
    evicted_vector: float = 2  # of a tensor whose prefetched rows have pushed each other out of the cache
    spilled_vector: float = 5  # packing to, or an epilogue from, scratch that is no longer cached
    in_place_vector: float = 0.5
    byte: float = 0.12  # that is not cached
    packed_byte: float = 0.15  # read or written by a packing kernel, if it stays in the shared cache
    outside_l2: float = 0.09  # added to each cycle of the micro-kernel, for blocks far larger than that cache
    exposed: float = 0.08  # of computing and moving data, how much of the lesser is not hidden behind the greater


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    converts_float16: bool = True
    bfloat16_unit: str | None = None  # the name of its instructions for dot products of bfloat16
    cycles: Cycles = Cycles()

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    @property
    def is_faster_in_bfloat16(self) -> bool:
        """Whether its unit takes a pair of terms in less time than two FMAs."""
        return self.fastest_unit(dtypes.bfloat16).interleave > 1

    def fastest_unit(self, dtype: DType) -> Unit:
        """For products whose operands are in the cache. Of two that are equally fast, the one that needs no pairs."""
        return min(self.units(dtype), key=lambda unit: (unit.cycles / unit.interleave, unit.interleave))

    def units(self, dtype: DType) -> list[Unit]:
        """Those that a GEMM may use for operands of `dtype`. The cost model chooses.

        Without a bfloat16 unit, pairs still halve the memory traffic, which pays in a product of few rows.
        """
        if dtype != dtypes.bfloat16:
            return [fma_unit(dtype)]
        if self.bfloat16_unit is None:
            return [fma_unit(dtype), PORTABLE_BF16]
        return [replace(BFLOAT16_UNITS[self.bfloat16_unit], cycles=self.cycles.dot_product), fma_unit(dtype)]


# LLVM splits vectors that are too wide and widens narrow ones, so each of these runs on any processor.
AVX512 = Target("AVX-512", 64, 32, 32 << 10, 1 << 20)
AVX2 = Target("AVX2", 32, 16, 32 << 10, 512 << 10)
SSE = Target("SSE", 16, 16, 32 << 10, 256 << 10, converts_float16=False)
NEON = Target("NEON", 16, 32, 64 << 10, 1 << 20)


@functools.cache
def host_features() -> str:
    try:
        listed = str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them everywhere; the processor's name then implies them
        listed = ""
    return f"{listed},+bf16".lstrip(",") if not is_x86() and system.has_arm_bfloat16() else listed


@functools.cache
def is_x86() -> bool:
    return bool(llvm.get_process_triple().startswith("x86_64"))


def host_target() -> Target:
    features = host_features().split(",")
    if not is_x86():
        family = replace(NEON, bfloat16_unit=ARM_BF16.name if "+bf16" in features else None)
    elif "+avx512bw" in features:
        family = replace(AVX512, bfloat16_unit=AVX512_BF16.name if "+avx512bf16" in features else None)
        if "+amx-bf16" in features:  # by LLVM's model of Sapphire Rapids, which makes it slower than two FMAs
            family = replace(family, cycles=Cycles(dot_product=2))
    else:
        family = replace(AVX2 if "+avx" in features else SSE, converts_float16="+f16c" in features)
    caches = system.data_cache_sizes()
    l2_bytes = min(caches.get(2, family.l2_bytes), 2 << 20)  # a larger one is shared by several cores
    return replace(family, l1_bytes=caches.get(1, family.l1_bytes), l2_bytes=l2_bytes)
