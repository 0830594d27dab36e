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

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # UTF-16 and UTF-32 by their byte order marks
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SAMPLE_BYTES = 1 << 16
_INSIDE_A_CHARACTER = re.compile(rb"[\x80-\xbf]|.?[\xdc-\xdf]", re.DOTALL)  # of UTF-8 or UTF-16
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
    """The codec to read a file with. If none fits it is Windows-1252, and the reader names the first bad line."""
    from charset_normalizer import from_bytes

    sample = _sample(path)
    if sample.startswith(codecs.BOM_UTF8):  # one damaged byte must not turn all of it into Windows-1252
        return "utf_8_sig"
    is_wide = sample.count(0) > len(sample) // 4
    # Scoring misreads short files (UTF-8's "°C" as "Â°C", "café" as Chinese), so it only decides the byte order.
    # With chunks of no bytes, the first encoding that can decode the sample wins.
    candidates, chunk_size = (_WIDE_ENCODINGS, 512) if is_wide else (_ENCODINGS, 0)
    matches = from_bytes(
        sample, steps=1, chunk_size=chunk_size, threshold=100, cp_isolation=candidates, preemptive_behaviour=False
    )
    return best.encoding.replace("utf_8", "utf_8_sig") if (best := matches.best()) else "cp1252"


def _sample(path: Path) -> bytes:
    """The first block that is not plain ASCII, in whole characters. The file may not fit in memory."""
    with file_errors("read", path), path.open("rb") as file:
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        while len(sample) < 2 * _SAMPLE_BYTES and _INSIDE_A_CHARACTER.match(more := file.read(4)):
            sample += more
    return sample


def read_lines(path: Path) -> Iterator[TextLine]:
    """The lines that are not blank, without their ends."""
    with file_errors("read", path), path.open(encoding=encoding_of(path), errors=_BAD_BYTES_AS_NUL) as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in text:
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
