"""Between float32 and the bits of bfloat16, alone or in the pairs that dot-product instructions take."""

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.units import ARM_BF16, AVX512_BF16
from lionet._engine.devices.cpu.codegen.values import INT16, Index, Register
from lionet._engine.devices.cpu.kernels.lowered import Kernel

PAIR = dtypes.int32  # two numbers, the first in the low half
_NAN = 0x7FC0


class Widened(Register):
    """float32 numbers that are known to be bfloat16 numbers, so that `narrow` need not round them.

    Both forms are emitted, and LLVM drops the one that is not used.
    """

    __slots__ = ("stored",)

    def __init__(self, x: Register, stored: Register) -> None:
        super().__init__(x.k, x.name, x.type, x.depth)
        self.stored = stored

    def or_zero(self, condition: Register | None) -> Register:
        return Widened(super().or_zero(condition), self.stored.or_zero(condition))

    def splat(self, lanes: int) -> Register:
        return self if self.type.lanes == lanes else exact(super().splat(lanes))


def widen(stored: Register) -> Register:
    return Widened((stored.converted("zext", dtypes.int32) << 16).bits_as(dtypes.float32), stored)


def exact(x: Register) -> Register:
    """Marks numbers that need no rounding."""
    return x if isinstance(x, Widened) else Widened(x, (x.bits_as(dtypes.int32) >> 16).converted("trunc", INT16))


def rounded(x: Register) -> Register:
    """The nearest, and of two the even one. A NaN stays one. The processor's instructions flush denormals to zero."""
    k = x.k
    assert isinstance(k, Kernel)
    if isinstance(x, Widened):
        return x
    fills_registers = x.type.lanes % k.target.lanes(x.type.dtype) == 0
    if fills_registers and k.target.bfloat16_unit in (AVX512_BF16.name, ARM_BF16.name):
        return widen(x.converted("fptrunc", dtypes.bfloat16).bits_as(INT16))
    bits = x.bits_as(dtypes.int32)
    nearest = k.select(x.differs(x), _NAN << 16, bits + 0x7FFF + (bits >> 16 & 1)) & -0x10000
    return exact(nearest.bits_as(dtypes.float32))


def narrow(x: Register) -> Register:
    nearest = rounded(x)
    assert isinstance(nearest, Widened)
    return nearest.stored


def paired(first: Register, second: Register) -> Register:
    return _low(first) | rounded(second).bits_as(PAIR)


def with_half(pairs: Register, x: Register, position: Index) -> Register:
    """Pairs whose first half, or at an odd `position` their second, is replaced by `x`."""
    shift = (x.k.index(position) % 2 * 16).converted("trunc", PAIR)
    return pairs & ~(x.k.constant(0xFFFF, shift.type) << shift) | _low(x) << shift


def _low(x: Register) -> Register:
    return narrow(x).converted("zext", PAIR)
