"""Models and weights as SINGA snapshots, for `lionet convert`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lionet import nn
from lionet._checkpoint.singa import snapshots, tensor_proto, version_record
from lionet._engine.core import Array, Tensor, dtypes
from lionet._host.errors import DTypeError
from lionet._zoo import singa_layouts

VERSIONS = {suffix: version for version, suffix in snapshots.SUFFIXES.items()}

_SLASHED_NAMES = tuple(f"/{kind}" for kind in singa_layouts.KINDS)
_DEFAULT_BUFFER_MIB = 10  # of SINGA's reader, which aborts on a larger record


def write(target: Path, content: nn.Layer | Mapping[str, Any]) -> None:
    """A network's layers get SINGA's names and layouts. Mere weights keep their own."""
    named = singa_layouts.to_singa(content) if isinstance(content, nn.Layer) else content
    arrays = {name: _storable(name, value) for name, value in named.items()}
    prefix, version = str(target.with_suffix("")), VERSIONS[target.suffix]
    has_slashes = any(name.endswith(_SLASHED_NAMES) for name in arrays)  # which SINGA expects only beside a version
    header = version_record() if has_slashes else {}
    snapshots.check_target(prefix, version)
    largest = snapshots.write(prefix, header | arrays, version)
    print(f"wrote {target} and {target.stem}.desc, a SINGA snapshot of {len(arrays)} tensors")
    if (mib := math.ceil(largest / 2**20)) > _DEFAULT_BUFFER_MIB:
        print(f"SINGA needs a buffer_size of at least {mib} to read it")


def _storable(name: str, value: Tensor | Array) -> Array:
    """The same numbers in one of a snapshot's types, and with at least one axis."""
    array = np.atleast_1d(np.ascontiguousarray(value.numpy()) if isinstance(value, Tensor) else value)
    if array.dtype in tensor_proto.TYPES:
        return array
    stored = array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int32)
    if stored.dtype == np.int32 and not np.array_equal(stored, array):
        raise DTypeError(f"{name} has values beyond int32, which is a snapshot's only integer type")
    return stored
