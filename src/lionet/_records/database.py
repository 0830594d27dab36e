"""Records in the unnamed database of an LMDB folder."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lionet._host.errors import ArgumentError, DataError
from lionet._host.extras import require
from lionet._records.base import Mode, RecordReader, RecordWriter, key_text

DATA_FILE = "data.mdb"

_FIRST_MAP_BYTES = 16 << 20
_PENDING_BYTES = 64 << 20


def _library() -> Any:
    return require("lmdb", "lmdb", "an LMDB folder")


@contextmanager
def _lmdb_errors(verb: str, path: Path) -> Iterator[None]:
    failure = _library().Error
    try:
        yield
    except failure as error:
        raise DataError(f"cannot {verb} the LMDB {path}: {str(error).removeprefix(f'{path}: ')}") from None


def _check_pages(path: Path, environment: Any) -> None:
    """LMDB trusts its file, so a damaged page would crash the process."""
    last_page, page_bytes = environment.info()["last_pgno"], environment.stat()["psize"]
    if (path / DATA_FILE).stat().st_size < (last_page + 1) * page_bytes:
        raise DataError(f"{path / DATA_FILE} is cut short")
    verifier = require("lmdb.verify", "lmdb", "an LMDB folder")
    try:
        with environment.begin():  # so that no other process reuses the pages meanwhile
            faults = verifier.verify(str(path))
    except verifier.VerifyError as error:
        faults = [str(error)]
    if faults:
        raise DataError(f"{path / DATA_FILE} is damaged: {faults[0]}")


class Database:
    """An LMDB that is open for reading. It closes when nobody holds it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _lmdb_errors("read", path):
            can_lock = os.access(path / "lock.mdb", os.W_OK)
            self._environment = _library().open(str(path), readonly=True, lock=can_lock, readahead=False)
            weakref.finalize(self, self._environment.close)
            _check_pages(path, self._environment)

    def __len__(self) -> int:
        return int(self._environment.stat()["entries"])

    def items(self, value_bytes: int | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Each key in order, with no more than the first `value_bytes` of its value."""
        with _lmdb_errors("read", self.path), self._environment.begin(buffers=True) as transaction:
            for key, value in transaction.cursor():
                yield bytes(key), bytes(value[:value_bytes])

    def value(self, key: bytes) -> bytes:
        with _lmdb_errors("read", self.path), self._environment.begin() as transaction:
            found: bytes = transaction.get(key, b"")
            return found


_shared: weakref.WeakValueDictionary[tuple[int, int], Database] = weakref.WeakValueDictionary()
_shared_lock = threading.Lock()


def open_database(path: Path) -> Database:
    """LMDB forbids opening one folder twice in a process, so readers share it."""
    if not (path / DATA_FILE).is_file():
        raise DataError(f"{path} is not an LMDB: it has no {DATA_FILE}")
    status = (path / DATA_FILE).stat()
    with _shared_lock:
        database = _shared.get((status.st_dev, status.st_ino))
        if database is None:
            database = _shared[status.st_dev, status.st_ino] = Database(path)
        return database


class LMDBReader(RecordReader):
    """The `(key, value)` records of an LMDB folder, in the order of their keys' bytes."""

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        return ((key_text(key), value) for key, value in open_database(self.path).items())

    def __len__(self) -> int:
        return len(open_database(self.path))


class LMDBWriter(RecordWriter):
    """Writes an LMDB folder. A repeated key replaces its record. `mode` is "create", "append" or "overwrite"."""

    def _open(self, mode: Mode) -> None:
        self._pending: list[tuple[bytes, bytes]] = []
        self._pending_bytes = 0
        with _lmdb_errors("write", self.path), ExitStack() as on_failure:
            self._environment = on_failure.enter_context(_library().open(str(self.path), map_size=_FIRST_MAP_BYTES))
            _check_pages(self.path, self._environment)
            on_failure.pop_all()
        self._must_clear = mode == "overwrite"

    def _write(self, key: bytes, value: bytes) -> None:
        longest = self._environment.max_key_size()
        if not 1 <= len(key) <= longest:
            raise ArgumentError(f"an LMDB key has from 1 to {longest} bytes, not {len(key)}")
        self._pending.append((key, value))
        self._pending_bytes += len(key) + len(value)
        if self._pending_bytes >= _PENDING_BYTES:
            self._flush()

    def _flush(self) -> None:
        with _lmdb_errors("write", self.path):
            while not self._commit():
                self._environment.set_mapsize(2 * self._environment.info()["map_size"])
        self._pending, self._pending_bytes, self._must_clear = [], 0, False

    def _commit(self) -> bool:
        """False, with nothing written, if the map is full."""
        try:
            with self._environment.begin(write=True) as transaction:
                if self._must_clear:
                    transaction.drop(self._environment.open_db(txn=transaction), delete=False)
                for key, value in self._pending:
                    transaction.put(key, value)
        except _library().MapFullError:
            return False
        return True

    def _close(self) -> None:
        self._environment.close()
