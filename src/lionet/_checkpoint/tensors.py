"""`ln.save` and `ln.load`: named tensors in a safetensors file, which holds only data and so cannot run code."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from lionet._array.creation import tensor
from lionet._array.operands import host_array
from lionet._array.torch_tensors import is_torch_tensor, torch_array
from lionet._checkpoint import pytorch
from lionet._engine.core import Array, DeviceLike, Tensor, dtypes
from lionet._host import formats
from lionet._host.errors import ArgumentError, DataError, DTypeError, OutOfMemoryError, ShapeError
from lionet._host.files import atomic_replace, file_errors

VERSION = 1
MAX_HEADER_BYTES = 100_000_000  # beyond which safetensors refuses to read

_OWN_PREFIX = "lionet."
_VERSION_KEY = "lionet.format"
_CHECKSUM_KEY = "lionet.crc32"
_READABLE_TYPES = {"BOOL", "U8", "U16", "U32", "U64", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64"}


def save(path: str | os.PathLike[str], state: object, *, metadata: Mapping[str, str] | None = None) -> None:
    """Write `state` to a safetensors file, atomically: an existing file stays until the new one is complete.

    `state` is a dict of tensors, arrays and numbers, or something with a `state_dict()`, such as a layer. These
    may be nested, and their names are then joined with dots. `load_metadata` returns `metadata`.
    """
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"save takes the path first and then the state; got {type(path).__name__} as the path")
    target = Path(path).expanduser().resolve()  # so that a link keeps pointing at the file
    header = _checked_metadata(metadata or {})
    arrays: dict[str, Array] = {}
    for name, array in _named_arrays(state, ""):
        if name in arrays or name == "__metadata__":
            raise ArgumentError(f"cannot save {name!r}: that name is taken")
        arrays[name] = array
    if not arrays:
        raise ArgumentError("there is nothing to save. A layer has no weights until it has been called once.")
    header |= {_VERSION_KEY: str(VERSION), _CHECKSUM_KEY: _checksum(arrays, header)}
    with file_errors("write", path), atomic_replace(target) as temporary:
        _write(temporary, arrays, header)


def _write(path: Path, arrays: dict[str, Array], header: dict[str, str]) -> None:
    """Any failure is an OSError."""
    path.touch()
    default_mode = path.stat().st_mode  # safetensors would leave the file private
    try:
        safetensors.numpy.save_file(arrays, path, header)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(default_mode)
    with path.open("r+b") as file:
        if int.from_bytes(file.read(8), "little") > MAX_HEADER_BYTES:
            raise OSError(f"its names and metadata take over {MAX_HEADER_BYTES:,} bytes, so it could not be read")
        os.fsync(file.fileno())


def load(path: str | os.PathLike[str], device: DeviceLike = None, *, part: str | None = None) -> dict[str, Tensor]:
    """Load a safetensors file, or one of `torch.save`, as a dict of tensors with the dtypes that they were saved in.

    For a file that was saved from `{"net": net, "sgd": sgd}`, `part="net"` returns the state dict of `net`.
    No code in a file is run. A corrupt file raises `DataError`, but where another program wrote no checksum, only
    the structure is checked.
    """
    prefix, chosen = "" if part is None else f"{part}.", list[str]()

    def choose(names: list[str]) -> list[str]:
        chosen.extend(name for name in names if name.startswith(prefix))
        if prefix and not chosen:
            parts = sorted({name.partition(".")[0] for name in names if "." in name})
            raise DataError(f"{path} has no part {part!r}; it has {', '.join(parts) or 'none':.200}")
        return chosen

    source, tensors = Path(path).expanduser(), {}
    for name, found in pytorch.read(source, choose) if pytorch.is_torch_file(source) else _read(path, choose):
        try:
            with formats.parse_errors(path, f"tensor {name!r}"):
                array = _supported(found)
            tensors[name] = tensor(array, array.dtype, device)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(f"cannot load {name!r} from {path}: {error.message}") from None
    return {name.removeprefix(prefix): tensors[name] for name in chosen}


def _read(path: str | os.PathLike[str], choose: Callable[[list[str]], list[str]]) -> Iterator[tuple[str, Array]]:
    with _opened(path) as file:
        names, header = file.keys(), file.metadata() or {}
        arrays = {name: _read_array(file, name, path) for name in names}
    if (_VERSION_KEY in header or _CHECKSUM_KEY in header) and header.get(_CHECKSUM_KEY) != _checksum(arrays, header):
        raise DataError(f"{path} is damaged: its contents do not have the checksum that was saved with them")
    for name in choose(names):
        yield name, arrays.pop(name)  # one at a time, so that memory holds one copy


def _read_array(file: Any, name: str, path: object) -> Array:
    kind = file.get_slice(name).get_dtype()
    if kind not in _READABLE_TYPES:
        raise DataError(f"{path} holds {name!r} as {kind}, which is not a tensor type")
    with formats.parse_errors(path, f"tensor {name!r}"):  # NumPy rejects some shapes of size zero
        array: Array = file.get_tensor(name)
        if kind == "BOOL" and array.view(np.uint8).max(initial=0) > 1:
            raise ValueError("it has booleans that are neither 0 nor 1")
    return array


def load_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """The metadata that was given to `save`, without reading the tensors. PyTorch's files have none."""
    if pytorch.is_torch_file(Path(path).expanduser()):
        return {}
    with _opened(path) as file:
        return {key: text for key, text in (file.metadata() or {}).items() if not key.startswith(_OWN_PREFIX)}


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    source = Path(path).expanduser()
    with file_errors("read", path), source.open("rb") as plain:
        start = plain.read(9)
    if start.startswith((b"PK\3\4", b"\x80", b"sg\1")) and not start.endswith(b"{"):
        raise DataError(
            f"{path} is a snapshot, a zip archive or a pickle, and not a safetensors file or one of torch.save. "
            "If it holds SINGA's weights, `lionet convert` reads it."
        )
    try:
        with file_errors("read", path), safetensors.safe_open(source, "numpy") as file:
            text = (file.metadata() or {}).get(_VERSION_KEY, str(VERSION))
            version = int(text) if text.isdecimal() and len(text) < 10 else text
            formats.check_version(path, "format", version, VERSION)
            yield file
    except safetensors.SafetensorError as error:
        raise DataError(f"{path} is damaged, cut short or not a safetensors file: {error}") from None


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise DTypeError(f"metadata maps strings to strings, not {key!r} to {text!r}")
        if key.startswith(_OWN_PREFIX):
            raise ArgumentError(f"metadata keys that start with {_OWN_PREFIX!r} are reserved: {key!r}")
    return dict(metadata)


def _named_arrays(state: object, name: str) -> Iterator[tuple[str, Array]]:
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
    data = torch_array(data) if is_torch_tensor(data) else data
    is_double = isinstance(data, float) or (isinstance(data, np.ndarray) and data.dtype.type is np.float64)
    return host_array(data, dtypes.float64 if is_double else None)


def _checksum(arrays: Mapping[str, Array], header: Mapping[str, str]) -> str:
    checksum = 0
    for key, text in sorted(header.items()):
        if not key.startswith(_OWN_PREFIX):
            checksum = zlib.crc32(f"{key}\0{text}\0".encode(errors="replace"), checksum)
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
