"""Finding the header of a table, whose headings may be numbers and may stand below a title."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lionet._data.layouts import columns, labelling
from lionet._data.layouts.number_parsing import parse_number
from lionet._host.errors import DataError
from lionet._host.text import TextLine, delimiter_of, line_error, split_cells

_MIN_PATTERN_CELLS = 8  # this many cells do not form a pattern by chance


class TableFormat(NamedTuple):
    """What the first lines say about a table."""

    delimiter: str
    header: list[str]  # empty if there is none
    line_number: int  # of the header, or else of the first row
    lines_above: int  # the first row
    width: int


def read(path: Path, sample: Sequence[TextLine], label: columns.LabelColumn, expected: Sequence[str]) -> TableFormat:
    """`expected` is the header of the training split, if this is another."""
    delimiter = delimiter_of(sample)
    rows = [split_cells(line.text, delimiter) for line in sample]
    numeric = [index for index, cells in enumerate(rows) if len(cells) > 1 and _numbers(cells) and cells != expected]
    cells, *below = [rows[index] for index in numeric] or [[]]
    if _is_header(cells, below, label):
        numeric = numeric[1:]
    elif len(cells) > 2 and _counts_from_zero(cells) and not _header(rows, numeric[0]):
        cause = "this may be a header or data; replace it with headings, or put headings above it"
        raise line_error(path, sample[numeric[0]].number, cause)
    if not numeric:
        raise DataError(f"{path} has no lines of a label and numbers, nor of an image's path and a label")
    first = numeric[0]
    header = _header(rows, first, label)
    line_number = sample[rows.index(header) if header else first].number
    return TableFormat(delimiter, header, line_number, first, len(header or rows[first]))


def _header(rows: Sequence[list[str]], first: int, label: columns.LabelColumn = None) -> list[str]:
    """Of the lines above the first row that are wide enough, the last that names the label, or else the last of all."""
    wide = [row for row in rows[:first] if len(row) >= len(rows[first])]
    naming = [row for row in wide if any(columns.is_label_heading(cell, label) for cell in row)]
    return (naming or wide)[-1] if wide else []


def _is_header(cells: Sequence[str], below: Sequence[Sequence[str]], label: columns.LabelColumn) -> bool:
    """Whether a line with numbers in it heads the rows below, and is not one of them."""
    under = [[row[index] for row in below if index < len(row)] for index in range(len(cells))]
    words = [index for index, cell in enumerate(cells) if parse_number(cell) is None and not labelling.is_missing(cell)]
    if any(cells[index] in under[index] for index in words):  # the name of a class
        return False
    if any(columns.is_label_heading(cells[index], label) for index in words):
        return True
    above_numbers = [index for index in words if under[index] and not columns.ColumnStats(under[index]).holds_names]
    if above_numbers and 2 * len(words) >= len(cells):
        return True
    if _counts_from_zero(cells) and (above_numbers or not cells[0]):
        return True
    if _has_numbered_repeats(cells, below):
        return True
    numbered = [index for index, cell in enumerate(cells) if parse_number(cell) is not None]
    if above_numbers and len(numbered) > 2 and _is_evenly_spaced(_numbers(cells)):
        return True
    return _is_numeric_axis([cells[index] for index in numbered], [under[index] for index in numbered], below)


def _has_numbered_repeats(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """As in 5,0,0.1,0.2 above whole numbers: pandas took a row for the header, and suffixed its duplicates."""
    # They go up to 0.10, which no number is printed as.
    repeats = {f"0.{number}" for number in range(1, _MIN_PATTERN_CELLS + 3)}
    return bool(below) and repeats <= set(cells) and not any("." in cell for row in below for cell in row)


def _is_numeric_axis(cells: Sequence[str], under: Sequence[Sequence[str]], below: Sequence[Sequence[str]]) -> bool:
    """Whether these numbers are in order, as years or wavelengths are, and stand out from those under them."""
    numbers = _numbers(cells)
    if len(numbers) < 2 or not _is_monotonic(numbers):
        return False
    if (
        all(map(str.isdecimal, cells))
        and sum(len(column) for column in under if _has_points(column)) >= _MIN_PATTERN_CELLS
    ):
        return True
    if 2 * sum(_is_monotonic(_numbers(row)) for row in below) >= len(below):
        return False
    if len(numbers) >= _MIN_PATTERN_CELLS:
        return True
    outliers = sum(
        len(values) >= _MIN_PATTERN_CELLS and not min(values) <= number <= max(values)
        for number, values in zip(numbers, map(_numbers, under), strict=True)
    )
    return len(numbers) > 2 and _is_evenly_spaced(numbers) and outliers > 1


def _numbers(cells: Sequence[str]) -> list[float]:
    return [value for value in map(parse_number, cells) if value is not None]


def _counts_from_zero(cells: Sequence[str]) -> bool:
    """As pandas heads columns without names."""
    numbers = [cell for cell in cells if parse_number(cell) is not None]
    return len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]


def _is_monotonic(numbers: Sequence[float]) -> bool:
    pairs = list(itertools.pairwise(numbers))
    return all(left < right for left, right in pairs) or all(left > right for left, right in pairs)


def _is_evenly_spaced(numbers: Sequence[float]) -> bool:
    return numbers[0] != numbers[1] and len({right - left for left, right in itertools.pairwise(numbers)}) == 1


def _has_points(cells: Sequence[str]) -> bool:
    return all("." in cell or "," in cell for cell in cells)
