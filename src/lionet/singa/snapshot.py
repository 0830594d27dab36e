"""Named tensors in `<prefix>.bin`, with a description for people in `<prefix>.desc`."""

import os
import weakref
from pathlib import Path

import numpy as np

from lionet._checkpoint.singa import snapshots, tensor_proto
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet.singa._tensor import Tensor, native
from lionet.singa.tensor import from_numpy

__all__ = ["Snapshot"]

_writers: weakref.WeakSet["Snapshot"] = weakref.WeakSet()


class Snapshot:
    """`f` is the prefix. With `mode` True it is written, and with False read. `buffer_size` limits nothing.

    The files appear, whole, when the writer is closed or destroyed. `version=1000` writes SINGA 1.0's `<prefix>.model`.
    """

    def __init__(
        self, f: str | os.PathLike[str], mode: bool, buffer_size: int = 10, *, version: int = snapshots.VERSION_5
    ) -> None:
        if not isinstance(mode, int | np.bool_) or mode not in (True, False):
            raise ArgumentError(f"the mode is True to write and False to read, not {mode!r}")
        self._prefix, self._is_writer = os.fspath(Path(f).expanduser().absolute()), mode
        self._arrays: dict[str, Array] = {}
        self._version, self._process = version, os.getpid()
        if mode:
            snapshots.check_target(self._prefix, version)  # now, as a destructor's error would only be printed
            self._finalizer = weakref.finalize(self, _flush, self._process, self._prefix, self._arrays, version)
            _writers.add(self)
            return
        for writer in _writers:
            if writer._prefix == self._prefix:  # a script that did not `del` it means what it holds so far
                _flush(writer._process, writer._prefix, writer._arrays, writer._version)
        if (path := snapshots.find(self._prefix)) is None:
            raise DataError(f"there is no snapshot {f}: neither {f}.bin nor {f}.model exists")
        self._arrays = snapshots.read(path)

    def write(self, param_name: str, param_val: Tensor) -> None:
        """Add a tensor as it is now."""
        if self not in _writers:
            raise ArgumentError(f"the snapshot {self._prefix} is closed, or was opened for reading")
        if not isinstance(param_name, str) or not param_name or param_name in self._arrays:
            raise ArgumentError(f"each tensor of a snapshot needs a name of its own, unlike {param_name!r}")
        array = native(param_val).numpy()
        if array.dtype not in tensor_proto.TYPES:
            raise DTypeError(f"a snapshot holds float32 and int32, but {param_name!r} is {array.dtype}; use as_type")
        if axes := param_val.data._axes:  # a transposed tensor is stored in its order in memory
            array = np.ascontiguousarray(array.transpose(np.argsort(axes))).transpose(axes)
        self._arrays[param_name] = array

    def close(self) -> None:
        """Write the files now, so that a failure is raised."""
        if self in _writers:
            snapshots.write(self._prefix, self._arrays, self._version)
            self._finalizer.detach()
            _writers.remove(self)

    def read(self) -> dict[str, Tensor]:
        """The tensors by name, on the host. Doubles become float32."""
        if self._is_writer:
            raise ArgumentError(f"the snapshot {self._prefix} was opened for writing; open it again with mode False")
        return {name: _as_tensor(array) for name, array in self._arrays.items()}


def _flush(process: int, prefix: str, arrays: dict[str, Array], version: int) -> None:
    """For a writer that was not closed. One without tensors was probably meant to read, so it replaces nothing."""
    if arrays and process == os.getpid():  # a forked child leaves this to its parent
        snapshots.write(prefix, arrays, version)


def _as_tensor(array: Array) -> Tensor:
    if array.flags.c_contiguous:
        return from_numpy(array)
    order = tensor_proto.memory_order(array.strides)
    return from_numpy(array.transpose(order)).transpose(np.argsort(order).tolist())
