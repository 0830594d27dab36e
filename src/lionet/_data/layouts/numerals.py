"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps with marks for thousands."""

import re
from pathlib import Path

from lionet._host.text import as_number, ascii_digits, line_error

_GROUPED = re.compile(  # only where the marks can mean nothing else
    r"[-+]?[1-9]\d{0,2}(?:(,)\d{3}(?:,\d{3})*\.\d+|(\.)\d{3}(?:\.\d{3})*,\d+|( )\d{3}(?: \d{3})*(?:[.,]\d+)?)"
)
_UNCLEAR = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # thousands in English, and a fraction in German


def value_of(cell: str) -> float | None:
    """None if it is no number."""
    return as_number(_ungrouped(cell).replace(",", "."))


def _ungrouped(cell: str) -> str:
    """A number without its marks for thousands."""
    digits = ascii_digits(cell)
    grouped = _GROUPED.fullmatch(digits)
    return digits.replace(grouped[1] or grouped[2] or grouped[3], "") if grouped else digits


class Numerals:
    """Reads the numbers of one file, which must agree on their decimal mark."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._point_line: int | None = None
        self._comma: tuple[int, str] | None = None  # the first line and cell with a decimal comma
        self._unclear_comma: tuple[int, str] | None = None

    def read(self, cell: str, column: int, line_number: int) -> float:
        digits = _ungrouped(cell)
        number = as_number(digits.replace(",", "."))
        if number is None:
            raise line_error(self._path, line_number, f"column {column + 1} holds {cell!r:.40}, not a finite number")
        if "." in digits:
            self.note_point(line_number)
        elif "," in digits and _UNCLEAR.fullmatch(cell):
            self._unclear_comma = self._unclear_comma or (line_number, cell)
        elif "," in digits:
            self._comma = self._comma or (line_number, cell)
        return number

    def note_point(self, line_number: int) -> None:
        self._point_line = self._point_line or line_number

    def check_marks(self) -> None:
        """Once all numbers have been read."""
        comma = self._comma or self._unclear_comma
        if comma is None:
            return
        line_number, cell = comma
        if self._point_line is not None:
            cause = f"{cell} has a comma, but line {self._point_line} has a point; use one decimal mark"
            raise line_error(self._path, line_number, f"{cause}, and none for thousands")
        if self._comma is None:
            cause = f"the comma in {cell} may mark thousands or decimals; use a point for decimals, and no comma"
            raise line_error(self._path, line_number, cause)
