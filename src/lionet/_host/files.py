"""File errors that name their file, and atomic writes: a reader sees the old file or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from lionet._host.errors import DataError
from lionet._host.open_files import rename_over


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    """Turn an OSError into a DataError such as "cannot read `path`: Permission denied"."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot {verb} {path}: {error.strerror or error}") from None


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """Give a temporary path to write, which takes the place of `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.partial")
    try:
        yield temporary
        rename_over(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    with file_errors("write", path), atomic_replace(path.resolve()) as temporary, temporary.open("wb") as file:
        yield file
        flush_to_disk(file)


def flush_to_disk(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())
