"""Lines and cells of text files, however they were saved."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lionet._host.errors import DataError
from lionet._host.files import file_errors

MAX_LINE_CHARACTERS = 1 << 24
DELIMITERS = "\t;,|"
QUOTES = "\"'\u2018\u2019\u201c\u201d"
SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!)")

_MARKS = {  # UTF-32's begins with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SAMPLE_BYTES = 1 << 16
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")  # marks left by joining files or by pasting, and DOS's end of file
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TO_ASCII = {code + 0xFEE0: chr(code) for code in b"0123456789+-.,"} | {0x2212: "-", 0xA0: " ", 0x202F: " "}
_FLOAT32_LIMIT = 3.4028235677973366e38  # from here on, numbers round to infinity


class Line(NamedTuple):
    number: int  # from 1
    text: str


def line_error(path: Path, line_number: int, cause: str) -> DataError:
    return DataError(f"{path}, line {line_number}: {cause}")


def encoding_of(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        chunk = file.read(_SAMPLE_BYTES)
        for mark, encoding in _MARKS.items():
            if chunk.startswith(mark):
                return encoding
        even, odd = chunk[0::2].count(0), chunk[1::2].count(0)
        if max(even, odd) > len(chunk) // 4 > min(even, odd) * 4:
            return "utf-16-le" if odd > even else "utf-16-be"
        decoder = codecs.getincrementaldecoder("utf-8")()
        try:
            while chunk and b"\0" not in chunk:
                decoder.decode(chunk)
                chunk = file.read(_SAMPLE_BYTES)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"


def read_lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank, without their ends."""
    encoding = encoding_of(path)
    may_have_bad_bytes = encoding != "utf-8"
    with file_errors("read", path), path.open(encoding=encoding, errors="replace") as file:
        for number, text in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if "\0" in text or (may_have_bad_bytes and "\ufffd" in text):
                raise line_error(path, number, "this is not text in UTF-8, UTF-16 or Windows-1252")
            text = text.removesuffix("\n")
            if len(text) > MAX_LINE_CHARACTERS:
                raise line_error(path, number, f"it is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            if text.strip():
                yield Line(number, text)


def read_rows(path: Path) -> Iterator[Line]:
    """The lines that hold more than delimiters, as the empty rows of a spreadsheet do not, and are no pasted fences."""
    for number, text in read_lines(path):
        if not text.isascii() or "\x1a" in text:
            text = _INVISIBLE.sub("", text)
        if text.strip().strip(DELIMITERS + '" \xa0') and not text.startswith("```"):
            yield Line(number, text)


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


def delimiter_of(sample: Sequence[Line]) -> str:
    """That of a table. Commas count only after the others, because they may be decimal marks."""
    texts = [line.text for line in sample if any(map(str.isdigit, line.text))] or [line.text for line in sample]
    for delimiter in "\t;|,":
        if 2 * sum(len(split_cells(text, delimiter)) > 1 for text in texts) > len(texts):
            return delimiter
    return " "


def unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] in QUOTES and cell[-1] in QUOTES else cell


def ascii_digits(cell: str) -> str:
    """With full-width digits, no-break spaces and the minus sign as a keyboard types them."""
    return cell if cell.isascii() else cell.translate(_TO_ASCII)


def as_number(cell: str) -> float | None:
    """None unless it is a number that is finite in float32."""
    if not _NUMBER.fullmatch(cell):
        return None
    return float(cell) if abs(float(cell)) < _FLOAT32_LIMIT else None
