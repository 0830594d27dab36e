"""The matrices of Winograd's algorithm, derived by Toom and Cook's method, and the code that applies them.

To slide `taps` weights over `size` pixels: outputs^T [(weights @ w) * (pixels @ x)], which gives
size - taps + 1 results for `size` multiplications.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from lionet._engine.devices.cpu.codegen.values import Register

Transform: TypeAlias = tuple[tuple[float, ...], ...]

# Where the polynomials are evaluated, besides at infinity: at 0 for even sizes, and at these and their negatives.
# Pairs of opposite points share half their arithmetic, and among eighths these were about the most accurate.
_POINTS: dict[int, tuple[Fraction | int, ...]] = {
    3: (1,),
    4: (1,),
    5: (Fraction(1, 2), Fraction(5, 4)),
    6: (Fraction(5, 8), Fraction(3, 2)),
    7: (Fraction(1, 4), Fraction(7, 8), Fraction(7, 4)),
    8: (Fraction(1, 2), 1, 2),
}


@dataclass(frozen=True)
class WinogradMatrices:
    """Each has a row for each multiplication."""

    input: Transform
    filter: Transform
    output: Transform


@functools.cache
def strided(outputs: int, taps: int, stride: int) -> WinogradMatrices:
    """A strided convolution is a sum of dense ones, each over every `stride`th pixel and tap."""

    def spread(matrix: Transform, phase: int, length: int) -> Transform:
        outputs = range(phase, length, stride)
        return tuple(tuple(dict(zip(outputs, row, strict=False)).get(i, 0.0) for i in range(length)) for row in matrix)

    pixels: Transform = ()
    weights: Transform = ()
    results: Transform = ()
    for phase in range(min(stride, taps)):
        part = dense(outputs, len(range(phase, taps, stride)))
        pixels += spread(part.input, phase, (outputs - 1) * stride + taps)
        weights += spread(part.filter, phase, taps)
        results += part.output
    return WinogradMatrices(pixels, weights, results)


def dense(outputs: int, taps: int) -> WinogradMatrices:
    size = outputs + taps - 1
    if 1 in (outputs, taps):  # nothing can be saved
        each = tuple(tuple(float(row == column) for column in range(size)) for row in range(size))
        same = ((1.0,),) * size
        return WinogradMatrices(each, same, each) if taps == 1 else WinogradMatrices(each, each, same)
    points = [Fraction(0)] * (size % 2 == 0) + [sign * Fraction(point) for point in _POINTS[size] for sign in (1, -1)]

    def evaluations(degrees: int) -> list[list[Fraction]]:
        at_infinity = [Fraction(degree == degrees - 1) for degree in range(degrees)]
        return [*([point**degree for degree in range(degrees)] for point in points), at_infinity]

    # Interpolation by Lagrange's formula; its divisors go to the weights, which are transformed least often.
    others = [[other for other in points if other != point] for point in points]
    pixels = [*([*_with_roots(roots), Fraction(0)] for roots in others), _with_roots(points)]
    divisors = [*(math.prod(point - other for other in roots) for point, roots in zip(points, others, strict=True)), 1]
    weights = [[entry / divisor for entry in row] for row, divisor in zip(evaluations(taps), divisors, strict=True)]
    matrices = (pixels, weights, evaluations(size - taps + 1))
    return WinogradMatrices(*(tuple(tuple(map(float, row)) for row in matrix) for matrix in matrices))


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the product of all (x - root), the constant one first."""
    coefficients, zero = [Fraction(1)], [Fraction(0)]
    for root in roots:
        coefficients = [
            higher - root * same for higher, same in zip(zero + coefficients, coefficients + zero, strict=True)
        ]
    return coefficients


def applied(matrix: Transform, vectors: Sequence[Register]) -> list[Register]:
    """matrix @ vectors. Two rows for opposite points are the sum and the difference of the same two parts."""
    results: list[Register] = []
    while len(results) < len(matrix):
        row, *following = matrix[len(results) :]
        if following and _are_opposite(row, following[0]):
            pairs = list(zip(row, following[0], strict=True))
            same = _combination([a if a == b else 0 for a, b in pairs], vectors)
            scale, opposite = _scaled_combination([0 if a == b else a for a, b in pairs], vectors)
            results += [_plus(same, scale, opposite), _plus(same, -scale, opposite)]
        else:
            results.append(_combination(row, vectors))
    return results


def applied_transposed(matrix: Transform, vectors: Sequence[Register]) -> list[Register]:
    """matrix^T @ vectors. The two vectors for opposite points only ever appear as their sum or their difference."""
    rows: list[Sequence[float]] = []
    inputs: list[Register] = []
    while len(rows) < len(matrix):
        row, *following = matrix[len(rows) :]
        first = len(rows)
        if following and _are_opposite(row, following[0]):
            pairs = list(zip(row, following[0], strict=True))
            rows += [[a if a == b else 0 for a, b in pairs], [0 if a == b else a for a, b in pairs]]
            inputs += [vectors[first] + vectors[first + 1], vectors[first] - vectors[first + 1]]
        else:
            rows.append(row)
            inputs.append(vectors[first])
    return [_combination(column, inputs) for column in zip(*rows, strict=True)]


def _are_opposite(row: Sequence[float], other: Sequence[float]) -> bool:
    pairs = [(a, b) for a, b in zip(row, other, strict=True) if a or b]
    return all(abs(a) == abs(b) for a, b in pairs) and len({a == b for a, b in pairs}) == 2


def _plus(total: Register, scale: float, vector: Register) -> Register:
    if abs(scale) == 1:
        return total + vector if scale > 0 else total - vector
    return total.k.fma(vector, scale, total)


def _scaled_combination(weights: Sequence[float], vectors: Sequence[Register]) -> tuple[float, Register]:
    """A factor and a sum whose product is the combination. Leaving the factor out saves a multiplication."""
    terms = sorted(((w, v) for w, v in zip(weights, vectors, strict=True) if w), key=lambda term: term[0] != 1)
    scale, total = terms[0]
    for weight, vector in terms[1:]:
        total = _plus(total, weight / scale, vector)
    return scale, total


def _combination(weights: Sequence[float], vectors: Sequence[Register]) -> Register:
    terms = sorted(((w, v) for w, v in zip(weights, vectors, strict=True) if w), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, vector in terms[1:]:
        total = _plus(total, weight, vector)
    return total
