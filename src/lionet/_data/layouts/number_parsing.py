"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps with marks for thousands."""

import re
from pathlib import Path

from lionet._host.text import line_error

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TO_ASCII = {code + 0xFEE0: chr(code) for code in b"0123456789+-.,"} | {0x2212: "-", 0xA0: " ", 0x202F: " "}
_FLOAT32_LIMIT = 3.4028235677973366e38  # from here on, numbers round to infinity
_GROUPED = re.compile(  # only where the marks can mean nothing else
    r"[-+]?[1-9]\d{0,2}(?:(,)\d{3}(?:,\d{3})*\.\d+|(\.)\d{3}(?:\.\d{3})*,\d+|( )\d{3}(?: \d{3})*(?:[.,]\d+)?)"
)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # thousands in English, and a fraction in German


def parse_float(cell: str) -> float | None:
    """None unless it is a plain number that is finite in float32."""
    if not _NUMBER.fullmatch(cell):
        return None
    return float(cell) if abs(float(cell)) < _FLOAT32_LIMIT else None


def parse_number(cell: str) -> float | None:
    """The number in any spelling that this module reads, or None."""
    return parse_float(_ungrouped(cell).replace(",", "."))


def parse_label(cell: str) -> float | None:
    """As `parse_number`, but a label has no thousands separators."""
    return parse_float(cell.translate(_TO_ASCII).replace(",", "."))


def _ungrouped(cell: str) -> str:
    """The number in ASCII, without thousands separators."""
    digits = cell if cell.isascii() else cell.translate(_TO_ASCII)
    grouped = _GROUPED.fullmatch(digits)
    return digits.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else digits


class NumberParser:
    """Reads the numbers of one file, which must agree on their decimal mark."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point_line: int | None = None
        self._comma: tuple[int, str] | None = None  # the first line and cell with a decimal comma
        self._ambiguous_comma: tuple[int, str] | None = None

    def read(self, cell: str, column: int, line_number: int) -> float:
        digits = _ungrouped(cell)
        number = parse_float(digits.replace(",", "."))
        if number is None:
            raise line_error(self._path, line_number, f"column {column + 1} holds {cell!r:.40}, not a finite number")
        if "." in digits:
            self.note_point(line_number)
        elif "," in digits and _AMBIGUOUS.fullmatch(cell):
            self._ambiguous_comma = self._ambiguous_comma or (line_number, cell)
        elif "," in digits:
            self._comma = self._comma or (line_number, cell)
        return number

    def note_point(self, line_number: int) -> None:
        self._point_line = self._point_line or line_number

    def check_decimal_marks(self) -> None:
        """Once all numbers have been read."""
        comma = self._comma or self._ambiguous_comma
        if comma is None:
            return
        line_number, cell = comma
        if self._point_line is not None:
            cause = f"{cell} has a comma, but line {self._point_line} has a point; use one decimal mark"
            raise line_error(self._path, line_number, f"{cause}, and none for thousands")
        if self._comma is None:
            cause = f"the comma in {cell} may mark thousands or decimals; use a point for decimals, and no comma"
            raise line_error(self._path, line_number, cause)
