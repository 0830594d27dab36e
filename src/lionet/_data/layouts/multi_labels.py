"""Lists that give an image several labels: as a 0 or 1 in a column for each class, or together in one cell."""

import ast
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from lionet._data.layouts import columns, disk
from lionet._data.layouts.number_parsing import parse_number

BRACKETS, FLAGS = "[]", "[0, 1]"  # in the place of a separator: a list of labels, and one of a 0 or 1 for each class

_ROBOFLOW = "_classes"
_MIN_FLAG_COLUMNS = 3  # two may as well be an input and the label
_SEPARATORS = "|;, "
_TAG_HEADING = re.compile(r"tags|genres|attributes|attributeids")
_PLURAL_HEADING = re.compile(r".*(labels|classes|categories|targets|findings)")
_LIST = re.compile(r"\[\s*([-\d'\"\[{].*)?\]")  # and not a name such as [unknown]
_NUMBERS = re.compile(r"[0-9]+([|; ]+[0-9]+)*")


def flag_columns(
    path: Path, header: Sequence[str], rows: Sequence[Sequence[str]], name: int, label: columns.LabelColumn
) -> list[int] | None:
    """The columns that have a 0 or 1 for each class, judged by the first `rows`. `name` is that of the images."""
    if label is not None:
        if not isinstance(label, str) or "," not in label or label in header:
            return None
        return [columns.column_from_option(each.strip(), header, len(header)) for each in label.split(",")]
    others = [index for index in range(columns.first_input(header), len(header)) if index != name]
    if len(others) < (2 if path.stem == _ROBOFLOW else _MIN_FLAG_COLUMNS):
        return None
    headings = [header[index] for index in others]
    has_label_column = any(map(columns.is_label_heading, headings))
    if path.stem == _ROBOFLOW and not has_label_column:
        return others
    if path.stem != _ROBOFLOW and (has_label_column or any(map(_marks_split, headings))):
        return None
    marks = {parse_number(row[index]) for row in rows for index in others if index < len(row)}
    return others if marks <= {0, 1} else None


def _marks_split(heading: str) -> bool:
    """As `is_valid` does. A class may be called train."""
    return "fold" in heading.lower() or (heading != "train" and disk.split_of(Path(heading)) is not None)


def flagged(header: Sequence[str], cells: Sequence[str], flags: Sequence[int]) -> list[str]:
    """The headings of the columns that have a 1."""
    if not max(flags) < len(cells) <= len(header):
        raise columns.ColumnError(f"it has {len(cells)} cells, but the header has {len(header)}")
    for index in flags:
        if parse_number(cells[index]) not in (0, 1):
            raise columns.ColumnError(
                f"{header[index]!r} should be 0 or 1, not {cells[index]!r:.40}; or {columns.HINT}"
            )
    return [header[index] for index in flags if parse_number(cells[index])]


def separator_of(heading: str | None, texts: Collection[str], is_chosen: bool) -> str | None:
    """What separates the labels in these cells, or None if each is one label, whose name may have spaces or commas.

    `is_chosen` says that the user named the column. Otherwise its heading must, since boxes are lists too.
    """
    name = columns.normalize_heading(heading or "")
    is_tags, is_plural = _TAG_HEADING.fullmatch(name), _PLURAL_HEADING.fullmatch(name)
    is_labels = is_chosen or is_tags or is_plural or columns.is_label_heading(name)
    cells = {" ".join(text.split()) for text in set(texts)} - {""}
    if any(map(_LIST.fullmatch, cells)):
        if not is_labels:
            raise columns.ColumnError(f"it has lists, under no heading such as 'labels'; {columns.HINT}")
        return FLAGS if _are_flags(cells) else BRACKETS
    separator = next((each for each in _SEPARATORS if any(each in cell for cell in cells)), None)
    if separator is None or not is_labels:
        return None
    if is_tags or all(map(_NUMBERS.fullmatch, cells)) or (is_plural and separator in "|;"):
        return separator
    if separator == " " and not is_plural:  # orange, juice and orange juice
        return None
    joined = [cell for cell in cells if separator in cell]
    combinations = sum(cells.issuperset(split(cell, separator)) for cell in joined)
    if 0 < 2 * combinations <= len(joined):
        raise columns.ColumnError(
            f"{min(joined)!r:.60} may be one label or several. For several, head the column 'tags'; for one, "
            f"take {separator!r} out of the names"
        )
    return separator if combinations else None


def _are_flags(cells: Collection[str]) -> bool:
    try:
        lists = list(map(_parsed_list, cells))
    except columns.ColumnError:  # which is raised again with its line
        return False
    return len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and all(map({"0", "1"}.issuperset, lists))


def split(text: str, separator: str) -> list[str]:
    """The labels in a cell."""
    if separator == FLAGS:
        flags = _parsed_list(text)
        if not {"0", "1"}.issuperset(flags):
            raise columns.ColumnError(f"{text!r:.60} should have a 0 or 1 for each class")
        return [str(number) for number, flag in enumerate(flags) if flag == "1"]
    labels = _parsed_list(text) if separator == BRACKETS else text.split(None if separator == " " else separator)
    labels = list(filter(None, map(str.strip, labels)))
    if len(set(labels)) < len(labels):
        raise columns.ColumnError(f"{text!r:.60} has a label twice")
    return labels


def _parsed_list(text: str) -> list[str]:
    """As JSON or pandas writes it. `literal_eval` runs no code."""
    try:
        items = ast.literal_eval(text) if text else []
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        items = None
    if not isinstance(items, list) or not all(type(item) in (str, int, float) for item in items):
        raise columns.ColumnError(f"{text!r:.60} is not a list of labels, such as ['cat', 'dog'] or [0, 3]")
    return [f"{item:g}" if isinstance(item, float) else str(item) for item in items]
