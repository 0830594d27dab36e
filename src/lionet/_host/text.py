"""Lines and cells of text files, however they were saved."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from lionet._host.errors import DataError
from lionet._host.files import file_errors

MAX_LINE_CHARACTERS = 1 << 24
DELIMITERS = "\t;|,"
QUOTES = "\"'\u2018\u2019\u201c\u201d"

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be", "cp1252"]
_SAMPLE_BYTES = 1 << 16
_MISREAD_BOM = codecs.BOM_UTF8.decode("cp1252")  # starts a file that is marked as UTF-8, and is not
_BAD_BYTES_AS_NUL = "lionet.nul"  # an error handler: no text holds NUL, whereas it may hold U+FFFD
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")  # marks left by joining files or by pasting, and DOS's end of file
_NO_ROW = re.compile("```|sep=.?$")

codecs.register_error(_BAD_BYTES_AS_NUL, lambda error: ("\0", cast(UnicodeDecodeError, error).end))


class TextLine(NamedTuple):
    number: int  # from 1
    text: str


def line_error(path: Path, line_number: int, cause: str) -> DataError:
    return DataError(f"{path}, line {line_number}: {cause}")


def encoding_of(path: Path) -> str:
    """The codec to read a file with. For a binary file it is UTF-8, so that the reader can name the first bad line."""
    import chardet

    with file_errors("read", path), path.open("rb") as file:  # it may not fit in memory, and ASCII decides nothing
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"") + file.read(8)
    # Past `max_bytes`, chardet expects the last character to be cut.
    found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES + 4, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def read_lines(path: Path) -> Iterator[TextLine]:
    """The lines that are not blank, without their ends."""
    with file_errors("read", path), path.open(encoding=encoding_of(path), errors=_BAD_BYTES_AS_NUL) as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in text or (number == 1 and text.startswith(_MISREAD_BOM)):
                raise line_error(path, number, "this is not text in the file's encoding: UTF-8, UTF-16 or Windows-1252")
            text = text.removesuffix("\n")
            if len(text) > MAX_LINE_CHARACTERS:
                raise line_error(path, number, f"it is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            if text.strip():
                yield TextLine(number, text)


def read_rows(path: Path) -> Iterator[TextLine]:
    """The lines, without a spreadsheet's empty rows and its `sep=;` line, and without pasted Markdown fences."""
    for number, text in read_lines(path):
        if not text.isascii() or "\x1a" in text:
            text = _INVISIBLE.sub("", text)
        if text.strip().strip(DELIMITERS + '" \xa0') and not _NO_ROW.match(text):
            yield TextLine(number, text)


def split_cells(text: str, delimiter: str) -> list[str]:
    """The cells of a line, without quotes, padding and empty cells at the end. A space stands for any blanks."""
    cells = text.split() if delimiter == " " else text.split(delimiter)
    if '"' in text:
        try:
            cells = next(csv.reader([text.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:  # a huge cell, which the caller refuses with its line
            cells = [text]
    cells = [unquoted(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def delimiter_of(sample: Sequence[TextLine], fits: Callable[[list[str]], bool] = bool) -> str:
    """The first that cuts most lines into several cells that `fits` accepts, or a space if none does.

    Commas count only after the others, because they may be decimal marks.
    """
    texts = [line.text for line in sample if any(map(str.isdigit, line.text))] or [line.text for line in sample]
    for delimiter in DELIMITERS:
        rows = (split_cells(text, delimiter) for text in texts)
        if 2 * sum(len(cells) > 1 and fits(cells) for cells in rows) > len(texts):
            return delimiter
    return " "


def unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] in QUOTES and cell[-1] in QUOTES else cell
