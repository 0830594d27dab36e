"""CSV files with a label and some numbers on each line."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet.data import _text
from lionet.data._datasets import MAX_BYTES, Images, Table
from lionet.data._layouts import labelling
from lionet.data._layouts.numerals import Numerals, is_number

SMALLEST_IMAGE_SIDE = 8

_SAMPLE_LINES = 30
_CHUNK_LINES = 512
_INDEX_HEADINGS = ("", "unnamed0", "id", "index")


class _Columns(NamedTuple):
    """What the first lines of a file tell."""

    delimiter: str
    header: list[str]  # empty if there is none
    header_line: int
    width: int
    label: int
    inputs: list[int]
    lines_above: int  # the first of data


class Sheet:
    """The contents of a CSV file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.labels = labelling.Labels(path)
        self._numerals = Numerals(path)
        lines = (line for line in _text.rows(path) if not _is_comment(path, line))
        sample = list(itertools.islice(lines, _SAMPLE_LINES))
        self._columns = columns = _find_columns(path, sample)

        rest = itertools.chain(sample[columns.lines_above :], lines)
        blocks, size = [], 0
        while chunk := list(itertools.islice(rest, _CHUNK_LINES)):
            block = self._read_plain(chunk)
            blocks.append(self._read_cells(chunk) if block is None else block)
            size += blocks[-1].nbytes
            if size > MAX_BYTES:
                raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 30} GiB of float32 numbers")
        self.features: Array = np.concatenate(blocks)
        self._numerals.check_marks()
        if columns.header and columns.header[columns.label] in dict(self.labels.meanings):
            raise _text.fault(path, columns.header_line, "this has a sample's label, but no numbers")

    @property
    def column_names(self) -> list[str]:
        header = self._columns.header
        return [labelling.plain(header[column]) for column in self._columns.inputs] if header else []

    def _read_plain(self, chunk: Sequence[_text.Line]) -> Array | None:
        """None unless the lines hold nothing unusual. NumPy reads those many times faster."""
        columns, delimiter = self._columns, self._columns.delimiter
        texts = [line.text for line in chunk]
        if delimiter == " " or any(text.count(delimiter) != columns.width - 1 or '"' in text for text in texts):
            return None
        try:
            block = np.loadtxt(texts, np.float32, comments=None, delimiter=delimiter, usecols=columns.inputs, ndmin=2)
        except ValueError:
            return None
        labels = [_text.unquoted(text.split(delimiter, columns.label + 1)[columns.label]) for text in texts]
        if not np.isfinite(block).all() or (columns.header and columns.header[columns.label] in labels):
            return None
        for line, label in zip(chunk, labels, strict=True):
            self._add_label(label, line.number)
            if "." in line.text:
                self._numerals.note_point(line.number)
        return block

    def _read_cells(self, chunk: Sequence[_text.Line]) -> Array:
        columns, rows = self._columns, []
        for number, text in chunk:
            cells = _text.split(text, columns.delimiter)
            if columns.header and cells == columns.header:  # files that were joined
                continue
            if len(cells) != columns.width:
                raise _text.fault(self.path, number, f"it has {len(cells)} values, where {columns.width} are expected")
            self._add_label(cells[columns.label], number)
            rows.append([self._numerals.read(cells[column], column, number) for column in columns.inputs])
        return np.array(rows, np.float32).reshape(-1, len(columns.inputs))

    def _add_label(self, label: str, line_number: int) -> None:
        if label.lower().rstrip(":") in ("total", "totals", "grand total"):
            raise _text.fault(self.path, line_number, f"{label!r} looks like a summary and not a sample; remove it")
        self.labels.add(label, line_number)


def _is_comment(path: Path, line: _text.Line) -> bool:
    """A line that names the label is none, since `numpy.savetxt` writes its header as a comment."""
    if not line.text.startswith("#"):
        return False
    readings = [_text.split(line.text, delimiter) for delimiter in _text.DELIMITERS]
    for cells in readings:
        if _holds_data(cells) and not line.text[1].isspace():  # such as #DIV/0!, or the label #ff0000
            cause = f"{cells[0]!r:.40} may start a sample or a comment; mend or quote that cell, or put a space after #"
            raise _text.fault(path, line.number, cause)
    return all(labelling.label_column(cells) is None for cells in readings)


def _find_columns(path: Path, sample: Sequence[_text.Line]) -> _Columns:
    delimiter = _delimiter(sample)
    rows = [_text.split(line.text, delimiter) for line in sample]
    first = next((place for place, cells in enumerate(rows) if _holds_data(cells)), None)
    if first is None:
        raise DataError(f"{path} has no lines of a label and numbers, nor of an image's path and a label")
    cells, first_line = rows[first], sample[first].number
    header = _header([row for row in rows[:first] if len(row) >= len(cells)])
    header_line = sample[rows.index(header)].number if header else 0
    if not header and len(cells) > 3 and [cell for cell in cells if cell] == _counting(cells):
        raise _text.fault(path, first_line, "this may be a header or data; add a header with a column 'label'")

    start = 1 if header and labelling.plain(header[0]) in _INDEX_HEADINGS else 0
    label = labelling.label_column(header)
    if label is None and is_number(cells[start]):
        whole_rows = [row for row in rows[first:] if len(row) == len(cells)]
        if not any(is_number(row[-1]) for row in whole_rows):  # the last column holds names
            if all(row[start].isdecimal() for row in whole_rows):
                cause = "the first or the last column may hold the labels; add a header that names one 'label'"
                raise _text.fault(path, first_line, cause)
            label = len(cells) - 1
        elif header:
            raise _text.fault(path, header_line, "the header does not say which column has the labels; name it 'label'")
    if label is None:
        label = start

    width = len(header or cells)
    inputs = [column for column in range(start, width) if column != label]
    if not inputs:
        raise _text.fault(path, first_line, "it needs a label and at least one number")
    return _Columns(delimiter, header, header_line, width, label, inputs, first)


def _header(candidates: Sequence[list[str]]) -> list[str]:
    """The last that names the label, or else the last of all."""
    naming = [row for row in candidates if labelling.label_column(row) is not None]
    return (naming or candidates)[-1] if candidates else []


def _counting(cells: Sequence[str]) -> list[str]:
    """The header that pandas writes for columns without names."""
    return [str(number) for number in range(sum(map(bool, cells)))]


def _holds_data(cells: Sequence[str]) -> bool:
    numbers = sum(map(is_number, cells))
    return len(cells) > 1 and numbers > 0 and labelling.label_column([cell for cell in cells if len(cell) > 1]) is None


def _delimiter(sample: Sequence[_text.Line]) -> str:
    """Commas count only after the others, because they may be decimal marks."""
    lines = [line.text for line in sample if any(map(str.isdigit, line.text))]
    for delimiter in "\t;|,":
        if 2 * sum(len(_text.split(text, delimiter)) > 1 for text in lines) > len(lines):
            return delimiter
    return " "


def check_alike(sheet: Sheet, other: Sheet) -> None:
    own_count, other_count = sheet.features.shape[1], other.features.shape[1]
    if own_count != other_count:
        raise DataError(f"{sheet.path} has {own_count} numbers beside each label, but {other.path} has {other_count}")
    if sheet.column_names != other.column_names and sorted(sheet.column_names) == sorted(other.column_names):
        raise DataError(f"{sheet.path} has its columns in another order than {other.path}")


def holds_pixels(features: Array) -> bool:
    """Whether each row could be a square grey image."""
    side = math.isqrt(features.shape[1])
    if side < SMALLEST_IMAGE_SIDE or side * side != features.shape[1] or features.min() < 0 or features.max() > 255:
        return False
    return bool((features == features.astype(np.uint8)).all())


def as_dataset(
    features: Array, labels: Array, classes: Sequence[str], others: Sequence[Array], columns: Sequence[str] = ()
) -> Images | Table:
    """Images if these rows and those of the other splits are all pixels."""
    if not all(map(holds_pixels, (features, *others))):
        return Table(features, labels, classes, columns)
    side = math.isqrt(features.shape[1])
    return Images(features.astype(np.uint8).reshape(-1, 1, side, side), labels, classes)
