"""SINGA's BinFile: a bare run of records, each a magic word, an optional key and a value, with 64-bit lengths."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._records.base import FileWriter, RecordReader, key_text

_KEYED, _KEYLESS = b"sg\x01", b"sg\x00"
_START_BYTES = 4  # the last is spare
_LENGTH = struct.Struct("<Q")


class BinRecord(NamedTuple):
    offset: int
    size: int  # of the whole record
    key: bytes
    value: bytes


def frame(key: bytes, value: bytes) -> bytes:
    """A record as it is stored."""
    start = _KEYED + b"\0" + _LENGTH.pack(len(key)) + key if key else _KEYLESS + b"\0"
    return start + _LENGTH.pack(len(value)) + value


def unframe(record: bytes) -> tuple[bytes, bytes]:
    """The key and value of one stored record. ValueError if it is not one."""
    key, offset = b"", _START_BYTES
    if record.startswith(_KEYED):
        key_start = offset + _LENGTH.size
        offset = key_start + int.from_bytes(record[offset:key_start], "little")
        key = record[key_start:offset]
    value = record[offset + _LENGTH.size :]
    length = record[offset : offset + _LENGTH.size]
    if not record.startswith((_KEYED, _KEYLESS)) or length != _LENGTH.pack(len(value)):
        raise ValueError("its lengths do not add up")
    return key, value


def scan(path: Path, value_bytes: int | None = None) -> Iterator[BinRecord]:
    """Each record of a file, with no more than the first `value_bytes` of its value."""
    with file_errors("read", path), path.open("rb") as file:
        end, offset, number = path.stat().st_size, 0, 0
        while offset < end:
            start = file.read(_START_BYTES)
            if not (_KEYED.startswith(start[:3]) or _KEYLESS.startswith(start[:3])):
                cause = f"is damaged: no record starts at byte {offset}" if offset else "is not a BinFile"
                raise DataError(f"{path} {cause}")
            try:
                key = file.read(_read_length(file, end)) if start.startswith(_KEYED) else b""
                length = _read_length(file, end)
            except EOFError:
                raise DataError(f"{path} is cut short or damaged: record {number} runs past its end") from None
            following = file.tell() + length
            value = file.read(length if value_bytes is None else min(length, value_bytes))
            yield BinRecord(offset, following - offset, key, value)
            offset, number = file.seek(following), number + 1


def _read_length(file: BinaryIO, end: int) -> int:
    field = file.read(_LENGTH.size)
    length = int.from_bytes(field, "little")
    if len(field) < _LENGTH.size or length > end - file.tell():
        raise EOFError
    return length


class BinFileReader(RecordReader):
    """The `(key, value)` records of a BinFile. A record without a key has the key ""."""

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return ((key_text(record.key), record.value) for record in scan(self.path))

    def __len__(self) -> int:
        return sum(1 for _ in scan(self.path, value_bytes=0))


class BinFileWriter(FileWriter):
    """Writes a BinFile. `mode` is "create", which refuses a file that exists, "append" or "overwrite"."""

    def _prepare_to_append(self) -> None:
        len(BinFileReader(self.path))  # what follows a damaged record could never be read

    def _write(self, key: bytes, value: bytes) -> None:
        self._file.write(frame(key, value))
