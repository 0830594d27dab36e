"""Formulas by which a model works out a varying number from the shapes that it meets.

A formula has at most two numbers of its own, and must give the right one in every recording.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import Array
from lionet.onnx._export.overlay import Varying

_MOST_FACTORS = 3
_MOST_LENGTHS = 12  # that are tried as factors


class Linear(NamedTuple):
    """(the product of `factors` * times + plus) // over."""

    factors: tuple[Varying, ...]
    times: int = 1
    plus: int = 0
    over: int = 1


class Power(NamedTuple):
    """times * the product of `factors` ** exponent, as a real number."""

    factors: tuple[Varying, ...]
    times: float
    exponent: float


def _products(known: Sequence[Varying]) -> Iterator[tuple[tuple[Varying, ...], list[int]]]:
    for count in range(1, _MOST_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(known[: _MOST_LENGTHS if count > 1 else None], count):
            yield factors, [math.prod(each) for each in zip(*(factor.numbers for factor in factors), strict=True)]


def linear(wanted: Varying, known: Sequence[Varying]) -> Linear | None:
    if wanted in known:
        return Linear((wanted,))
    for factors, sizes in _products(known):
        points = sorted(set(zip(sizes, wanted.numbers, strict=True)))
        (x0, y0), (x1, y1) = points[0], points[-1]
        if len({x for x, _ in points}) < 3:  # a line passes through any two
            continue
        slope = Fraction(y1 - y0, x1 - x0)
        times, over = slope.as_integer_ratio()
        plus = y0 * over - x0 * times
        if all(x * times + plus == y * over for x, y in points):
            return Linear(factors, times, plus, over)
    for length, over in itertools.product(known, (2, 3, 4)):  # halves and the like, rounded
        if len({x % over for x in length.numbers}) < over:  # the recordings would not show how it is rounded
            continue
        for plus in range(1 - over, over):
            if all((x + plus) // over == y for x, y in zip(length.numbers, wanted.numbers, strict=True)):
                return Linear((length,), 1, plus, over)
    return None


def power(wanted: Array, known: Sequence[Varying]) -> Power | None:
    """For a real number, such as the 1 / sqrt(length) of a scale."""
    exact, rounding = wanted.astype(np.float64), 4 * float(np.finfo(dtypes.working(wanted.dtype)).eps)
    for (factors, sizes), exponent in itertools.product(_products(known), (1, -1, 0.5, -0.5)):
        if min(sizes) > 0 and len(set(sizes)) > 2:
            times = exact / np.array(sizes, np.float64) ** exponent
            if np.allclose(times, times[0], rtol=rounding, atol=0):
                return Power(factors, float(times[0]), exponent)
    return None
