"""exp, log and their relatives as vector code. LLVM's own versions would call the C library lane by lane."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import DType
from lionet._engine.devices.cpu.codegen.values import Register

_LN2_HIGH = 0.693145751953125  # so few bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06


def _format_of(x: Register) -> tuple[DType, int, int]:
    """The integer type of the same width, the bits of the fraction, and the exponent's bias."""
    return (dtypes.int32, 23, 127) if x.type.dtype == dtypes.float32 else (dtypes.int64, 52, 1023)


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """The constant term comes first."""
    result = x.k.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = x.k.multiply_add(result, x, coefficient)
    return result


def _small_expm1(x: Register) -> Register:
    """Taylor's series, good for |x| up to ln(2) / 2."""
    terms = 7 if x.type.dtype == dtypes.float32 else 13
    return x.k.multiply_add(x * x, _polynomial(x, [1 / math.factorial(n) for n in range(2, terms + 1)]), x)


def exp(x: Register) -> Register:
    k = x.k
    integer, fraction_bits, bias = _format_of(x)
    limit = 1.25 * bias * math.log(2)  # far enough out to overflow or underflow
    x = k.select(x > limit, limit, k.select(x < -limit, -limit, x))
    rounder = k.constant(1.5 * 2**fraction_bits, x.type)  # adding it leaves a whole number in the low bits
    shifted = k.multiply_add(x, 1 / math.log(2), rounder)
    whole, exponent = shifted - rounder, shifted.bits_as(integer) - rounder.bits_as(integer)
    result = _small_expm1(k.multiply_add(whole, -_LN2_LOW, k.multiply_add(whole, -_LN2_HIGH, x))) + 1
    for half in (exponent >> 1, exponent - (exponent >> 1)):  # in two steps, each of which a float can hold
        result = result * ((half + bias) << fraction_bits).bits_as(x.type.dtype)
    return result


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
    result = k.multiply_add(whole, _LN2_HIGH, k.multiply_add(ratio, series, whole * _LN2_LOW))
    result = k.select(x < math.inf, result, x)
    return k.select(x.equals(0), -math.inf, k.select(x < 0, math.nan, result))


def log1p(x: Register) -> Register:
    rounded = x + 1
    corrected = log(rounded) * (x / (rounded - 1))  # makes up for what the sum rounded away
    return x.k.select(rounded.equals(1) | x.equals(math.inf), x, corrected)


def tanh(x: Register) -> Register:
    k = x.k
    size = k.intrinsic("fabs", x)
    grown = expm1(k.select(size > 20, 20, size) * 2)
    return k.intrinsic("copysign", grown / (grown + 2), x)


def sigmoid(x: Register) -> Register:
    small = exp(-x.k.intrinsic("fabs", x))
    return x.k.select(x >= 0, 1, small) / (small + 1)


def erf(x: Register) -> Register:
    """For float32."""
    k = x.k
    size = k.intrinsic("fabs", x)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    far = 1 - exp(_polynomial(k.select(size > 4, 4, size) - 1, _log_erfc()))
    return k.select(size < 1, x * _polynomial(x * x, taylor), k.intrinsic("copysign", far, x))


@functools.cache
def _log_erfc() -> list[float]:
    """A polynomial for log(erfc(1 + x)), for x from 0 to 3."""
    fitted = np.polynomial.Chebyshev.interpolate(np.vectorize(lambda x: math.log(math.erfc(1 + x))), 9, (0, 3))
    return [float(each) for each in fitted.convert(kind=np.polynomial.Polynomial).coef]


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
