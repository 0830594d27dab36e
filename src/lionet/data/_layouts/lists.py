"""List files, with an image's path and its label on each line."""

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lionet._host.errors import DataError
from lionet.data import _text
from lionet.data._layouts import labelling
from lionet.data._layouts.image_files import SUFFIX, ImageFiles, is_image_name

_SAMPLE_LINES = 50
_MAX_LINE_CHARACTERS = 4096
_GAP = r"[\s,;|]"
_QUOTE = f"[{_text.QUOTES}]"
_MENTION = re.compile(rf"{SUFFIX}(?!\w)", re.IGNORECASE)
_PATH_THEN_LABEL = re.compile(rf"(.*{SUFFIX}{_QUOTE}?){_GAP}+(.+)", re.IGNORECASE)  # my cat.jpg tabby cat
_LABEL_THEN_PATH = re.compile(rf"([0-9]+){_GAP}+(.*{SUFFIX}{_QUOTE}?)", re.IGNORECASE)  # 3 my cat.jpg
_ANY_PATH_THEN_LABEL = re.compile(rf"(.*[^\s,;|]){_GAP}+([^\s,;|]+)")  # photos/0017 3
_SEVERAL_CELLS = re.compile(r'[0-9]+\s[-\d.\s]+|[^"]*[\t,;|].*')  # 3 0.5 0.2 or cat,indoors, where a label should be
_REMARK = re.compile(r"\s+#\s.*")
_ANY_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}(?!\w)")


@dataclass
class Listing:
    """What a list file says."""

    path: Path
    names: list[str]
    line_numbers: list[int]
    labels: labelling.Labels


def mentions_images(path: Path) -> bool:
    return any(_MENTION.search(line.text) for line in itertools.islice(_text.rows(path), _SAMPLE_LINES))


def parse(path: Path) -> Listing:
    sample = [line.text for line in itertools.islice(_text.rows(path), _SAMPLE_LINES)]
    delimiter = _delimiter(sample)
    names_have_suffixes = any(map(_MENTION.search, sample))
    listing = Listing(path, [], [], labelling.Labels(path))
    header: list[str] = []
    for number, text in _text.rows(path):
        if len(text) > _MAX_LINE_CHARACTERS:
            raise _text.fault(path, number, f"a line of a list has at most {_MAX_LINE_CHARACTERS} characters")
        if error := _text.SPREADSHEET_ERROR.match(text):
            raise _text.fault(path, number, f"it starts with a spreadsheet's {error[0]}")
        cells = _cells(text, delimiter)
        if cells == header or _is_comment(text):
            continue
        if not listing.names and _is_heading(text, cells, names_have_suffixes):
            header = cells
            continue
        name, label = _name_and_label(cells, header, path, number)
        listing.names.append(name)
        listing.line_numbers.append(number)
        listing.labels.add(label, number)
    if not listing.names:
        raise DataError(f"{path} lists no images; a line is like 'photos/cat.jpg 3'")
    return listing


def _delimiter(sample: Sequence[str]) -> str | None:
    """The one that cuts most lines into a path and more, or None if only blanks are between them."""
    lines = [text for text in sample if _MENTION.search(text)]

    def lines_cut(delimiter: str) -> int:
        return sum(_is_cut(_text.split(text, delimiter)) for text in lines)

    best = max(_text.DELIMITERS, key=lines_cut)
    return best if 2 * lines_cut(best) > len(lines) else None


def _is_cut(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _cells(text: str, delimiter: str | None) -> list[str]:
    """A line that the file's delimiter does not fit, as where two lists were joined, is cut by itself."""
    if delimiter is not None:
        cells = _text.split(text, delimiter)
        is_header = len(cells) > 1 and not _MENTION.search(text)
        if _is_cut(cells) or is_header:
            return cells
    return _cut_at_a_gap(_bare(text))


def _bare(text: str) -> str:
    """Without what a spreadsheet adds: empty cells, and quotes around a line that it took for one cell."""
    text = text.strip().strip(",;|").strip()
    is_one_cell = text.startswith('"') and text.endswith('"') and text.count('"') == 2
    return text[1:-1] if is_one_cell else text


def _cut_at_a_gap(text: str) -> list[str]:
    """Paths and labels may hold blanks, so the image's suffix tells where to cut, and without one the last gap."""
    if found := _PATH_THEN_LABEL.fullmatch(text):
        rest = _REMARK.sub("", found[2])
        cells = re.split(f"{_GAP}+", rest) if _SEVERAL_CELLS.fullmatch(rest) else [_text.unquoted(rest)]
        return [_text.unquoted(found[1]), *cells]
    found = _LABEL_THEN_PATH.fullmatch(text)
    if found is None and not is_image_name(_text.unquoted(text)):
        found = _ANY_PATH_THEN_LABEL.fullmatch(text)
    return [text] if found is None else [_text.unquoted(found[1]), _text.unquoted(_REMARK.sub("", found[2]))]


def _is_comment(text: str) -> bool:
    """`#1.jpg 0` is not taken for one, so a line that is commented out without a space is reported as missing."""
    text = text.lstrip()
    return text.startswith("#") and (text[1:2].isspace() or not _MENTION.search(text))


def _is_heading(text: str, cells: Sequence[str], names_have_suffixes: bool) -> bool:
    """Whether a line above the first sample is a title or a header. `0,1` is pandas's for columns without names."""
    if not names_have_suffixes:
        return labelling.label_column(cells) is not None
    looks_like_a_sample = len(cells) == 2 and cells[1].isdecimal() and " " not in cells[0] and cells[0] != "0"
    return not looks_like_a_sample and not _ANY_FILE_NAME.search(text)


def _name_and_label(cells: Sequence[str], header: Sequence[str], path: Path, number: int) -> tuple[str, str]:
    name_column = next((column for column, cell in enumerate(cells) if is_image_name(cell)), 0)
    label_column = labelling.label_column(header)
    if len(cells) > 2 or len(header) > 2:
        if label_column is not None and label_column != name_column and len(cells) <= len(header):
            return cells[name_column], cells[label_column] if label_column < len(cells) else ""
        if len(cells) > 2:
            cause = f"it has {len(cells)} cells; keep a path and a label, or add a header that names a column 'label'"
            raise _text.fault(path, number, cause)
    if len(cells) < 2:
        raise _text.fault(path, number, f"{cells[0]!r:.80} should be an image's path and then its label")
    return cells[name_column], cells[1 - name_column]


def as_dataset(listing: Listing, classes: Sequence[str], folder: Path | None = None) -> ImageFiles:
    """The listed images, whose paths start from `folder`, or else from beside the list."""
    root = folder or _likely_root(listing)
    found = [_locate(root, name) for name in listing.names]
    missing = found.count(None)
    if missing:
        first = found.index(None)
        more = f" ({missing:,} of the {len(found):,} listed files are missing)" if missing > 1 else ""
        cause = f"there is no file {root / listing.names[first]}{more}"
        raise _text.fault(listing.path, listing.line_numbers[first], cause)
    return ImageFiles(root, list(filter(None, found)), listing.labels.numbers(classes), classes)


def _likely_root(listing: Listing) -> Path:
    home = listing.path.parent
    words = re.split(r"[-_ ]", listing.path.stem)
    roots = [home, *(home / name for name in (listing.path.stem, *words, "images"))]
    return max(roots, key=lambda root: sum(bool(_locate(root, name)) for name in listing.names[:_SAMPLE_LINES]))


def _locate(root: Path, name: str) -> str | None:
    """The name as this system spells it, if there is such a file."""
    forward = name.replace("\\", "/")
    for spelling in (name, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward)):
        on_disk = os.fsdecode(spelling.encode())  # names are UTF-8 even where the locale says otherwise
        if os.path.isfile(os.path.join(root, on_disk)):  # noqa: PTH113, PTH118 - far quicker for a million names
            return on_disk
    return None
