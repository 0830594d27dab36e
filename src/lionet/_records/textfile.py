"""Text files with a record on each line."""

import os
from collections.abc import Iterator

from lionet._host.errors import ArgumentError, DataError
from lionet._host.text import encoding_of, read_lines
from lionet._records.base import FileWriter, RecordReader, as_bytes


class TextReader(RecordReader):
    """The lines of a text file that are not blank, as UTF-8. The key is the line's number, from 0."""

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return ((str(line.number - 1), as_bytes(line.text, "value")) for line in read_lines(self.path))


class TextWriter(FileWriter):
    """Writes each value as a line, and no keys. `mode` is "create", "append" or "overwrite"."""

    def _prepare_to_append(self) -> None:
        encoding = encoding_of(self.path)
        if not encoding.startswith("utf-8"):
            raise DataError(f"cannot append to {self.path}: it is in {encoding}; save it as UTF-8")
        with self.path.open("r+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read() not in (b"", b"\n", b"\r"):
                file.write(b"\n")

    def _write(self, key: bytes, value: bytes) -> None:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = ""
        if not text.strip() or any(character in text for character in "\r\n\0"):
            raise ArgumentError(f"the value {value!r:.40} is not one line of UTF-8 text; a BinFile holds any bytes")
        self._file.write(value + b"\n")
