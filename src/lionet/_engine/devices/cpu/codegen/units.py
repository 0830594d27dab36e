"""The processor's multiply-add units: the instructions that GEMM micro-kernels are built from."""

from dataclasses import dataclass

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.values import Register


@dataclass(frozen=True)
class Unit:
    """An instruction that adds to each lane of a vector the products of `interleave` successive terms along K.

    An operand's lane holds those terms side by side, the first in its low bits. So a pair of bfloat16 is an int32.
    """

    name: str
    operand: DType
    accumulator: DType
    interleave: int = 1
    intrinsic: str | None = None  # LLVM's name for it
    cycles: float = 0.5  # from one independent instruction to the next
    latency: int = 4  # and to one that needs its result
    max_mr: int = 12  # rows of a tile

    def multiply_add(self, a: Register, b: Register, total: Register) -> Register:
        """A scalar operand stands for all lanes."""
        k = total.k
        if self.interleave == 1:
            return k.fma(a, b, total)
        a, b = (pairs.splat(total.type.lanes) for pairs in (a, b))
        if self.intrinsic is None:
            for a_half, b_half in ((a << 16, b << 16), (a & -0x10000, b & -0x10000)):
                total = k.fma(a_half.bits_as(self.accumulator), b_half.bits_as(self.accumulator), total)
            return total
        a, b = (pairs.reinterpreted(self.operand) for pairs in (a, b))
        return k.pure(f"call {total.type.text} @llvm.{self.intrinsic}({total}, {a}, {b})", total.type, total, a, b)


def fma_unit(dtype: DType) -> Unit:
    """The ordinary fused multiply-add, for operands of `dtype`. Packing widens those of half precision."""
    return Unit("FMA", dtypes.working(dtype), dtypes.working(dtype))


AVX512_BF16 = Unit("AVX512-BF16", dtypes.bfloat16, dtypes.float32, 2, "x86.avx512bf16.dpbf16ps.512", latency=6)
# With more rows, LLVM loads too many of A's pairs ahead, and spills them.
ARM_BF16 = Unit("Arm BF16", dtypes.bfloat16, dtypes.float32, 2, "aarch64.neon.bfdot.v4f32.v8bf16", max_mr=8)
# The same packing and tiles on any processor. It widens the pairs in registers.
PORTABLE_BF16 = Unit("portable", dtypes.bfloat16, dtypes.float32, 2, cycles=1.5, latency=8)

BFLOAT16_UNITS = {unit.name: unit for unit in (AVX512_BF16, ARM_BF16)}
