"""exp, log and their relatives as vector code. LLVM's own versions would call the C library lane by lane."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.cpu.codegen.values import Register

_LN2_HIGH = 0.693145751953125  # so few bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_EXP2_MINIMAX = (1, 0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)  # within 1.1e-7, for |x| <= 1/2
_ERF_IS_ONE = 4.0  # from here on, in float32


def _format_of(x: Register) -> tuple[DType, int, int]:
    """The integer type of the same width, the bits of the fraction, and the exponent's bias."""
    return (dtypes.int32, 23, 127) if x.type.dtype == dtypes.float32 else (dtypes.int64, 52, 1023)


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The constant term comes first."""
    result = x.k.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = x.k.fma(result, x, coefficient)
    return result


def _estrin(x: Register, coefficients: Sequence[float]) -> Register:
    """The same by one step of Estrin's scheme, which halves the chain of instructions that wait for each other."""
    k, square = x.k, x * x
    odd, even = (_polynomial(square, coefficients[first::2]) for first in (1, 0))
    return k.fma(odd, x, even)


def _small_expm1(x: Register) -> Register:
    """Taylor's series, good for |x| up to ln(2) / 2."""
    terms = 7 if x.type.dtype == dtypes.float32 else 13
    return x.k.fma(x * x, _polynomial(x, [1 / math.factorial(n) for n in range(2, terms + 1)]), x)


def _split_exp(x: Register) -> tuple[Register, Register]:
    """exp(x) as (1 + fraction) * 2**exponent, for an x that has been held within the exponent's range."""
    k, (integer, fraction_bits, _) = x.k, _format_of(x)
    rounder = k.constant(1.5 * 2**fraction_bits, x.type)  # adding it leaves a whole number in the low bits
    shifted = k.fma(x, 1 / math.log(2), rounder)
    whole, exponent = shifted - rounder, shifted.bits_as(integer) - rounder.bits_as(integer)
    return _small_expm1(k.fma(whole, -_LN2_LOW, k.fma(whole, -_LN2_HIGH, x))), exponent


def _two_to_the(exponent: Register, like: Register) -> Register:
    _, fraction_bits, bias = _format_of(like)
    return ((exponent + bias) << fraction_bits).bits_as(like.type.dtype)


def exp(x: Register) -> Register:
    k = x.k
    limit = 1.25 * _format_of(x)[2] * math.log(2)  # far enough out to overflow or underflow
    fraction, exponent = _split_exp(k.select(x > limit, limit, k.select(x < -limit, -limit, x)))
    half = exponent >> 1  # in two steps, each of which a float can hold
    return (fraction + 1) * _two_to_the(half, x) * _two_to_the(exponent - half, x)


def _split_decay(x: Register) -> tuple[Register, Register]:
    """exp(x) as (1 + fraction) * scale, for x <= 0. That cannot overflow, so it takes fewer instructions."""
    limit = -_format_of(x)[2] * math.log(2)  # where the scale's bits are those of zero
    fraction, exponent = _split_exp(x.k.select(x < limit, limit, x))
    return fraction, _two_to_the(exponent, x)


def _split_exp2(a: Register, b: Register | float) -> tuple[Register, Register]:
    """2**(a * b) as 2**fraction * scale, for a product within the exponent's range."""
    k, (integer, fraction_bits, bias) = a.k, _format_of(a)
    rounder = 1.5 * 2**fraction_bits + bias
    shifted = k.fma(a, b, rounder)  # its low bits are the result's biased exponent
    return k.fma(a, b, rounder - shifted), (shifted.bits_as(integer) << fraction_bits).bits_as(a.type.dtype)


def softmax_exp(x: Register) -> Register:
    """exp(x), for x <= 0, in fewer instructions. Its relative error grows with |x|, where softmax's terms are tiny."""
    limit = -_format_of(x)[2] * math.log(2)
    fraction, scale = _split_exp2(x.k.select(x < limit, limit, x), 1 / math.log(2))
    taylor = [math.log(2) ** n / math.factorial(n) for n in range(13)]
    return _polynomial(fraction, _EXP2_MINIMAX if x.type.dtype == dtypes.float32 else taylor) * scale


def _decay_minus_one(x: Register) -> Register:
    """expm1(x), for x <= 0."""
    fraction, scale = _split_decay(x)
    return x.k.fma(fraction, scale, scale - 1)


def expm1(x: Register) -> Register:
    small = x.k.intrinsic("copysign", _small_expm1(x), x)  # which keeps the sign of a zero
    return x.k.select(x.k.intrinsic("fabs", x) < 0.34, small, exp(x) - 1)


def log(x: Register) -> Register:
    k, dtype = x.k, x.type.dtype
    integer, fraction_bits, _ = _format_of(x)
    # x = fraction * 2**exponent, with the fraction between sqrt(1/2) and sqrt(2)
    exponent = (x.bits_as(integer) - k.constant(math.sqrt(0.5), x.type).bits_as(integer)) >> fraction_bits
    fraction = (x.bits_as(integer) - (exponent << fraction_bits)).bits_as(dtype)
    ratio = (fraction - 1) / (fraction + 1)
    terms = 5 if dtype == dtypes.float32 else 11
    series = _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(terms)])
    whole = (exponent if integer == dtypes.int32 else exponent.converted("trunc", dtypes.int32)).converted(
        "sitofp", dtype
    )
    result = k.fma(whole, _LN2_HIGH, k.fma(ratio, series, whole * _LN2_LOW))
    result = k.select(x < math.inf, result, x)
    return k.select(x.equals(0), -math.inf, k.select(x < 0, math.nan, result))


def log1p(x: Register) -> Register:
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))  # makes up for what the sum rounded away
    return x.k.select(rounded.equals(1) | x.equals(math.inf), x, corrected)


def tanh(x: Register) -> Register:
    shrunk = _decay_minus_one(x.k.intrinsic("fabs", x) * -2)
    return x.k.intrinsic("copysign", shrunk / (shrunk + 2), x)


def sigmoid(x: Register) -> Register:
    fraction, scale = _split_decay(-x.k.intrinsic("fabs", x))
    small = x.k.fma(fraction, scale, scale)
    return x.k.select(x >= 0, 1, small) / (small + 1)


def erf(x: Register) -> Register:
    """For float32."""
    k = x.k
    size = k.intrinsic("fabs", x)
    size = k.select(size > _ERF_IS_ONE, _ERF_IS_ONE, size)
    fraction, scale = _split_exp2(size, _estrin(size, _log2_erfc_over_x()))
    return k.intrinsic("copysign", k.fma(_estrin(fraction, _exp2m1_over_x()), fraction * scale, scale - 1), x)


@functools.cache
def _exp2m1_over_x() -> list[float]:
    """A polynomial for |x| <= 1/2, through Chebyshev's nodes."""
    fitted = np.polynomial.Chebyshev.interpolate(lambda x: np.expm1(x * math.log(2)) / x, 5, (-0.5, 0.5))
    return [float(np.float32(each)) for each in fitted.convert(kind=np.polynomial.Polynomial).coef]


@functools.cache
def _log2_erfc_over_x() -> list[float]:
    """A polynomial, fitted so that the relative error of erf is least."""
    x = _ERF_IS_ONE * (1 - np.cos(np.linspace(0, np.pi, 200)[1:])) / 2
    erfc = np.vectorize(math.erfc)(x)
    fitted = np.polynomial.Polynomial.fit(x, np.log2(erfc) / x, 8, w=x * erfc / (1 - erfc))
    return [float(np.float32(each)) for each in fitted.convert().coef]


def power(base: Register, exponent: Register) -> Register:
    """For float32, by way of float64 so that whole results come out whole. The special cases are C's."""
    k = base.k
    size = k.intrinsic("fabs", base)
    wide_size, wide_exponent = (x.converted("fpext", dtypes.float64) for x in (size, exponent))
    result = k.select(size.equals(1), 1, exp(wide_exponent * log(wide_size)).converted("fptrunc", dtypes.float32))
    is_whole = k.intrinsic("floor", exponent).equals(exponent)
    is_odd = is_whole & k.intrinsic("floor", exponent * 0.5).differs(exponent * 0.5)
    result = k.select(is_odd, k.intrinsic("copysign", result, base), result)
    result = k.select((base < 0) & (base > -math.inf) & ~is_whole, math.nan, result)
    return k.select(exponent.equals(0), 1, result)
