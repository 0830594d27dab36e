"""File errors that name their file, reading a part of a file, and atomic writes, which readers never see half done."""

import errno
import os
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from lionet._host.errors import DataError

# Windows neither replaces nor removes a file while a program has it open, as viewers and virus scanners do.
_OPEN_FILES_STAY = sys.platform == "win32"
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0, 0.0)  # seconds, after each try


@contextmanager
def file_errors(verb: str, path: object) -> Iterator[None]:
    """Turn an OSError into a DataError such as "cannot read `path`: Permission denied"."""
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot {verb} {path}: {error.strerror or error}") from None


def read_span(path: str, offset: int, size: int) -> bytes:
    """`size` bytes from `offset` on, or fewer where the file ends. Any thread may call it: no descriptor stays open."""
    if not hasattr(os, "pread"):
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(size)
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def rename_over(source: Path, target: Path) -> None:
    """`source.replace(target)`, which waits a little for a program that has either open."""
    for pause in _PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            if not _OPEN_FILES_STAY:
                raise
        time.sleep(pause)
    raise PermissionError(errno.EACCES, f"{target.name} is open in some program, or is read-only", str(target))


def require_closed(path: Path) -> None:
    """Raise the PermissionError that being open would cause, but leave the file as it is."""
    if _OPEN_FILES_STAY:
        rename_over(path, path)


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
