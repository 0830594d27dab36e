"""The facts about a processor that shape its kernels."""

import functools
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from lionet._engine.core import DType
from lionet._host import system

CACHE_LINE = 64  # bytes in a cache line


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    converts_float16: bool = True
    bfloat16_unit: str | None = None  # the name of its instructions for dot products of bfloat16

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


# LLVM splits vectors that are too wide and widens narrow ones, so each of these runs on any processor.
AVX512 = Target("AVX-512", 64, 32, 32 << 10, 1 << 20)
AVX2 = Target("AVX2", 32, 16, 32 << 10, 512 << 10)
SSE = Target("SSE", 16, 16, 32 << 10, 256 << 10, converts_float16=False)
NEON = Target("NEON", 16, 32, 64 << 10, 1 << 20)


@functools.cache
def host_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them everywhere; the processor's name then implies them
        return ""


@functools.cache
def is_x86() -> bool:
    return bool(llvm.get_process_triple().startswith("x86_64"))


def host_target() -> Target:
    features = host_features().split(",")
    if not is_x86():
        family = replace(NEON, bfloat16_unit="Arm BF16" if system.has_arm_bfloat16() else None)
    elif "+avx512bw" in features:
        family = replace(AVX512, bfloat16_unit="AVX512-BF16" if "+avx512bf16" in features else None)
    else:
        family = replace(AVX2 if "+avx" in features else SSE, converts_float16="+f16c" in features)
    caches = system.data_cache_sizes()
    l2_bytes = min(caches.get(2, family.l2_bytes), 2 << 20)  # a larger one is shared by several cores
    return replace(family, l1_bytes=caches.get(1, family.l1_bytes), l2_bytes=l2_bytes)
