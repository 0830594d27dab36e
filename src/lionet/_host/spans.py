"""Reading a part of a file, from any thread and with no descriptor kept open."""

import os
from pathlib import Path


def read_span(path: str, offset: int, size: int) -> bytes:
    """`size` bytes from `offset` on, or fewer where the file ends."""
    if not hasattr(os, "pread"):
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(size)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)
