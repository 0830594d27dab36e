"""The base classes of record readers and writers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self, TypeAlias

from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._host.files import file_errors, flush_to_disk

Mode: TypeAlias = Literal["create", "append", "overwrite"]

_FILE_MODES = {"create": "xb", "append": "ab", "overwrite": "wb"}


def key_text(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")  # so that any bytes can be written back unchanged


def as_bytes(part: object, role: str) -> bytes:
    if isinstance(part, str):
        return part.encode("utf-8", "surrogateescape")
    if isinstance(part, bytes | bytearray | memoryview):
        return bytes(part)
    raise DTypeError(f"a record's {role} is str or bytes, not {type(part).__name__}")


class RecordReader(ABC):
    """Each loop over a reader gives all records from the first, as `(key, value)`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        with file_errors("read", self.path):
            self.path.stat()

    @abstractmethod
    def __iter__(self) -> Iterator[tuple[str, bytes]]: ...

    def __len__(self) -> int:
        return sum(1 for _ in self)


class RecordWriter(ABC):
    """Use a writer in a `with` block, or `close` it."""

    def __init__(self, path: str | os.PathLike[str], mode: Mode = "create") -> None:
        if mode not in _FILE_MODES:
            raise ArgumentError(f"mode is 'create', 'append' or 'overwrite', not {mode!r}")
        self.path = Path(path).expanduser()
        if mode == "create" and os.path.lexists(self.path):
            raise DataError(f"{self.path} exists already; give mode='append' or mode='overwrite'")
        with file_errors("write", self.path):
            self._open(mode)
        self._closed = False

    def write(self, key: str | bytes, value: str | bytes) -> None:
        """Add a record. Text is stored as UTF-8."""
        self._check_open()
        key, value = as_bytes(key, "key"), as_bytes(value, "value")
        if not value:
            raise ArgumentError(f"a record's value cannot be empty, as that of {key_text(key)!r} is")
        with file_errors("write", self.path):
            self._write(key, value)

    def flush(self) -> None:
        """Put all records so far on the disk."""
        self._check_open()
        with file_errors("write", self.path):
            self._flush()

    def close(self) -> None:
        """Flush, and let go of the file."""
        if self._closed:
            return
        self._closed = True
        with file_errors("write", self.path):
            try:
                self._flush()
            finally:
                self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ArgumentError(f"the writer of {self.path} is closed")

    @abstractmethod
    def _open(self, mode: Mode) -> None: ...

    @abstractmethod
    def _write(self, key: bytes, value: bytes) -> None: ...

    @abstractmethod
    def _flush(self) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...


class FileWriter(RecordWriter):
    """A writer whose records follow each other in one file."""

    def _open(self, mode: Mode) -> None:
        if mode == "append" and self.path.exists():
            self._prepare_to_append()
        self._file = self.path.open(_FILE_MODES[mode])

    @abstractmethod
    def _prepare_to_append(self) -> None: ...

    def _flush(self) -> None:
        flush_to_disk(self._file)

    def _close(self) -> None:
        self._file.close()
