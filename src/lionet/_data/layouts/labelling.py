"""Turning the labels that files give, numbers or names, into class numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from lionet._data.datasets import MissingSplitError, numbered_classes
from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.formats import MAX_CLASSES
from lionet._host.text import SPREADSHEET_ERROR, as_number, ascii_digits, line_error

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
    """macOS spells accents in another way than other systems do."""
    return unicodedata.normalize("NFC", name)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted as text, or by value if all are numbers."""
    ordered = sorted(set(names))
    return tuple(sorted(ordered, key=Decimal) if all(name.isdecimal() for name in ordered) else ordered)


def check_number(label: int | None, place: str) -> int:
    if label is None:
        raise DataError(f"{place} has no label")
    if not 0 <= label < MAX_CLASSES:
        raise DataError(f"{place} has the label {label}, and labels are from 0 to {MAX_CLASSES - 1:,}")
    return label


@dataclass
class Labels:
    """The labels of one text file."""

    path: Path
    _codes: list[int] = field(default_factory=list)  # for each sample, a place in `meanings`
    _code_of: dict[str, int] = field(default_factory=dict)
    meanings: list[tuple[int | str, int]] = field(default_factory=list)  # each with the first line that has it

    def add(self, text: str, line_number: int) -> None:
        if text not in self._code_of:
            self._code_of[text] = len(self.meanings)
            self.meanings.append((self._meaning(text, line_number), line_number))
        self._codes.append(self._code_of[text])

    def _meaning(self, text: str, line_number: int) -> int | str:
        if is_missing(text):
            raise line_error(self.path, line_number, f"the label is missing{f' ({text})' if text else ''}")
        number = as_number(ascii_digits(text).replace(",", "."))
        if number is None:
            return normalised(" ".join(text.split()))
        if not number.is_integer() or not 0 <= number < MAX_CLASSES or re.fullmatch(r"[1-9]\d*[.,]000", text):
            cause = f"the label {text} is not a plain whole number from 0 to {MAX_CLASSES - 1}, nor a name"
            raise line_error(self.path, line_number, cause)
        return int(number)

    def check_not_zeros(self) -> None:
        """Caffe's list of ImageNet's test images, and others like it, give the label 0 to all."""
        if len(self._codes) > _MAX_ZEROS and [meaning for meaning, _ in self.meanings] == [0]:
            raise unlabelled(self.path, f"has the placeholder 0 for all its {len(self._codes):,} labels")

    def numbers(self, classes: Sequence[str]) -> Array:
        place = {name: number for number, name in enumerate(classes)}
        return np.array([place[str(meaning)] for meaning, _ in self.meanings], np.int64)[self._codes]


def _gist(name: str) -> str:
    """Names that differ only in case, width, markup or a final stop are surely meant as one."""
    return _MARKUP.sub("", unicodedata.normalize("NFKC", name)).casefold().strip(" .*") or name


def classes_of(splits: Sequence[Labels]) -> tuple[str, ...]:
    """The classes of all these splits together, so that each has one number in all of them."""
    numbers: dict[int, str] = {}
    names: dict[str, tuple[str, str]] = {}
    for labels in splits:
        for meaning, line_number in labels.meanings:
            place = f"{labels.path}, line {line_number}"
            if isinstance(meaning, int):
                numbers.setdefault(meaning, place)
                continue
            spelling, first_place = names.setdefault(_gist(meaning), (meaning, place))
            if spelling != meaning:
                raise DataError(f"{place}: the label {meaning!r} is spelled {spelling!r} in {first_place}")
    if numbers and names:
        (name, name_place), (number, number_place) = next(iter(names.values())), next(iter(numbers.items()))
        raise DataError(f"{name_place}: the label {name!r} is not a number, as {number} is in {number_place}")
    return numbered_classes(max(numbers) + 1) if numbers else in_order(name for name, _ in names.values())


def check_within(test: Labels, train: Labels) -> None:
    """Refuse a label that training knows nothing of. Numbers stand for themselves, so those in between are known."""
    classes_of([train, test])  # for its errors, which say more
    known = {meaning for meaning, _ in train.meanings}
    numbers = sorted(meaning for meaning in known if isinstance(meaning, int))
    for meaning, line_number in test.meanings:
        if not (numbers[0] <= meaning <= numbers[-1] if isinstance(meaning, int) else meaning in known):
            raise line_error(test.path, line_number, stranger(str(meaning), train.path))


def stranger(name: str, train: Path) -> str:
    return f"{name!r} is no class of {train}; name the classes alike in all splits, and give each some training samples"
