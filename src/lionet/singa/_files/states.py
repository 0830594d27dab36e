"""The zips of `Model.save_states`: an .npz of all tensors, and JSON that says which are the model's."""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._host.files import naming_failures
from lionet.singa._files import whole

MAX_JSON_BYTES = 1 << 26

_TENSORS, _ATTRIBUTES = "tensor_dict.npz", "states_attr.json"
_MODEL, _AUXILIARY = 0, 1
_TYPE_CODES = {"float32": 0, "float16": 1, "int32": 2}


def is_archive(path: Path, start: bytes) -> bool:
    """Whether the file that begins with `start` is such a zip, though it may be a damaged one."""
    if not start.startswith(b"PK\3\4"):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return _TENSORS in archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        return _TENSORS.encode() in start or _ATTRIBUTES.encode() in start


def write_states(path: str | os.PathLike[str], states: Mapping[str, Array], aux: Mapping[str, Array]) -> None:
    if shared := sorted(states.keys() & aux.keys()):
        raise ArgumentError(f"the auxiliary state {shared[0]!r} has the name of one of the model's; rename it")
    attributes, tensors = {}, io.BytesIO()
    with zipfile.ZipFile(tensors, "w") as npz:  # not numpy.savez, whose own arguments are names that states may have
        for name, array in {**states, **aux}.items():
            if not isinstance(name, str) or array.dtype.name not in _TYPE_CODES:
                raise DTypeError(f"a state has a name and is float32, float16 or int32, unlike {name!r}: {array.dtype}")
            kind = _AUXILIARY if name in aux else _MODEL
            attributes[name] = {"state_type": kind, "shape": list(array.shape), "dtype": _TYPE_CODES[array.dtype.name]}
            with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    with (
        whole.writing(Path(path).expanduser()) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,  # weights hardly shrink
    ):
        archive.writestr(_TENSORS, tensors.getbuffer())
        archive.writestr(_ATTRIBUTES, json.dumps(attributes))


def read_states(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The model's states and the auxiliary ones."""
    source = Path(path).expanduser()
    with naming_failures("read", source):
        file = source.open("rb")
    try:
        with file, zipfile.ZipFile(file) as archive:
            if archive.getinfo(_ATTRIBUTES).file_size > MAX_JSON_BYTES:
                raise DataError(f"{source} has an {_ATTRIBUTES} over the limit of {MAX_JSON_BYTES:,} bytes")
            attributes = json.loads(_member(archive, _ATTRIBUTES, source))
            arrays = _arrays(_member(archive, _TENSORS, source), source)
        kinds: dict[int, dict[str, Array]] = {_MODEL: {}, _AUXILIARY: {}}
        if unmatched := sorted(arrays.keys() ^ attributes.keys()):
            raise ValueError(f"{unmatched[0]!r} is in only one of its two members")
        for name, array in arrays.items():
            kinds[attributes[name]["state_type"]][name] = array
    except DataError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy raise many kinds
        raise DataError(f"{source} is damaged, cut short or not a zip of save_states: {error}") from None
    return kinds[_MODEL], kinds[_AUXILIARY]


def _member(archive: zipfile.ZipFile, name: str, source: Path) -> bytes:
    size = archive.getinfo(name).file_size
    whole.check_size(source, size)
    with archive.open(name) as member:
        return member.read(size)


def _arrays(npz: bytes, source: Path) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(npz)) as archive:
        whole.check_size(source, sum(entry.file_size for entry in archive.infolist()))
        for entry in archive.infolist():
            with archive.open(entry) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)  # type: ignore[no-untyped-call]
                if array.dtype.kind not in "fiu" or member.read(1):
                    raise ValueError(f"{entry.filename} is not an array of numbers")
            arrays[entry.filename.removesuffix(".npy")] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return arrays
