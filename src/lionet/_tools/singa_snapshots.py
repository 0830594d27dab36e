"""Models and weights as SINGA snapshots, for `lionet convert`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lionet import nn
from lionet._checkpoint.singa import VERSION_KEY, snapshots, tensor_proto
from lionet._engine.core import Array, Tensor, dtypes
from lionet._host.errors import ArgumentError, DTypeError
from lionet._layers.modes import is_batch_norm
from lionet._zoo.classic import AlexNet

VERSIONS = {suffix: version for version, suffix in snapshots.SUFFIXES.items()}

_NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "var"}
_SLASHED_NAMES = tuple(f"/{kind}" for kind in ("weight", "bias", *_NORM_NAMES.values()))
_DEFAULT_BUFFER_MIB = 10  # of SINGA's reader, which aborts on a larger record


def write(target: Path, content: nn.Layer | Mapping[str, Any]) -> None:
    """A network's layers get SINGA's names and layouts. Mere weights keep their own."""
    named = _classic_state(content) if isinstance(content, nn.Layer) else content
    arrays = {name: _storable(name, value) for name, value in named.items()}
    prefix, version = str(target.with_suffix("")), VERSIONS[target.suffix]
    has_slashes = any(name.endswith(_SLASHED_NAMES) for name in arrays)  # which SINGA expects only beside a version
    header = {VERSION_KEY: np.array([snapshots.VERSION_5], np.int32)} if has_slashes else {}
    snapshots.check_target(prefix, version)
    largest = snapshots.write(prefix, header | arrays, version)
    print(f"wrote {target} and {target.stem}.desc, a SINGA snapshot of {len(arrays)} tensors")
    if (mib := math.ceil(largest / 2**20)) > _DEFAULT_BUFFER_MIB:
        print(f"SINGA needs a buffer_size of at least {mib} to read it")


def _classic_state(model: nn.Layer) -> dict[str, Array]:
    """The state as the layers of SINGA's `FeedForwardNet` hold it, named as in its C++ programs: `conv1_weight`."""
    layers, state = model.sublayers(), {}
    for name, value in model.state_dict().items():
        path, _, kind = name.rpartition(".")
        layer, array = layers.get(path), value.numpy()
        if isinstance(model, AlexNet) and name == "conv1.weight":
            array = array[:, ::-1]  # SINGA's trainer decodes images as blue, green, red
        if isinstance(layer, nn.Conv2d):
            name, array = f"{path}_{kind}", array.reshape(len(array), -1) if kind == "weight" else array
        elif isinstance(layer, nn.Linear):
            name, array = f"{path}_{kind}", array.T
        elif is_batch_norm(layer) and kind in _NORM_NAMES:
            name = f"{path}_{_NORM_NAMES[kind]}"
        if name in state:
            raise ArgumentError(f"two tensors would be named {name} in a snapshot; rename one in the model")
        state[name] = np.ascontiguousarray(array)  # SINGA's loader copies memory, whatever the strides say
    return state


def _storable(name: str, value: Tensor | Array) -> Array:
    """The same numbers in one of a snapshot's types, and with at least one axis."""
    array = np.atleast_1d(np.ascontiguousarray(value.numpy()) if isinstance(value, Tensor) else value)
    if array.dtype in tensor_proto.TYPES:
        return array
    stored = array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int32)
    if stored.dtype == np.int32 and not np.array_equal(stored, array):
        raise DTypeError(f"{name} has values beyond int32, which is a snapshot's only integer type")
    return stored
