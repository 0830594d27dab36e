"""The files of `torch.save`, in its zip format and its legacy one, read without PyTorch and without running code."""

import io
import mmap
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from lionet._checkpoint import limits
from lionet._checkpoint.pytorch.pickles import (
    MAX_NAME_LENGTH,
    Storage,
    TensorStub,
    TorchUnpickler,
    UnsupportedObject,
    is_count,
)
from lionet._checkpoint.unpickling import MAX_INSTRUCTIONS, ArrayStub, DictStub
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors

MAX_ENTRIES = 100_000

_ZIP_START = b"PK\3\4"
_LEGACY_START = re.compile(rb"\x80[\2-\5](\x95.{8})?\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19", re.DOTALL)


class _Contents(NamedTuple):
    root: object
    read_storage: Callable[[Storage], bytes]
    byte_order: str = "<"


def is_torch_file(path: Path) -> bool:
    """Whether `torch.save` wrote the file, which may be damaged."""
    with file_errors("read", path), path.open("rb") as file:
        start = file.read(512)
    if not start.startswith(_ZIP_START):
        return bool(_LEGACY_START.match(start))
    if b"/data.pkl" in start:  # the first member, unless another program has packed it again
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/data.pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        return False


def read(path: Path, choose: Callable[[list[str]], Iterable[str]] = list) -> Iterator[tuple[str, Array]]:
    """The tensors, arrays and numbers whose dotted names `choose` picks, a storage at a time."""
    stored = limits.checked_size(path)
    with file_errors("read", path):
        file = path.open("rb")
    with file, _parse_errors(path), _opened(file, path, stored) as contents:
        named = _Names(contents.root).found
        if not any(isinstance(item, TensorStub | ArrayStub) for item in named.values()):
            raise DataError(f"{path} holds no tensors")
        chosen = {name: named[name] for name in choose(list(named))}
        by_storage: dict[str, list[tuple[str, TensorStub]]] = defaultdict(list)
        for name, item in chosen.items():
            if isinstance(item, TensorStub):
                by_storage[item.storage.key].append((name, item))
        limits.check_contents(path, sum(tensors[0][1].storage.nbytes for tensors in by_storage.values()), stored=stored)
        limits.check_contents(path, sum(item.nbytes for item in chosen.values()), stored=stored)
        for name, item in chosen.items():
            if not isinstance(item, TensorStub):
                yield name, item.to_array() if isinstance(item, ArrayStub) else item
            elif sharing := by_storage.pop(item.storage.key, None):
                content = contents.read_storage(item.storage)
                if len(content) != item.storage.nbytes:
                    raise ValueError(f"the storage of {name!r} does not have the size that it claims")
                yield from ((each, tensor.to_array(content, contents.byte_order)) for each, tensor in sharing)


@contextmanager
def _parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except UnsupportedObject as error:
        raise DataError(
            f"{path} needs {error.args[0]!a}, and only dense real tensors and plain data are read, since loading never "
            "runs code. If you trust the file, open it with PyTorch and save the model's state_dict() alone."
        ) from None
    except Exception as error:  # a damaged zip or pickle can raise any kind
        cause = f"{error!s:.200}" if type(error) in (ValueError, zipfile.BadZipFile) else type(error).__name__
        raise DataError(f"{path} is damaged, cut short or not a file of PyTorch's weights: {cause}") from None


@contextmanager
def _opened(file: IO[bytes], path: Path, stored: int) -> Iterator[_Contents]:
    if file.read(len(_ZIP_START)) == _ZIP_START:
        with zipfile.ZipFile(file) as archive:
            yield _zip_contents(archive, path, stored)
    else:  # unlike a file, a map allocates no more for a read than it has
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield _legacy_contents(content)


def _zip_contents(archive: zipfile.ZipFile, path: Path, stored: int) -> _Contents:
    names = set(archive.namelist())
    folder = min((name for name in names if name.endswith("/data.pkl")), key=len).removesuffix("data.pkl")
    if f"{folder}constants.pkl" in names:
        raise DataError(f"{path} is a TorchScript program. Open it with PyTorch and save its state_dict().")
    for entry in archive.infolist():
        if entry.CRC == 0:  # PyTorch can be told to write no checksums
            del entry.CRC

    def member(name: str, most: int | None = None) -> bytes:
        size = archive.getinfo(folder + name).file_size
        if most is not None and size > most:
            raise ValueError(f"its member {name!a} is too large")
        limits.check_contents(path, size, stored=stored)
        return limits.zip_member(archive, folder + name, stored)

    is_big_endian = f"{folder}byteorder" in names and member("byteorder", 16) == b"big"
    root = TorchUnpickler(io.BytesIO(member("data.pkl"))).load()
    return _Contents(root, lambda storage: member(f"data/{storage.key}", storage.nbytes), ">" if is_big_endian else "<")


def _legacy_contents(content: mmap.mmap) -> _Contents:
    """Five pickles, and then each storage after its length."""
    _magic, _version, _system = (TorchUnpickler(content).load() for _ in range(3))
    unpickler = TorchUnpickler(content)
    root, starts = unpickler.load(), {}
    for key in TorchUnpickler(content).load():
        if type(key) is not str or key not in unpickler.storages:
            raise ValueError("it lists a storage that no tensor has")
        storage = unpickler.storages[key]
        if int.from_bytes(content.read(8), "little") != storage.count:
            raise ValueError("a storage has two sizes")
        starts[key] = content.tell()
        content.seek(starts[key] + storage.nbytes)
    return _Contents(root, lambda storage: content[starts[storage.key] : starts[storage.key] + storage.nbytes])


class _Names:
    """Flattens nested dicts and lists. They may hold one another any number of times, so the work is counted."""

    def __init__(self, root: object) -> None:
        self.found: dict[str, TensorStub | ArrayStub | Array] = {}
        self._steps = self._names = 0
        if not isinstance(root, DictStub | list | tuple):
            root = DictStub([("tensor", root)])
        self._walk(root, "")

    def _walk(self, container: DictStub | list[Any] | tuple[Any, ...], prefix: str) -> None:
        for key, item in container.pairs if isinstance(container, DictStub) else enumerate(container):
            self._steps += 1
            if self._steps > MAX_INSTRUCTIONS or self._names > MAX_ENTRIES:
                raise ValueError("it has too many entries")
            if isinstance(item, DictStub | list | tuple):
                self._walk(item, f"{self._name(prefix, key)}.")
            elif isinstance(item, TensorStub | ArrayStub):
                self._add(self._name(prefix, key), item)
            elif type(key) is str and (type(item) in (float, bool) or (type(item) is int and abs(item) < 1 << 63)):
                self._add(self._name(prefix, key), np.asarray(item))

    def _name(self, prefix: str, key: object) -> str:
        self._names += 1
        if not (type(key) is str or is_count(key)):
            raise ValueError(f"it has a key of the type {type(key).__name__}")
        if len(prefix) + len(str(key)) > MAX_NAME_LENGTH or not str(key).isprintable():
            raise ValueError("a name is too long or not printable")
        return f"{prefix}{key}"

    def _add(self, name: str, item: TensorStub | ArrayStub | Array) -> None:
        if name in self.found:
            raise ValueError(f"it holds {name!r} twice")
        self.found[name] = item
