"""The zips of `Model.save_states`: an .npz of all tensors, and JSON that says which are the model's."""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from lionet._checkpoint import limits
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._host.files import atomic_write, file_errors

MAX_JSON_BYTES = 4 << 20
MAX_TENSORS = 100_000  # more than that much JSON can list

_TENSORS, _ATTRIBUTES = "tensor_dict.npz", "states_attr.json"
_MODEL, _AUXILIARY = 0, 1
_TYPE_CODES = {"float32": 0, "float16": 1, "int32": 2}
_FIRST_MEMBER, _DIRECTORY_ENTRY = b"PK\3\4", b"PK\1\2"  # how those parts of a zip begin
_MAX_NPY_HEADER = 512


def is_archive(path: Path, start: bytes) -> bool:
    """Whether the file that begins with `start` is such a zip, though it may be a damaged one."""
    if not start.startswith(_FIRST_MEMBER):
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
    if len(listing := json.dumps(attributes)) > MAX_JSON_BYTES:
        raise ArgumentError(f"{len(attributes):,} states are more than {MAX_JSON_BYTES:,} bytes of JSON can list")
    with (
        atomic_write(Path(path).expanduser()) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,  # weights hardly shrink
    ):
        archive.writestr(_TENSORS, tensors.getbuffer())
        archive.writestr(_ATTRIBUTES, listing)


def read_states(path: str | os.PathLike[str]) -> tuple[dict[str, Array], dict[str, Array]]:
    """The model's states and the auxiliary ones."""
    source = Path(path).expanduser()
    stored = limits.checked_size(source)
    with file_errors("read", source):
        file = source.open("rb")
    try:
        with file, zipfile.ZipFile(file) as archive:
            if archive.getinfo(_ATTRIBUTES).file_size > MAX_JSON_BYTES:
                raise DataError(f"{source} has an {_ATTRIBUTES} over the limit of {MAX_JSON_BYTES:,} bytes")
            limits.check_contents(source, archive.getinfo(_TENSORS).file_size, stored=stored)
            attributes = json.loads(limits.zip_member(archive, _ATTRIBUTES, stored))
            arrays = _arrays(limits.zip_member(archive, _TENSORS, stored))
        if unmatched := sorted(arrays.keys() ^ attributes.keys()):
            raise ValueError(f"{unmatched[0]!r} is in only one of its two members")
        kinds: dict[int, dict[str, Array]] = {_MODEL: {}, _AUXILIARY: {}}
        for name, array in arrays.items():
            kinds[attributes[name]["state_type"]][name] = array
    except DataError:
        raise
    except Exception as error:  # zipfile, zlib, json and NumPy raise many kinds
        raise DataError(f"{source} is damaged, cut short or not a zip of save_states: {error!s:.200}") from None
    return kinds[_MODEL], kinds[_AUXILIARY]


def _arrays(npz: bytes) -> dict[str, Array]:
    if npz.count(_DIRECTORY_ENTRY) > MAX_TENSORS:  # zipfile would take far more memory for them than they have here
        raise ValueError(f"it has more than {MAX_TENSORS:,} tensors")
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(npz)) as archive:
        entries = archive.infolist()
        is_compressed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
        if is_compressed or sum(entry.compress_size for entry in entries) > len(npz):
            raise ValueError(f"the arrays in {_TENSORS} must lie side by side, uncompressed")
        for entry in entries:
            name = entry.filename.removesuffix(".npy")
            if name in arrays:
                raise ValueError(f"it holds {name!r} twice")
            with archive.open(entry) as member:
                arrays[name] = _array(member, name)
    return arrays


def _array(npy: IO[bytes], name: str) -> Array:
    """`numpy.load` would allocate what the header claims before it reads."""
    header: Any = np.lib.format
    if header.read_magic(npy) != (1, 0):
        raise ValueError(f"{name!r} is not in the first version of NumPy's format")
    shape, is_fortran, dtype = header.read_array_header_1_0(npy, max_header_size=_MAX_NPY_HEADER)
    if dtype.name not in _TYPE_CODES:
        raise ValueError(f"{name!r} is {dtype}, and not float32, float16 or int32")
    values: Array = np.frombuffer(npy.read(), dtype).astype(dtype.newbyteorder("="))
    limits.check_shape(shape, len(values))
    return values.reshape(shape, order="F" if is_fortran else "C")
