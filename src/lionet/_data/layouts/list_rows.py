"""Cutting the lines of a list file into cells, and finding its header and its images' names."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lionet._data.layouts import columns, json_lines, labelling
from lionet._data.layouts.image_files import SUFFIX, is_image_name
from lionet._data.layouts.image_lookup import ImageLookup
from lionet._data.layouts.number_parsing import parse_number
from lionet._host.errors import DataError
from lionet._host.text import QUOTES, TextLine, delimiter_of, line_error, read_rows, split_cells, unquoted

SAMPLE_LINES = 50
_MAX_LINE_CHARACTERS = 4096
_MAX_ID_COLUMNS = 16  # a wider table has inputs of its own, even if there is a picture for each row
_SEPARATOR = r"[\s,;|]"
_QUOTE = f"[{QUOTES}]"
_HAS_SUFFIX = re.compile(rf"{SUFFIX}(?!\w)", re.IGNORECASE)
_PATH_THEN_LABEL = re.compile(rf"(.*{SUFFIX}{_QUOTE}?){_SEPARATOR}+(.+)", re.IGNORECASE)  # my cat.jpg tabby cat
_LABEL_THEN_PATH = re.compile(rf"([0-9]+){_SEPARATOR}+(.*{SUFFIX}{_QUOTE}?)", re.IGNORECASE)  # 3 my cat.jpg
_ANY_PATH_THEN_LABEL = re.compile(rf"(.*[^\s,;|]){_SEPARATOR}+([^\s,;|]+)")  # photos/0017 3
_SEVERAL_CELLS = re.compile(r'[0-9]+\s[-\d.\s]+|[^"]*[\t,;|].*')  # 3 0.5 0.2 or cat,indoors, where a label should be
_TRAILING_COMMENT = re.compile(r"\s+#\s.*")
_ANY_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}(?!\w)")


class ListRow(NamedTuple):
    number: int
    cells: list[str]
    header: list[str]


def read(path: Path, folder: Path | None, usual_ids: int | None) -> tuple[Iterator[ListRow], int | None]:
    """The samples' rows, and the column that names images without their suffix, if any.

    That is `usual_ids` where no image is found, as for a test split whose images are absent.
    """
    if path.suffix.lower() == json_lines.SUFFIX:
        return itertools.starmap(ListRow, json_lines.rows(path)), None
    sample, lookup, ids = _sample(path), ImageLookup(path, folder), None
    if not any(_HAS_SUFFIX.search(line.text) for line in sample) and (ids := _id_column(sample, lookup)) is None:
        ids = usual_ids
    return _rows(path, sample, ids, lookup), ids


def lists_images(path: Path) -> bool:
    if path.suffix.lower() == json_lines.SUFFIX:
        return True
    try:
        sample = _sample(path)
    except DataError:  # no text, which whoever reads it will say
        return False
    return any(_HAS_SUFFIX.search(line.text) for line in sample) or _id_column(sample, ImageLookup(path)) is not None


def _sample(path: Path) -> list[TextLine]:
    return list(itertools.islice(read_rows(path), SAMPLE_LINES))


def _id_column(sample: Sequence[TextLine], lookup: ImageLookup) -> int | None:
    """The column that names images without their suffix."""
    delimiter = delimiter_of(sample, _starts_with_one_cell)
    rows = [split_cells(line.text, delimiter) for line in sample]
    width = max(map(len, rows), default=0)
    if not 0 < width <= _MAX_ID_COLUMNS:
        return None
    numbered = [parse_number(cell) is not None for cell in rows[0]]
    for index in range(width):
        cells = [row[index] for row in rows if index < len(row)]
        # Among several columns, ids have a heading, or else come first and are not numbers.
        is_placed = width <= 2 or (bool(cells[0]) and not any(numbered[: 1 if index == 0 else None]))
        is_distinct = len(set(cells)) > 0.8 * len(cells)
        is_found = is_placed and is_distinct and 2 * lookup.count_ids(cells) >= len(cells)
        if is_found and not columns.is_label_heading(cells[0]):
            return index
    return None


def _rows(path: Path, sample: Sequence[TextLine], ids: int | None, lookup: ImageLookup) -> Iterator[ListRow]:
    """The samples, without comments, titles and headers. `ids` is the column of names without a suffix, if any."""
    with_suffix = [line for line in sample if _HAS_SUFFIX.search(line.text)]
    delimiter = (
        delimiter_of(with_suffix, _has_image_cell) if ids is None else delimiter_of(sample, _starts_with_one_cell)
    )
    header: list[str] = []
    in_header = True
    for number, text in read_rows(path):
        if len(text) > _MAX_LINE_CHARACTERS:
            raise line_error(path, number, f"a line of a list has at most {_MAX_LINE_CHARACTERS} characters")
        if error := labelling.SPREADSHEET_ERROR.match(text):
            raise line_error(path, number, f"it starts with a spreadsheet's {error[0]}")
        if _is_comment(text):
            continue
        cells = _cells(text, delimiter) if ids is None else split_cells(text, delimiter)
        if in_header:
            in_header = (
                _is_heading(text, cells, bool(with_suffix)) if ids is None else _is_heading_of_ids(cells, ids, lookup)
            )
        if in_header:
            header = cells
        elif cells != header:
            yield ListRow(number, cells, header)


def _is_heading_of_ids(cells: Sequence[str], ids: int, lookup: ImageLookup) -> bool:
    name = cells[ids] if ids < len(cells) else ""
    is_like_a_sample = any(map(str.isdigit, name)) and not any(map(columns.is_label_heading, cells))
    return not is_like_a_sample and not lookup.count_ids([name])


def _starts_with_one_cell(cells: Sequence[str]) -> bool:
    """In `0017,cat|dog` the bar separates labels, and not cells."""
    return "," not in cells[0]


def _has_image_cell(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _cells(text: str, delimiter: str) -> list[str]:
    """A line that the file's delimiter does not fit, as where two lists were joined, is split without it."""
    if delimiter != " ":
        cells = split_cells(text, delimiter)
        is_header = len(cells) > 1 and not _HAS_SUFFIX.search(text)
        if _has_image_cell(cells) or is_header:
            return cells
    return _split_freeform(_strip_spreadsheet_noise(text))


def _strip_spreadsheet_noise(text: str) -> str:
    """Without what a spreadsheet adds: empty cells, and quotes around a line that it took for one cell."""
    text = text.strip().strip(",;|").strip()
    is_one_cell = text.startswith('"') and text.endswith('"') and text.count('"') == 2
    return text[1:-1] if is_one_cell else text


def _split_freeform(text: str) -> list[str]:
    """Paths and labels may hold blanks, so the image's suffix marks where to split, or else the last separator does."""
    if found := _PATH_THEN_LABEL.fullmatch(text):
        rest = _TRAILING_COMMENT.sub("", found[2])
        cells = re.split(f"{_SEPARATOR}+", rest) if _SEVERAL_CELLS.fullmatch(rest) else [unquoted(rest)]
        return [unquoted(found[1]), *cells]
    found = _LABEL_THEN_PATH.fullmatch(text)
    if found is None and not is_image_name(unquoted(text)):
        found = _ANY_PATH_THEN_LABEL.fullmatch(text)
    return [text] if found is None else [unquoted(found[1]), unquoted(_TRAILING_COMMENT.sub("", found[2]))]


def _is_comment(text: str) -> bool:
    """`#1.jpg 0` is not taken for one, so a line that is commented out without a space is reported as missing."""
    text = text.lstrip()
    return text.startswith("#") and (text[1:2].isspace() or not _HAS_SUFFIX.search(text))


def _is_heading(text: str, cells: Sequence[str], names_have_suffixes: bool) -> bool:
    """Whether a line above the first sample is a title or a header. `0,1` is pandas's for columns without names."""
    names_label = any(map(columns.is_label_heading, cells))
    if not names_have_suffixes:
        return names_label
    if names_label and len(cells) > 2 and not _HAS_SUFFIX.search(text):  # other headings may be like `Roi.X1`
        return True
    looks_like_a_sample = len(cells) == 2 and cells[1].isdecimal() and " " not in cells[0] and cells[0] != "0"
    return not looks_like_a_sample and not _ANY_FILE_NAME.search(text)
