"""What the three formats share: a limit to what is read, and writing all or nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lionet._engine.core import dispatch
from lionet._host.errors import DataError
from lionet._host.files import naming_failures, replacing

MAX_BYTES = dispatch.MAX_BYTES // 2  # a file's contents and the arrays made of them are in memory together


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{path} holds {size:,} bytes, over the limit of {MAX_BYTES:,}: half of this machine's memory")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    with naming_failures("write", path), replacing(path.resolve()) as temporary, temporary.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
