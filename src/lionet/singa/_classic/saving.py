"""A FeedForwardNet's parameters in a snapshot or a pickle."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lionet._checkpoint.singa import VERSION_KEY, pickles, read_magic, snapshots
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet.singa._tensor import Tensor, native

_SUFFIX = ".pickle"


def save(f: str | os.PathLike[str], parameters: Sequence[tuple[str, Tensor]], use_pickle: bool) -> None:
    path, named = os.fspath(Path(f).expanduser()), dict(parameters)
    if len(named) < len(parameters):
        twice = next(name for name, value in parameters if named[name] is not value)
        raise ArgumentError(f"two parameters are named {twice!r}, so a file could hold only one of them")
    arrays = {name: native(value).numpy() for name, value in parameters}
    if use_pickle:
        pickles.write(Path(path.removesuffix(_SUFFIX) + _SUFFIX), {VERSION_KEY: snapshots.VERSION_5, **arrays})
    else:
        arrays = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}
        snapshots.write(path.removesuffix(".bin"), {VERSION_KEY: np.array([snapshots.VERSION_5], np.int32), **arrays})


def load(f: str | os.PathLike[str], parameters: Sequence[tuple[str, Tensor]], use_pickle: bool) -> None:
    """Fill the parameters that the file has, or on an error none."""
    found, matched = _read(os.fspath(Path(f).expanduser()), use_pickle), []
    for name, value in parameters:
        key = name if name in found else "_".join(name.rsplit("/", 1))  # as it was spelt before version 1101
        if key not in found:
            print(f"Param: {name} missing in the checkpoint file")
        elif (array := found[key]) is None or array.size != value.size():
            given = "no array" if array is None else f"shape {array.shape}"
            raise ShapeError(f"{name} has shape {value.shape}, but {f} holds {given} for it")
        else:
            matched.append((value, Tensor(device=value.device, dtype=value.dtype, data=array)))
    with uninterrupted():
        for value, loaded in matched:
            value.copy_data(loaded)


def _read(path: str, use_pickle: bool) -> Mapping[str, Array | None]:
    if use_pickle:
        other = path.removesuffix(_SUFFIX) if path.endswith(_SUFFIX) else path + _SUFFIX
        return pickles.read(Path(other if not Path(path).is_file() and Path(other).is_file() else path))
    prefix = path.removesuffix(".bin")
    found = snapshots.find(prefix)
    if found in (None, Path(path)) and Path(path).is_file() and pickles.START.match(read_magic(Path(path))):
        return pickles.read(Path(path))  # SINGA 1.0 had only pickles, and no use_pickle
    if found is None:
        raise DataError(f"neither {prefix}.bin nor {prefix}.model exists; for a pickle, pass use_pickle=True")
    return snapshots.read(found)
