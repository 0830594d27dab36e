"""Printing names that come from files."""

import sys


def printable(text: str) -> str:
    """Escape control characters, and characters that standard output cannot encode."""
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)
