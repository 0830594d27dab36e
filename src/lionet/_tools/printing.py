"""Printing names that come from files."""

import re
import sys

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # and the surrogates of a file name that is not Unicode


def printable(text: str) -> str:
    """Escape control characters, and characters that standard output cannot encode."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def one_line(text: str) -> str:
    """Escape only what one line of a UTF-8 file cannot hold."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, length: int = 120) -> str:
    """Without its middle, if it has over `length` characters."""
    kept = (length - len("...")) // 2
    return text if len(text) <= length else f"{text[:kept]}...{text[-kept:]}"
