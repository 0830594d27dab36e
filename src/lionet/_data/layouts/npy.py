"""Reading NumPy's `.npy` and `.npz` files. Nothing is unpickled, and a header cannot claim more than its file holds."""

import contextlib
import io
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from lionet._data.datasets import MAX_BYTES
from lionet._engine.core import Array
from lionet._host.errors import DataError, LionetError
from lionet._host.files import file_errors

SUFFIXES = (".npy", ".npz")

_MAX_HEADER_BYTES = 1 << 14  # NumPy refuses one of over 10,000
_BAD_HEADER = (ValueError, TypeError, OverflowError, SyntaxError, TokenError, IndexError)
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)  # the last for encryption and new versions


class StoredArray(NamedTuple):
    path: Path
    member: str | None = None  # of an archive

    @property
    def key(self) -> str:
        return (self.member or "").removesuffix(".npy")

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.key!r} in {self.path}"

    def read(self) -> Array:
        """A `.npy` file is memory-mapped, so it may be larger than the memory."""
        with _errors(self.path):
            if self.member is None:
                with self.path.open("rb") as file:
                    shape, order, dtype = self._header(file, self.path.stat().st_size)
                    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, order))
            with zipfile.ZipFile(self.path) as archive:
                entry = archive.getinfo(self.member)
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("NumPy compresses only by deflate")
                if entry.file_size > MAX_BYTES:
                    raise DataError(f"{self} is over the limit of {MAX_BYTES >> 30} GiB; save it as a .npy file")
                with archive.open(entry) as member:
                    shape, order, dtype = self._header(member, entry.file_size)
                    return np.frombuffer(member.read(), dtype).reshape(shape, order=order)

    def _header(self, file: IO[bytes], size: int) -> tuple[tuple[int, ...], Literal["C", "F"], np.dtype[Any]]:
        npy: Any = np.lib.format
        start = io.BytesIO(file.read(_MAX_HEADER_BYTES))  # a real file would allocate whatever length the header claims
        read = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(start)
        file.seek(start.tell())
        if dtype.hasobject:
            raise DataError(f"{self} holds pickled objects, which can run code; save it as numbers or strings")
        if dtype.kind not in "biufUS" or not dtype.itemsize or not shape or min(shape) < 1:
            raise DataError(f"{self} should hold numbers or strings for each sample; it is {dtype} of shape {shape}")
        if math.prod(shape) * dtype.itemsize != size - file.tell():
            raise DataError(f"{self} is cut short or damaged: its length does not fit {dtype} of shape {shape}")
        return shape, "F" if is_fortran else "C", dtype


def arrays_in(path: Path) -> list[StoredArray]:
    if path.suffix.lower() == ".npy":
        return [StoredArray(path)]
    with _errors(path), zipfile.ZipFile(path) as archive:
        return [StoredArray(path, name) for name in archive.namelist() if name.endswith(".npy")]


@contextlib.contextmanager
def _errors(path: Path) -> Iterator[None]:
    with file_errors("read", path):
        try:
            yield
        except LionetError:
            raise
        except (*_BAD_HEADER, *_BAD_ARCHIVE) as error:
            raise DataError(f"{path} is damaged, or is not NumPy's: {error}") from None
