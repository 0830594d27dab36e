"""Between float32 and the bits of float16.

Where the processor has no instruction for it, LLVM would call helpers that a Python process lacks, so it is done here.
"""

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import INT16, Register
from lionet._engine.devices.cpu.kernels.lowered import Kernel

_EXTRA_BITS = 13  # of float32's fraction
_EXTRA_BIAS = (127 - 15) << 23  # of float32's exponent
_SIGN, _INFINITY, _NAN, _LEAST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x0400


def widen(stored: Register) -> Register:
    k = stored.k
    assert isinstance(k, Kernel)
    if k.target.converts_float16:
        return stored.bits_as(dtypes.float16).converted("fpext", dtypes.float32)
    bits = stored.converted("zext", dtypes.int32)
    size = bits & (_SIGN - 1)
    denormal = (size.converted("sitofp", dtypes.float32) * 2.0**-24).bits_as(dtypes.int32)
    normal = (size << _EXTRA_BITS) + _EXTRA_BIAS
    wide = k.select(size < _LEAST_NORMAL, denormal, k.select(size < _INFINITY, normal, normal + _EXTRA_BIAS))
    return (wide | (bits & _SIGN) << 16).bits_as(dtypes.float32)


def narrow(x: Register) -> Register:
    """The nearest, and of two the even one."""
    k = x.k
    assert isinstance(k, Kernel)
    if k.target.converts_float16:
        return x.converted("fptrunc", dtypes.float16).bits_as(INT16)
    size = k.intrinsic("fabs", x)
    denormal = (size + 0.5).bits_as(dtypes.int32) & 0xFFFF  # from 0.5 on, float32 has the steps of those numbers
    bits = size.bits_as(dtypes.int32) - _EXTRA_BIAS
    normal = k.intrinsic("smin", (bits + 0xFFF + (bits >> _EXTRA_BITS & 1)) >> _EXTRA_BITS, _INFINITY)
    unsigned = k.select(x.differs(x), _NAN, k.select(size < 2.0**-14, denormal, normal))
    return (unsigned | x.bits_as(dtypes.int32) >> 16 & _SIGN).converted("trunc", INT16)
