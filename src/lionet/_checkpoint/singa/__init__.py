"""SINGA's weight files (snapshots, state zips and pickles), to and from NumPy arrays."""

import os
from pathlib import Path

import numpy as np

from lionet._checkpoint.singa import pickles, snapshots, states
from lionet._checkpoint.singa.states import read_states, write_states
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors

__all__ = [
    "VERSION_KEY", "is_snapshot", "read_magic", "read_states", "read_weights", "version_record", "weights_file",
    "write_states",
]  # fmt: skip

VERSION_KEY = "SINGA_VERSION"  # which FeedForwardNet saves among its parameters


def version_record() -> dict[str, Array]:
    """The first tensor of a snapshot whose names have slashes."""
    return {VERSION_KEY: np.array([snapshots.VERSION_5], np.int32)}


def is_snapshot(path: Path) -> bool:
    """Whether this is a snapshot, its prefix or its `.desc`."""
    source = weights_file(path.expanduser())
    return source.is_file() and snapshots.START.match(read_magic(source)) is not None


def read_weights(path: str | os.PathLike[str]) -> dict[str, Array] | None:
    """The arrays in a snapshot, a `save_states` zip or a pickle, detected by content. None for any other file.

    A snapshot may also be named by its prefix or by its `.desc`. Only its tensors can be transposed views.
    """
    source = weights_file(Path(path).expanduser())
    if not source.is_file():
        return None
    start = read_magic(source)
    if snapshots.START.match(start):
        found = snapshots.read(source)
    elif pickles.START.match(start):
        found = {name: np.asarray(item, order="C") for name, item in pickles.read(source).items() if item is not None}
    elif states.is_archive(source, start):
        model, auxiliary = read_states(source)
        found = {name: np.asarray(item, order="C") for name, item in (model | auxiliary).items()}
    else:
        return None
    found.pop(VERSION_KEY, None)
    if not found:
        raise DataError(f"{source} holds no arrays")
    for name in found:
        if not name or not name.isprintable():
            raise DataError(f"{source} is damaged: an array is named {name!a:.80}")
    return found


def weights_file(path: Path) -> Path:
    """The snapshot whose prefix or `.desc` this is, or else the path itself."""
    is_other_name = path.suffix == ".desc" or not path.is_file()
    return (snapshots.find(str(path).removesuffix(".desc")) if is_other_name else None) or path


def read_magic(path: Path) -> bytes:
    """The first bytes of a file, which identify its format."""
    with file_errors("read", path), path.open("rb") as file:
        return file.read(64)
