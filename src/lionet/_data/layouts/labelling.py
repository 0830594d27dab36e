"""Turning the labels that files give, numbers or names, into class numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from lionet._data.datasets import MissingSplitError, numbered_classes
from lionet._data.layouts.number_parsing import parse_label
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.formats import MAX_CLASSES
from lionet._host.text import line_error

SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")

_MARKUP = re.compile(r"\x1b\[[0-9;]*m|</?[a-z]+>|&nbsp;")
_NO_LABEL = {"", "-", "?", "na", "n/a", "nan", "null"}
_MAX_ZEROS = 100  # in a test split that has no other label


def is_missing(text: str) -> bool:
    return text.lower() in _NO_LABEL or SPREADSHEET_ERROR.fullmatch(text) is not None


def unlabelled(path: Path, cause: str) -> MissingSplitError:
    return MissingSplitError(f"{path} {cause}, so it gives no labels")


def check_present(path: Path, labels: Iterable[str]) -> None:
    """The test files of competitions have a column for the labels that is empty, or holds a placeholder."""
    if all(is_missing(text) or text in ("-1", "-1.0") for text in labels):
        raise unlabelled(path, "has a placeholder or nothing where the labels should be")


def normalised(name: str) -> str:
    """macOS stores accents decomposed (NFD), and other systems composed."""
    return unicodedata.normalize("NFC", name)


def sorted_classes(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted as text, or by value if all are numbers."""
    ordered = sorted(set(names))
    return tuple(sorted(ordered, key=Decimal) if all(name.isdecimal() for name in ordered) else ordered)


def check_number(label: int | None, location: str) -> int:
    if label is None:
        raise DataError(f"{location} has no label")
    if not 0 <= label < MAX_CLASSES:
        raise DataError(f"{location} has the label {label}, and labels are from 0 to {MAX_CLASSES - 1:,}")
    return label


@dataclass
class Labels:
    """The labels of one text file."""

    path: Path
    _codes: list[int] = field(default_factory=list)  # for each sample, an index into `distinct`
    _code_of: dict[str, int] = field(default_factory=dict)
    distinct: list[tuple[int | str, int]] = field(default_factory=list)  # each with the first line that has it

    def add(self, text: str, line_number: int) -> None:
        if text not in self._code_of:
            self._code_of[text] = len(self.distinct)
            self.distinct.append((self._parse(text, line_number), line_number))
        self._codes.append(self._code_of[text])

    def _parse(self, text: str, line_number: int) -> int | str:
        if is_missing(text):
            raise line_error(self.path, line_number, f"the label is missing{f' ({text})' if text else ''}")
        number = parse_label(text)
        if number is None:
            return normalised(" ".join(text.split()))
        if not number.is_integer() or not 0 <= number < MAX_CLASSES or re.fullmatch(r"[1-9]\d*[.,]000", text):
            cause = f"the label {text} is not a plain whole number from 0 to {MAX_CLASSES - 1}, nor a name"
            raise line_error(self.path, line_number, cause)
        return int(number)

    def check_not_zeros(self) -> None:
        """Caffe's list of ImageNet's test images, and others like it, give the label 0 to all."""
        if len(self._codes) > _MAX_ZEROS and [value for value, _ in self.distinct] == [0]:
            raise unlabelled(self.path, f"has the placeholder 0 for all its {len(self._codes):,} labels")

    def numbers(self, classes: Sequence[str]) -> Array:
        index_of = {name: number for number, name in enumerate(classes)}
        return np.array([index_of[str(value)] for value, _ in self.distinct], np.int64)[self._codes]


def _canonical(name: str) -> str:
    """Names that differ only in case, width, markup or a final full stop are surely meant as one."""
    return _MARKUP.sub("", unicodedata.normalize("NFKC", name)).casefold().strip(" .*") or name


def classes_of(splits: Sequence[Labels]) -> tuple[str, ...]:
    """The classes of all these splits together, so that each has one number in all of them."""
    numbers: dict[int, str] = {}
    names: dict[str, tuple[str, str]] = {}
    for labels in splits:
        for value, line_number in labels.distinct:
            location = f"{labels.path}, line {line_number}"
            if isinstance(value, int):
                numbers.setdefault(value, location)
                continue
            spelling, first_location = names.setdefault(_canonical(value), (value, location))
            if spelling != value:
                raise DataError(f"{location}: the label {value!r} is spelled {spelling!r} in {first_location}")
    if numbers and names:
        (name, name_location), (number, number_location) = next(iter(names.values())), next(iter(numbers.items()))
        raise DataError(f"{name_location}: the label {name!r} is not a number, as {number} is in {number_location}")
    return numbered_classes(max(numbers) + 1) if numbers else sorted_classes(name for name, _ in names.values())


def check_within(test: Labels, train: Labels) -> None:
    """Refuse a label that training knows nothing of. Numbers stand for themselves, so those in between are known."""
    classes_of([train, test])  # for its errors, which say more
    known = {value for value, _ in train.distinct}
    numbers = sorted(value for value in known if isinstance(value, int))
    for value, line_number in test.distinct:
        if not (numbers[0] <= value <= numbers[-1] if isinstance(value, int) else value in known):
            raise line_error(test.path, line_number, unknown_class_message(str(value), train.path))


def unknown_class_message(name: str, train: Path) -> str:
    return (
        f"{name!r} is not a class of {train}; name the classes alike in all splits, and give each some training samples"
    )
