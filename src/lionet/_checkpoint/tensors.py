"""`ln.save` and `ln.load`: named tensors in a safetensors file, which holds only data and so cannot run code."""

import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lionet._array.creation import tensor
from lionet._array.operands import host_array
from lionet._engine.core import dtypes
from lionet._engine.core.device import DeviceLike
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ArgumentError, DataError, DTypeError, ShapeError
from lionet._host.files import replacing

FORMAT_VERSION = "1"

_OWN_PREFIX = "lionet."
_VERSION_KEY = "lionet.format"
_CHECKSUM_KEY = "lionet.crc32"
_READABLE_TYPES = {"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"}


def save(path: str | os.PathLike[str], state: Any, metadata: Mapping[str, str] | None = None) -> None:
    """Write `state` to a safetensors file. Until the new file is complete, the old one stays as it is.

    `state` is a dict of tensors, arrays and numbers, or something with a `state_dict()`, such as a layer. These
    may be nested, and their names are then joined with dots.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"save takes the path first and then the state; got {type(path).__name__} as the path")
    target = Path(path).expanduser().resolve()  # so that a link keeps pointing at the file
    notes = _checked_metadata(metadata or {})
    arrays: dict[str, Array] = {}
    for name, array in _named_arrays(state, ""):
        if name in arrays or name == "__metadata__":
            raise ArgumentError(f"cannot save {name!r}: that name is taken")
        arrays[name] = array
    if not arrays:
        raise ArgumentError("there is nothing to save. A layer has no weights until it has been called once.")
    notes |= {_VERSION_KEY: FORMAT_VERSION, _CHECKSUM_KEY: _checksum(arrays, notes)}
    try:
        with replacing(target) as temporary:
            temporary.touch()
            usual_mode = temporary.stat().st_mode  # safetensors would leave the file private
            safetensors.numpy.save_file(arrays, temporary, notes)
            temporary.chmod(usual_mode)
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
    except (OSError, safetensors.SafetensorError) as error:
        raise DataError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from None


def load(path: str | os.PathLike[str], device: DeviceLike = None) -> dict[str, Tensor]:
    """The tensors of a safetensors file by name, each in the type that it was saved in."""
    with _opened(path) as file:
        names, notes = file.keys(), file.metadata() or {}
        for name in names:
            if (kind := file.get_slice(name).get_dtype()) not in _READABLE_TYPES:
                raise DataError(f"{path} holds {name!r} as {kind}, which is not a tensor type")
        arrays = {name: file.get_tensor(name) for name in names}
    if (_VERSION_KEY in notes or _CHECKSUM_KEY in notes) and notes.get(_CHECKSUM_KEY) != _checksum(arrays, notes):
        raise DataError(f"{path} is damaged: its contents do not have the checksum that was saved with them")
    supported = (_supported(arrays.pop(name)) for name in names)  # one at a time, so that memory holds one copy
    return {name: tensor(array, array.dtype, device) for name, array in zip(names, supported, strict=True)}


def load_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """The metadata that was given to `save`, without reading the tensors."""
    with _opened(path) as file:
        return {key: text for key, text in (file.metadata() or {}).items() if not key.startswith(_OWN_PREFIX)}


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    source = Path(path).expanduser()
    try:
        with source.open("rb") as plain:
            start = plain.read(9)
        if start.startswith((b"PK\3\4", b"\x80")) and not start.endswith(b"{"):
            raise DataError(f"{path} is a zip archive or a pickle, as torch.save writes, and not a safetensors file")
        with safetensors.safe_open(source, "numpy") as file:
            version = (file.metadata() or {}).get(_VERSION_KEY, FORMAT_VERSION)
            if version != FORMAT_VERSION:
                raise DataError(f"{path} has format version {version}, and this Lionet reads only {FORMAT_VERSION}")
            yield file
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except safetensors.SafetensorError as error:
        raise DataError(f"{path} is damaged, cut short or not a safetensors file: {error}") from None


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise DTypeError(f"metadata maps strings to strings, not {key!r} to {text!r}")
        if key.startswith(_OWN_PREFIX):
            raise ArgumentError(f"metadata keys that start with {_OWN_PREFIX!r} are reserved: {key!r}")
    return dict(metadata)


def _named_arrays(state: Any, name: str) -> Iterator[tuple[str, Array]]:
    if hasattr(state, "state_dict"):
        state = state.state_dict()
    if isinstance(state, Mapping):
        for key, part in state.items():
            yield from _named_arrays(part, f"{name}.{key}" if name else str(key))
    elif not name:
        raise DTypeError(f"save takes a dict from names to tensors, or a layer; got {type(state).__name__}")
    else:
        try:
            yield name, np.asarray(_supported(state), order="C")
        except (DTypeError, ShapeError) as error:
            raise type(error)(f"cannot save {name!r}: {error.message}") from None


def _supported(data: object) -> Array:
    """`data` in a tensor type. Unlike elsewhere, float64 stays."""
    if isinstance(data, Tensor):
        return data.numpy()
    is_double = isinstance(data, float) or (isinstance(data, np.ndarray) and data.dtype.type is np.float64)
    return host_array(data, dtypes.float64 if is_double else None)


def _checksum(arrays: Mapping[str, Array], notes: Mapping[str, str]) -> str:
    checksum = 0
    for key, text in sorted(notes.items()):
        if not key.startswith(_OWN_PREFIX):
            checksum = zlib.crc32(f"{key}\0{text}\0".encode(errors="replace"), checksum)
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
