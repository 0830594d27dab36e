"""Snapshots: a BinFile with a record for each tensor, and a `.desc` beside it for people to read."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from lionet._checkpoint import limits
from lionet._checkpoint.singa import tensor_proto
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError
from lionet._host.files import atomic_write
from lionet._records import binfile
from lionet._records.base import as_bytes, key_text

START = re.compile(rb"sg\x01(?!\0{5}\{)")  # but not a safetensors file whose header has that length
VERSION_1, VERSION_5 = 1000, 5100  # SINGA 1.0 and 5.1, whose encodings can be written
SUFFIXES = {VERSION_5: ".bin", VERSION_1: ".model"}  # in the order that readers try them


def find(prefix: str) -> Path | None:
    return next((path for suffix in SUFFIXES.values() if (path := Path(prefix + suffix)).is_file()), None)


def read(path: Path) -> dict[str, Array]:
    """The tensors in their order. A transposed one is a view of its values as they are stored."""
    limits.checked_size(path)
    arrays: dict[str, Array] = {}
    for record in binfile.scan(path):
        name = key_text(record.key)
        if not name or name in arrays:
            cause = f"it holds {name!r:.80} twice" if name else "a name is missing"
            raise DataError(f"{path} is not a snapshot: {cause}")
        try:
            arrays[name] = tensor_proto.parse(record.value)
        except ValueError as error:
            raise DataError(f"{path} is damaged or not a snapshot; in its record {name!r:.80}, {error}") from None
    return arrays


def check_target(prefix: str, version: int) -> None:
    """Raise unless a snapshot can be written there, and readers would then find it."""
    if version not in SUFFIXES:
        raise ArgumentError(f"the version is {VERSION_5} or {VERSION_1}, not {version!r}")
    target = Path(prefix + SUFFIXES[version])
    if target.is_dir() or not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise DataError(f"cannot write {target}: it is a folder, or its own folder is missing or read-only")
    if version == VERSION_1 and (shadowing := target.with_suffix(".bin")).is_file():
        raise DataError(f"{shadowing} exists, and readers would take it for {target.name}; choose another prefix")


def write(prefix: str, arrays: Mapping[str, Array], version: int = VERSION_5) -> int:
    """Gives the bytes of the largest record, which must fit the buffer of SINGA's reader."""
    lines, largest = [] if version == VERSION_1 else [f"SINGA VERSION: {version}\n"], 0
    with atomic_write(Path(prefix + SUFFIXES[version])) as file:
        for name, array in arrays.items():
            message = tensor_proto.serialize(array, packed=version != VERSION_1)
            largest = max(largest, file.write(binfile.frame(as_bytes(name, "key"), message)))
            code, lengths = tensor_proto.TYPES[array.dtype][0], " ".join(map(str, array.shape))
            lines.append(f"parameter name: {name}\tdata type: {code}\tdim: {array.ndim}\tshape: {lengths}\n")
    with atomic_write(Path(prefix + ".desc")) as file:
        file.write(as_bytes("".join(lines), "key"))
    return largest
