"""Vectors as the values of records: `label,v0,v1,...`."""

from typing import Any

import numpy as np

from lionet._data.records.jpeg_values import as_label
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._host.text import as_number, split_cells
from lionet._records.base import as_bytes


def encode_csv(values: Any, label: int | None = None) -> bytes:
    """The label, if any, and the flattened values, as a line that gives back the same float32 numbers."""
    numbers = np.asarray(values).ravel()
    if numbers.dtype.kind in "OSUcmM":
        raise DTypeError(f"the values to encode are real numbers, not {numbers.dtype}")
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32)
    if numbers.size == 0 or not np.isfinite(numbers).all():
        raise ArgumentError("the values to encode must be one or more numbers that are finite in float32")
    cells = [] if label is None else [str(as_label(label))]
    return ",".join([*cells, *map(_cell, numbers)]).encode()


def _cell(number: np.float32) -> str:
    short = f"{float(number):g}"  # SINGA's form, which keeps six digits
    return short if np.float32(short) == number else str(number)


def decode_csv(value: bytes | str, *, has_label: bool = True) -> tuple[Array, int | None]:
    """The float32 vector in a line of numbers with commas between them, and its label."""
    line = as_bytes(value, "value").decode("utf-8-sig", "replace")
    cells = split_cells(line, ",")
    numbers = [as_number(cell) for cell in cells]
    if None in numbers:
        place = numbers.index(None)
        raise DataError(f"cell {place + 1} of the record is {cells[place]!r:.40}, which is not a finite number")
    if len(numbers) <= has_label:
        raise DataError(f"the record {line!r:.40} holds no values")
    if not has_label:
        return np.array(numbers, np.float32), None
    if not float(cells[0]).is_integer():
        raise DataError(f"the record's label {cells[0]!r} is not a whole number; if it has none, give has_label=False")
    return np.array(numbers[1:], np.float32), int(float(cells[0]))
