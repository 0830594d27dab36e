"""Reading the messages of an ONNX file, and the elements of its tensors. No size is trusted before it is checked."""

import math
import stat
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lionet._engine.core import Array, DType, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._host.errors import DataError, UnsupportedError
from lionet._onnx.importer.values import ELEMENT_TYPES, numpy_type

MAX_FILE_BYTES = 1 << 31  # protobuf's limit; larger models keep their weights as external data


def read_model(path: Path) -> onnx.ModelProto:
    size = _size_of(path)
    if size >= MAX_FILE_BYTES:
        raise DataError(f"it has {size:,} bytes, and an ONNX file holds less than 2 GiB")
    return decode_model(path.read_bytes())


def decode_model(content: bytes) -> onnx.ModelProto:
    if content.startswith(b"version https://git-lfs"):
        raise DataError("it is a Git LFS pointer; fetch the model itself with `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(content)
    except DecodeError:
        raise DataError("it is not an ONNX model, or it is damaged or cut short") from None


def _size_of(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path.name} is not a regular file")
    return status.st_size


def read_tensor(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    """The elements of a TensorProto. Of a type that Lionet lacks, only the type is kept, to be reported."""
    shape, dtype = tuple(tensor.dims), numpy_type(tensor.data_type)
    if dtype not in ELEMENT_TYPES:
        return np.empty(0, dtype)
    if min(shape, default=0) < 0:
        raise DataError(f"the tensor {tensor.name!r} has a negative length in its shape {shape}")
    is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
    array = _read_external(tensor, dtype, model_path).reshape(shape) if is_external else _read_inline(tensor, dtype)
    check_size(f"the tensor {tensor.name!r}", shape, dtype.itemsize)  # an empty one may have absurd lengths too
    return array.view(np.uint8).astype(dtype) if dtype == dtypes.bool_ else array  # any byte but 0 is true


def _read_inline(tensor: onnx.TensorProto, dtype: DType) -> Array:
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor)).view(dtype)
    except ValueError:
        shape = tuple(tensor.dims)
        raise DataError(f"the tensor {tensor.name!r} does not hold the elements of its shape {shape}") from None


def _read_external(tensor: onnx.TensorProto, dtype: DType, model_path: Path | None) -> Array:
    if model_path is None:
        raise UnsupportedError(f"the tensor {tensor.name!r} lies in another file, so load the model by its path")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _confined(entries.get("location", ""), model_path)
    count, offset = math.prod(tensor.dims), int(entries.get("offset", 0))
    needed, size = count * dtype.itemsize, _size_of(path)
    if int(entries.get("length", needed)) != needed:
        raise DataError(f"the tensor {tensor.name!r} needs {needed:,} bytes, but is given {entries['length']}")
    if offset < 0 or offset + needed > size:
        raise DataError(
            f"the tensor {tensor.name!r} needs {needed:,} bytes from offset {offset:,} of {entries['location']}, "
            f"which has {size:,}"
        )
    return np.fromfile(path, dtype, count, offset=offset)


def _confined(location: str, model_path: Path) -> Path:
    """The file that `location` names, which must lie in the model's folder."""
    climbs = any(form.anchor or ".." in form.parts for form in (PurePosixPath(location), PureWindowsPath(location)))
    if not climbs:
        path = (model_path.parent / location).resolve()
        # In a hub's cache both files are links into one other folder.
        if path.is_relative_to(model_path.parent.resolve()) or path.parent == model_path.resolve().parent:
            return path
    raise DataError(f"its external data {location!r} lies outside the model's folder")
