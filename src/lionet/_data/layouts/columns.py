"""Telling which column of a table or list holds the labels, or that this is not clear."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from lionet._data.layouts import labelling
from lionet._data.layouts.numerals import value_of

Choice: TypeAlias = str | int | None  # what the user gave as `label=`

CURE = "give the column of the labels with label= or --label, as its heading or its position from 0"
MIN_PIXELS = 64

_SURE_HEADINGS = ("label", "target", "classid", "classname", "outcome", "survived")
_UNSURE_HEADINGS = ("class", "category", "species", "diagnosis", "y")  # inputs have these too
_INDEX_HEADING = re.compile(r"|id|index|unnamed0\d*")
_ROW_NUMBER_HEADING = re.compile(r"(row|serial|sl|sr|s)(no|num|number)|index|idx")
_ID_WORD = re.compile(r"(?<![A-Za-z])id(?![a-z])|Id(?![a-z])|(?<![A-Z])ID(?![A-Z])")
_FEW = 10  # so few different values may be classes, whatever they are
_MANY = 100  # more different numbers are a measurement, unless they count from 0 or 1


class UnclearError(Exception):
    """Says why no column was chosen. Whoever knows the file and the line makes a DataError of it."""


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def first_input(header: Sequence[str]) -> int:
    """The first column that is no index. pandas adds one each time that a table is read and saved."""
    return next((place for place, heading in enumerate(header) if not _INDEX_HEADING.fullmatch(plain(heading))), 0)


def is_id_heading(heading: str) -> bool:
    return _ID_WORD.search(heading) is not None


def may_head_ids(heading: str) -> bool:
    return is_id_heading(heading) or _ROW_NUMBER_HEADING.fullmatch(plain(heading)) is not None


def are_ids(cells: Sequence[str]) -> bool:
    """Whether each row has its own. An id that rows share, such as a shop's, is an input."""
    return len(set(cells)) > 0.9 * len(cells) and Column(cells).is_discrete


def is_label_heading(cell: str, label: Choice = None) -> bool:
    if isinstance(label, str) and value_of(label) is None and plain(cell) == plain(label):
        return True
    return _label_word(cell) is not None


def _label_word(heading: str) -> str | None:
    name = plain(heading)
    return next((word for word in (name, name.removesuffix("s")) if word in _SURE_HEADINGS + _UNSURE_HEADINGS), None)


def given(label: str | int, header: Sequence[str], width: int) -> int:
    """The column that `label=` means. Text is a heading, or else a position as the command line gives it."""
    if isinstance(label, str):
        exact = [place for place, heading in enumerate(header) if heading == label]
        places = exact or [place for place, heading in enumerate(header) if plain(heading) == plain(label)]
        is_position = re.fullmatch(r"-?[0-9]{1,9}", label) is not None
        if exact or not is_position:
            if len(places) == 1:
                return places[0]
            found = f"the headings are {_listed(header)}" if header else "there is no header"
            raise UnclearError(f"{len(places) or 'no'} columns are headed {label!r}: {found}; {CURE}")
    if not -width <= int(label) < width:
        raise UnclearError(f"there is no column {label} among {width}; {CURE}")
    return int(label) % width


def named(header: Sequence[str]) -> int | None:
    """The column that the header calls the labels."""
    words = {place: word for place, heading in enumerate(header) if (word := _label_word(heading))}
    found = set(words.values())
    outranked = set()
    if len(header) > 2 and "x" in map(plain, header):  # y is a coordinate
        outranked.add("y")
    if "classid" in found:
        outranked.add("classname")
    if "label" in found:
        outranked |= found - {"label", "target"}
    places = [place for place, word in words.items() if word not in outranked]
    if len(places) > 1:
        raise UnclearError(f"each of {_listed([header[place] for place in places])} may hold the labels; {CURE}")
    return places[0] if places else None


def _listed(headings: Sequence[str]) -> str:
    shown = [f"{heading!r:.40}" for heading in headings]
    return ", ".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]])


class Column:
    """What the cells of a column look like. A few odd ones do not count, since reading reports them by their line."""

    def __init__(self, cells: Iterable[str]) -> None:
        texts = Counter(cell for cell in cells if not labelling.is_missing(cell))
        self._numbers: Counter[float] = Counter()
        for text, count in texts.items():
            if (value := value_of(text)) is not None:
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
        """Enough to put another column in doubt."""
        repeats = self._distinct <= min(self._count // 2, _MANY)
        return self.is_discrete and (self.holds_names or self._counts_up or repeats)

    @property
    def holds_ids(self) -> bool:
        return self._distinct > max(_FEW, 0.9 * self._count)

    @property
    def may_be_labels(self) -> bool:
        is_like_classes = self.is_discrete and (self.holds_names or self._counts_up or self._distinct <= _FEW)
        return is_like_classes and not self.holds_ids

    @property
    def is_like_class_numbers(self) -> bool:
        """A few different ones, each of which comes often."""
        return self.is_discrete and 2 <= self._distinct <= min(_FEW, self._count // 4)

    @property
    def is_like_a_corner_pixel(self) -> bool:
        """Nearly always black, or sometimes bright."""
        return self._numbers[0] > 0.8 * self._count or max(self._numbers, default=0) >= _MANY


def of_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The column of the labels, by the header and by some rows from all over the table."""
    place = named(header)
    if place is not None:
        _check_named(place, header, rows)
        return place
    start = first_input(header)
    worded = [place for place in range(start, len(header)) if value_of(header[place]) is None]
    if len(worded) == 1 < len(header) - start and _column(rows, worded[0]).may_be_labels:  # as in digit,0,1,2
        return worded[0]
    place = _beside_pixels(rows, start)
    if place is None:
        place = _only_names(rows, start) if worded else _first_or_last(rows, start)
    if place is not None:
        return place
    if worded:
        raise UnclearError(f"the header does not say which of {_listed(header[start:])} holds the labels; {CURE}")
    raise UnclearError(f"no header says whether the first, the last or another column holds the labels; {CURE}")


def is_sure(header: Sequence[str]) -> bool:
    """Whether the header settles it, whatever the rows hold."""
    place = named(header)
    return place is not None and _label_word(header[place]) == "label"


def _column(rows: Sequence[Sequence[str]], place: int) -> Column:
    return Column(row[place] for row in rows)


def _check_named(place: int, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if is_sure(header):
        return
    own = _column(rows, place)
    if own.is_discrete and not own.may_be_labels:
        raise UnclearError(f"{header[place]!r} has so many values that it looks like no set of classes; {CURE}")
    last = header[-1]
    is_last_an_input = last[-1:].isdigit() or is_id_heading(last)  # as pixel783 is
    has_rival = place != len(header) - 1 and not is_last_an_input and _column(rows, -1).is_categorical
    if has_rival and _label_word(header[place]) in _UNSURE_HEADINGS:  # as in class,age,rescued
        raise UnclearError(f"each of {_listed([header[place], header[-1]])} may hold the labels; {CURE}")


def _beside_pixels(rows: Sequence[Sequence[str]], start: int) -> int | None:
    if not _are_pixels({cell for row in rows for cell in row[start + 1 : -1]}, len(rows[0]) - start - 1):
        return None
    ends = [place for place in (start, len(rows[0]) - 1) if not _column(rows, place).is_like_a_corner_pixel]
    return ends[0] if len(ends) == 1 and _column(rows, ends[0]).may_be_labels else None


def _are_pixels(cells: Iterable[str], count: int) -> bool:
    """Bytes, or a square of numbers from 0 to 1. Other small numbers may be flags and counts."""
    values = set(map(value_of, cells))
    numbers = [value for value in values if value is not None]
    if count < MIN_PIXELS or None in values or min(numbers) < 0:
        return False
    is_square, are_bytes = math.isqrt(count) ** 2 == count, values <= set(range(256))
    return (is_square and (are_bytes or max(numbers) <= 1)) or (are_bytes and max(numbers) >= _MANY)


def _only_names(rows: Sequence[Sequence[str]], start: int) -> int | None:
    """A column of names before or after measurements. One between them is an input, as in age,sex,bmi."""
    inputs = {place: _column(rows, place) for place in range(start, len(rows[0]))}
    places = [place for place, column in inputs.items() if column.is_categorical]
    if places not in ([start], [len(rows[0]) - 1]):
        return None
    return places[0] if inputs[places[0]].holds_names and inputs[places[0]].may_be_labels else None


def _first_or_last(rows: Sequence[Sequence[str]], start: int) -> int | None:
    """MNIST and SINGA put the label first, and most other tables put it last."""
    first, last = _column(rows, start), _column(rows, -1)
    if first.may_be_labels and not (last.is_categorical if first.is_categorical else last.is_discrete):
        return None if _has_rival(rows, start, first) else start
    is_first_out = not (first.is_categorical if last.holds_names else first.is_discrete)
    if is_first_out and last.is_categorical and last.may_be_labels:
        return None if _has_rival(rows, start, last) else len(rows[0]) - 1
    return None


def _has_rival(rows: Sequence[Sequence[str]], start: int, labels: Column) -> bool:
    """Whether a column between the first and the last may be the labels too. Among very many inputs none is."""
    if labels.holds_names or len(rows[0]) - start > MIN_PIXELS:
        return False
    return any(_column(rows, place).is_like_class_numbers for place in range(start + 1, len(rows[0]) - 1))
