"""CSV files with a label and some numbers on each line."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet.data import _text
from lionet.data._datasets import Images, Table
from lionet.data._layouts import labelling

MAX_BYTES = 4 << 30
SMALLEST_IMAGE_SIDE = 8

_SAMPLE_LINES = 30
_CHUNK_LINES = 512
_INDEX_HEADINGS = ("", "unnamed0", "id", "index")
_GROUPED = re.compile(  # only where the marks can mean nothing else
    r"[-+]?[1-9]\d{0,2}(?:(,)\d{3}(?:,\d{3})*\.\d+|(\.)\d{3}(?:\.\d{3})*,\d+|( )\d{3}(?: \d{3})*(?:[.,]\d+)?)"
)
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # thousands in English, and a fraction in German


class Sheet:
    """The contents of a CSV file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.labels = labelling.Labels(path)
        self._marks: dict[str, tuple[int, str]] = {}  # the first line and cell with each kind of decimal mark
        rows = (line for line in _text.rows(path) if not line.text.startswith("#") or self._names_the_label(line))
        sample = list(itertools.islice(rows, _SAMPLE_LINES))
        self._delimiter = _delimiter(sample)
        first = self._find_columns(sample)

        rest = itertools.chain(sample[first:], rows)
        blocks, size = [], 0
        while chunk := list(itertools.islice(rest, _CHUNK_LINES)):
            blocks.append(self._read_plain(chunk))
            size += blocks[-1].nbytes
            if size > MAX_BYTES:
                raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 30} GiB of float32 numbers")
        self.features: Array = np.concatenate(blocks)
        self._check_marks()
        if self.header and self.header[self._label] in dict(self.labels.meanings):
            raise _text.fault(path, self._header_line, "this has a sample's label, but no numbers")

    @staticmethod
    def _names_the_label(line: _text.Line) -> bool:
        """`numpy.savetxt` writes its header as a comment."""
        return any(labelling.label_column(line.text.split(each)) is not None for each in _text.DELIMITERS)

    def _find_columns(self, sample: Sequence[_text.Line]) -> int:
        """Read the header if there is one, and give the place in `sample` where the data starts."""
        rows = [_text.split(line.text, self._delimiter) for line in sample]
        first = next((place for place, cells in enumerate(rows) if _holds_data(cells)), None)
        if first is None:
            raise DataError(f"{self.path} has no lines of a label and numbers, nor of an image's path and a label")
        cells, number = rows[first], sample[first].number
        above = [row for row in rows[:first] if len(row) >= len(cells)]
        named = [row for row in above if labelling.label_column(row) is not None]
        self.header = (named or above or [[]])[-1]
        self._header_line = sample[rows.index(self.header)].number if self.header else 0
        self._width = len(self.header or cells)
        if not self.header and len(cells) > 3 and [cell for cell in cells if cell] == _counting(cells):
            raise _text.fault(self.path, number, "this may be a header or data; add a header with a column 'label'")

        indexed = bool(self.header) and labelling.plain(self.header[0]) in _INDEX_HEADINGS
        label = labelling.label_column(self.header)
        whole_rows = [row for row in rows[first:] if len(row) == len(cells)]
        if label is None and _is_number(cells[indexed]) and not any(_is_number(row[-1]) for row in whole_rows):
            if all(row[indexed].isdecimal() for row in whole_rows):
                cause = "the first or the last column may hold the labels; add a header that names one 'label'"
                raise _text.fault(self.path, number, cause)
            label = len(cells) - 1
        if label is None and self.header and _is_number(cells[indexed]):
            cause = "the header does not say which column has the labels; name it 'label'"
            raise _text.fault(self.path, self._header_line, cause)
        self._label = int(indexed) if label is None else label
        self._columns = [column for column in range(indexed, self._width) if column != self._label]
        if not self._columns:
            raise _text.fault(self.path, number, "it needs a label and at least one number")
        return first

    @property
    def column_names(self) -> list[str]:
        return [labelling.plain(self.header[column]) for column in self._columns] if self.header else []

    def _read_plain(self, chunk: Sequence[_text.Line]) -> Array:
        """NumPy reads lines that hold nothing unusual many times faster."""
        texts, delimiter = [line.text for line in chunk], self._delimiter
        if any(text.count(delimiter) != self._width - 1 or '"' in text for text in texts) or delimiter == " ":
            return self._read_cells(chunk)
        try:
            block = np.loadtxt(texts, np.float32, None, delimiter, usecols=self._columns, ndmin=2)
        except ValueError:
            return self._read_cells(chunk)
        labels = [_text.unquoted(text.split(delimiter, self._label + 1)[self._label]) for text in texts]
        if not np.isfinite(block).all() or (self.header and self.header[self._label] in labels):
            return self._read_cells(chunk)
        for line, label in zip(chunk, labels, strict=True):
            self._add_label(label, line.number)
            if "." in line.text:
                self._marks.setdefault("point", (line.number, ""))
        return block

    def _read_cells(self, chunk: Sequence[_text.Line]) -> Array:
        rows = []
        for number, text in chunk:
            cells = _text.split(text, self._delimiter)
            if cells == self.header:  # files that were joined
                continue
            if len(cells) != self._width:
                raise _text.fault(self.path, number, f"it has {len(cells)} values, where {self._width} are expected")
            self._add_label(cells[self._label], number)
            rows.append([self._number(cells[column], column, number) for column in self._columns])
        return np.array(rows, np.float32).reshape(-1, len(self._columns))

    def _add_label(self, label: str, line_number: int) -> None:
        if label.lower().rstrip(":") in ("total", "totals", "grand total"):
            raise _text.fault(self.path, line_number, f"{label!r} looks like a summary and not a sample; remove it")
        self.labels.add(label, line_number)

    def _number(self, cell: str, column: int, line_number: int) -> float:
        digits = _ungrouped(cell)
        number = _text.as_number(digits.replace(",", "."))
        if number is None:
            raise _text.fault(self.path, line_number, f"column {column + 1} holds {cell!r:.40}, not a finite number")
        if "," in digits:
            self._marks.setdefault("unclear" if _UNCLEAR.fullmatch(cell) else "comma", (line_number, cell))
        elif "." in digits:
            self._marks.setdefault("point", (line_number, cell))
        return number

    def _check_marks(self) -> None:
        comma = self._marks.get("comma") or self._marks.get("unclear")
        if comma is None:
            return
        if "point" in self._marks:
            cause = f"{comma[1]} has a comma, but line {self._marks['point'][0]} has a point; use one decimal mark"
            raise _text.fault(self.path, comma[0], f"{cause}, and none for thousands")
        if "comma" not in self._marks:
            cause = f"the comma in {comma[1]} may mark thousands or decimals; use a point for decimals, and no comma"
            raise _text.fault(self.path, comma[0], cause)


def _ungrouped(cell: str) -> str:
    """A number without its marks for thousands."""
    digits = _text.ascii_digits(cell)
    grouped = _GROUPED.fullmatch(digits)
    return digits.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else digits


def _is_number(cell: str) -> bool:
    return _text.as_number(_ungrouped(cell).replace(",", ".")) is not None


def _counting(cells: Sequence[str]) -> list[str]:
    """The header that pandas writes for columns without names."""
    return [str(number) for number in range(sum(map(bool, cells)))]


def _holds_data(cells: Sequence[str]) -> bool:
    numbers = sum(map(_is_number, cells))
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
