"""Printing CSV in which a spreadsheet finds no formula."""

import csv
import io
import re
import sys
from collections.abc import Iterable

from lionet._tools.printing import one_line

# Where the decimal mark is a comma, a spreadsheet begins a new cell at each semicolon. Some accept full-width signs.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class CsvPrinter:
    """Prints rows to standard output, in UTF-8."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)
        self._writer = csv.writer(sys.stdout, lineterminator="\n")

    def print(self, cells: Iterable[object]) -> None:
        self._writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in cells)


def _as_text(cell: str) -> str:
    return cell if _NUMBER.fullmatch(cell) else _FORMULA_START.sub("'", one_line(cell))
