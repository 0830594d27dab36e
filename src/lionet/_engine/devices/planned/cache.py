"""The disk cache. Entries are written atomically and verified when read, so no lock is needed."""

import contextlib
import functools
import hashlib
import importlib.resources
import warnings
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path

from lionet._host.files import atomic_replace

MAX_BYTES = 1 << 30
WRITES_PER_EVICTION = 1024  # on average, counted over all processes
_DIGEST_BYTES = 32


class DiskCache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._has_warned = False

    def read(self, key: str) -> bytes | None:
        """What was written under `key`; None if there is nothing, or if it is damaged."""
        with contextlib.suppress(OSError):
            entry = (self.folder / key).read_bytes()
            digest, contents = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
            if digest == _digest(key, contents):
                return contents
        return None

    def write(self, key: str, contents: bytes) -> None:
        digest = _digest(key, contents)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds machine code
            with atomic_replace(self.folder / key) as temporary:
                temporary.write_bytes(digest + contents)
            if int.from_bytes(digest) % WRITES_PER_EVICTION == 0:
                self._evict()
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"cannot keep compiled kernels in {self.folder} ({error.strerror}), so each run will compile "
                    "them again. Set LIONET_CACHE to a folder that can be written.",
                    RuntimeWarning,
                    stacklevel=1,
                )

    def _evict(self) -> None:
        """Evict the least recently used entries, down to the size limit."""
        entries = []
        for path in self.folder.iterdir():
            with contextlib.suppress(OSError):  # another process may be evicting too
                status = path.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > MAX_BYTES:
                with contextlib.suppress(OSError):
                    path.unlink()


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


@functools.cache
def source_digest() -> str:
    """An entry is valid only for the source code that generated it."""
    digest = hashlib.sha256()
    for file in _files(importlib.resources.files("lionet._engine")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _files(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".pyc")):
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files(entry)
