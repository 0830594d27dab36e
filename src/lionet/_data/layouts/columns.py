"""Inferring which column of a table or list holds the labels. An ambiguous case is an error."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from lionet._data.layouts import labelling
from lionet._data.layouts.number_parsing import parse_number

LabelColumn: TypeAlias = str | int | None  # what the user gave as `label=`

HINT = "give the column of the labels with label= or --label, as its heading or its position from 0"
MIN_PIXELS = 64

_STRONG_HEADINGS = ("label", "target", "classid", "classname", "outcome", "survived")
_WEAK_HEADINGS = ("class", "category", "species", "diagnosis", "y")  # inputs have these too
_INDEX_HEADING = re.compile(r"|id|index|unnamed0\d*")
_ROW_NUMBER_HEADING = re.compile(r"(row|serial|sl|sr|s)(no|num|number)|index|idx")
_ID_WORD = re.compile(r"(?<![A-Za-z])id(?![a-z])|Id(?![a-z])|(?<![A-Z])ID(?![A-Z])")
_MAX_ANY_CLASSES = 10  # so few distinct values may be classes, whatever they are
_MAX_SPARSE_CLASSES = 100  # more different numbers are a measurement, unless they count from 0 or 1


class ColumnError(Exception):
    """A problem with the columns. The caller, which knows the file and the line, turns it into a DataError."""


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def first_input(header: Sequence[str]) -> int:
    """The first column that is not an index. pandas adds one each time that a table is read and saved."""
    return next(
        (index for index, heading in enumerate(header) if not _INDEX_HEADING.fullmatch(normalize_heading(heading))), 0
    )


def is_id_heading(heading: str) -> bool:
    return _ID_WORD.search(heading) is not None


def may_head_ids(heading: str) -> bool:
    return is_id_heading(heading) or _ROW_NUMBER_HEADING.fullmatch(normalize_heading(heading)) is not None


def are_ids(cells: Sequence[str]) -> bool:
    """Whether each row has its own. An id that rows share, such as a shop's, is an input."""
    return len(set(cells)) > 0.9 * len(cells) and ColumnStats(cells).is_discrete


def is_label_heading(cell: str, label: LabelColumn = None) -> bool:
    if isinstance(label, str) and parse_number(label) is None and normalize_heading(cell) == normalize_heading(label):
        return True
    return _label_word(cell) is not None


def _label_word(heading: str) -> str | None:
    name = normalize_heading(heading)
    return next((word for word in (name, name.removesuffix("s")) if word in _STRONG_HEADINGS + _WEAK_HEADINGS), None)


def column_from_option(label: str | int, header: Sequence[str], width: int) -> int:
    """The column that `label=` means. Text is a heading, or else a position as the command line gives it."""
    if isinstance(label, str):
        exact = [index for index, heading in enumerate(header) if heading == label]
        indices = exact or [
            index for index, heading in enumerate(header) if normalize_heading(heading) == normalize_heading(label)
        ]
        is_position = re.fullmatch(r"-?[0-9]{1,9}", label) is not None
        if exact or not is_position:
            if len(indices) == 1:
                return indices[0]
            found = f"the headings are {_listed(header)}" if header else "there is no header"
            raise ColumnError(f"{len(indices) or 'no'} columns are headed {label!r}: {found}; {HINT}")
    if not -width <= int(label) < width:
        raise ColumnError(f"there is no column {label} among {width}; {HINT}")
    return int(label) % width


def column_from_header(header: Sequence[str]) -> int | None:
    """The column that the header calls the labels."""
    words = {index: word for index, heading in enumerate(header) if (word := _label_word(heading))}
    found = set(words.values())
    outranked = set()
    if len(header) > 2 and "x" in map(normalize_heading, header):  # y is a coordinate
        outranked.add("y")
    if "classid" in found:
        outranked.add("classname")
    if "label" in found:
        outranked |= found - {"label", "target"}
    indices = [index for index, word in words.items() if word not in outranked]
    if len(indices) > 1:
        raise ColumnError(f"each of {_listed([header[index] for index in indices])} may hold the labels; {HINT}")
    return indices[0] if indices else None


def _listed(headings: Sequence[str]) -> str:
    shown = [f"{heading!r:.40}" for heading in headings]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]])


class ColumnStats:
    """What the cells of a column look like. A few odd ones do not count, since reading reports them by their line."""

    def __init__(self, cells: Iterable[str]) -> None:
        texts = Counter(cell for cell in cells if not labelling.is_missing(cell))
        self._numbers: Counter[float] = Counter()
        for text, count in texts.items():
            if (value := parse_number(text)) is not None:
                self._numbers[value] += count
        self.holds_names = 2 * self._numbers.total() < texts.total()
        values = texts if self.holds_names else self._numbers
        self._count, self._distinct = values.total(), len(values)
        fractions = sum(count for value, count in self._numbers.items() if not value.is_integer())
        self.is_discrete = self.holds_names or 20 * fractions < self._count

    @property
    def _counts_up(self) -> bool:
        """From about 0, with few gaps, as class numbers do."""
        return -1 <= min(self._numbers) <= 1 and max(self._numbers) < 2 * self._distinct

    @property
    def is_categorical(self) -> bool:
        """Whether it is like classes enough to make another column's claim ambiguous."""
        repeats = self._distinct <= min(self._count // 2, _MAX_SPARSE_CLASSES)
        return self.is_discrete and (self.holds_names or self._counts_up or repeats)

    @property
    def holds_ids(self) -> bool:
        return self._distinct > max(_MAX_ANY_CLASSES, 0.9 * self._count)

    @property
    def may_be_labels(self) -> bool:
        is_like_classes = self.is_discrete and (
            self.holds_names or self._counts_up or self._distinct <= _MAX_ANY_CLASSES
        )
        return is_like_classes and not self.holds_ids

    @property
    def is_like_class_numbers(self) -> bool:
        """A few different ones, each of which comes often."""
        return self.is_discrete and 2 <= self._distinct <= min(_MAX_ANY_CLASSES, self._count // 4)

    @property
    def is_like_a_corner_pixel(self) -> bool:
        """Nearly always black, or sometimes bright."""
        return self._numbers[0] > 0.8 * self._count or max(self._numbers, default=0) >= _MAX_SPARSE_CLASSES


def infer_label_column(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The column of the labels, by the header and by some rows from all over the table."""
    index = column_from_header(header)
    if index is not None:
        _check_named(index, header, rows)
        return index
    start = first_input(header)
    worded = [index for index in range(start, len(header)) if parse_number(header[index]) is None]
    if len(worded) == 1 < len(header) - start and _column(rows, worded[0]).may_be_labels:  # as in digit,0,1,2
        return worded[0]
    index = _beside_pixels(rows, start)
    if index is None:
        index = _only_names(rows, start) if worded else _first_or_last(rows, start)
    if index is not None:
        return index
    if worded:
        raise ColumnError(f"the header does not say which of {_listed(header[start:])} holds the labels; {HINT}")
    raise ColumnError(f"no header says whether the first, the last or another column holds the labels; {HINT}")


def has_explicit_label(header: Sequence[str]) -> bool:
    """Whether a column is headed `label`, which decides it whatever the rows hold."""
    index = column_from_header(header)
    return index is not None and _label_word(header[index]) == "label"


def _column(rows: Sequence[Sequence[str]], index: int) -> ColumnStats:
    return ColumnStats(row[index] for row in rows)


def _check_named(index: int, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if has_explicit_label(header):
        return
    own = _column(rows, index)
    if own.is_discrete and not own.may_be_labels:
        raise ColumnError(f"{header[index]!r} has so many values that it looks like no set of classes; {HINT}")
    last = header[-1]
    is_last_an_input = last[-1:].isdigit() or is_id_heading(last)  # as pixel783 is
    has_other_candidate = index != len(header) - 1 and not is_last_an_input and _column(rows, -1).is_categorical
    if has_other_candidate and _label_word(header[index]) in _WEAK_HEADINGS:  # as in class,age,rescued
        raise ColumnError(f"each of {_listed([header[index], header[-1]])} may hold the labels; {HINT}")


def _beside_pixels(rows: Sequence[Sequence[str]], start: int) -> int | None:
    if not _are_pixels({cell for row in rows for cell in row[start + 1 : -1]}, len(rows[0]) - start - 1):
        return None
    ends = [index for index in (start, len(rows[0]) - 1) if not _column(rows, index).is_like_a_corner_pixel]
    return ends[0] if len(ends) == 1 and _column(rows, ends[0]).may_be_labels else None


def _are_pixels(cells: Iterable[str], count: int) -> bool:
    """Bytes, or a square of numbers from 0 to 1. Other small numbers may be flags and counts."""
    values = set(map(parse_number, cells))
    numbers = [value for value in values if value is not None]
    if count < MIN_PIXELS or None in values or min(numbers) < 0:
        return False
    is_square, are_bytes = math.isqrt(count) ** 2 == count, values <= set(range(256))
    return (is_square and (are_bytes or max(numbers) <= 1)) or (are_bytes and max(numbers) >= _MAX_SPARSE_CLASSES)


def _only_names(rows: Sequence[Sequence[str]], start: int) -> int | None:
    """A column of names before or after measurements. One between them is an input, as in age,sex,bmi."""
    inputs = {index: _column(rows, index) for index in range(start, len(rows[0]))}
    indices = [index for index, column in inputs.items() if column.is_categorical]
    if indices not in ([start], [len(rows[0]) - 1]):
        return None
    return indices[0] if inputs[indices[0]].holds_names and inputs[indices[0]].may_be_labels else None


def _first_or_last(rows: Sequence[Sequence[str]], start: int) -> int | None:
    """MNIST and SINGA put the label first, and most other tables put it last."""
    first, last = _column(rows, start), _column(rows, -1)
    if first.may_be_labels and not (last.is_categorical if first.is_categorical else last.is_discrete):
        return None if _has_other_candidate(rows, start, first) else start
    is_first_out = not (first.is_categorical if last.holds_names else first.is_discrete)
    if is_first_out and last.is_categorical and last.may_be_labels:
        return None if _has_other_candidate(rows, start, last) else len(rows[0]) - 1
    return None


def _has_other_candidate(rows: Sequence[Sequence[str]], start: int, labels: ColumnStats) -> bool:
    """Whether a column between the first and the last may be the labels too. Among very many inputs none is."""
    if labels.holds_names or len(rows[0]) - start > MIN_PIXELS:
        return False
    return any(_column(rows, index).is_like_class_numbers for index in range(start + 1, len(rows[0]) - 1))
