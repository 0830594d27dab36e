"""Constants that differ between the recordings, as a model can make them for itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lionet._engine.core import dtypes
from lionet._engine.core.dtypes import Array
from lionet.onnx._export import lengths
from lionet.onnx._export.overlay import Form, Lengths, SizeBound, Varying, as_length, product

if TYPE_CHECKING:
    from lionet.onnx._export.builder import Builder


def varying_constant(b: Builder, arrays: list[Array], shape: Lengths) -> Form:
    for attempt in (_filled, _evenly_spaced, _triangle, _rows_of_a_table):
        if form := attempt(b, arrays, shape):
            return form
    raise SizeBound("it uses an array that NumPy computes from that size; build it from ln.arange instead")


def _filled(b: Builder, arrays: list[Array], shape: Lengths) -> Form | None:
    """One number everywhere, such as the count that a mean divides by."""
    if not all((array == array.flat[:1]).all() for array in arrays):
        return None
    largest = max(arrays, key=np.size)
    number = _number(b, np.array([(array if array.size else largest).flat[0] for array in arrays]))
    return Form(b.add("Expand", number, b.vector(shape)) if shape else number, shape)


def _number(b: Builder, numbers: Array) -> str:
    dtype = numbers.dtype
    if (numbers == numbers[0]).all():
        return b.constant(numbers[0], dtype)
    if dtypes.is_float(dtype) and (formula := lengths.power(numbers, b.known_lengths)):
        name = b.cast(b.add("Squeeze", b.product(formula.factors)), dtypes.float64)
        if formula.exponent != 1:
            name = b.add("Pow", name, b.constant(formula.exponent, dtypes.float64))
        return b.cast(b.add("Mul", name, b.constant(formula.times, dtypes.float64)), dtype)
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        raise SizeBound("it uses a number that is no simple function of that size")
    return b.cast(b.number(as_length(map(int, numbers))), dtype)


def _evenly_spaced(b: Builder, arrays: list[Array], shape: Lengths) -> Form | None:
    longest = max(arrays, key=np.size)
    first, second = longest.flat[:2].astype(np.float64)
    if not np.isfinite([first, second]).all() or longest.dtype == dtypes.bool_:
        return None
    expected = (first + (second - first) * np.arange(longest.size)).astype(longest.dtype)
    if not all(np.array_equal(array.ravel(), expected[: array.size]) for array in arrays):
        return None
    name, wide = b.positions(product(shape)), dtypes.int64
    if first % 1 or second % 1:
        name, wide = b.cast(name, dtypes.float64), dtypes.float64
    name = name if second - first == 1 else b.add("Mul", name, b.constant(second - first, wide))
    name = name if first == 0 else b.add("Add", name, b.constant(first, wide))
    return Form(name if longest.dtype == wide else b.cast(name, longest.dtype), (product(shape),))


def _triangle(b: Builder, arrays: list[Array], shape: Lengths) -> Form | None:
    """One number up to the diagonal and another above it, or the like: a causal mask."""
    largest = max(arrays, key=np.size)
    if len(shape) < 2 or product(shape[:-2]) != 1:
        return None
    corners = largest.reshape(largest.shape[-2:])[[0, -1], [-1, 0]]
    for offset in (0, -1):
        masks = (corners[np.tri(array.shape[-2], array.shape[-1], offset, np.uint8)] for array in arrays)
        if all(np.array_equal(array.ravel(), mask.ravel()) for array, mask in zip(arrays, masks, strict=True)):
            rows = b.add("Unsqueeze", b.add("Add", b.positions(shape[-2]), b.constant(offset)), b.constant([1]))
            is_below = b.cast(b.add("LessOrEqual", b.positions(shape[-1]), rows), dtypes.int64)
            return Form(b.add("Gather", b.constant(corners, largest.dtype), is_below), shape[-2:])
    return None


def _rows_of_a_table(b: Builder, arrays: list[Array], shape: Lengths) -> Form | None:
    """The start of the longest, as with position codes."""
    axes = [axis for axis, length in enumerate(shape) if isinstance(length, Varying)]
    table = max(arrays, key=np.size)
    if len(axes) != 1 or not all(np.array_equal(array, table[tuple(map(slice, array.shape))]) for array in arrays):
        return None
    b.tabled.add(shape[axes[0]])
    rows = b.add("Slice", b.constant(table, table.dtype), b.constant([0]), b.vector([shape[axes[0]]]), b.constant(axes))
    return Form(b.add("Reshape", rows, b.vector(shape), allowzero=1), shape)  # which fails past the table's end
