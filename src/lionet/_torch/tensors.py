"""PyTorch's element types and tensors as Lionet's."""

import ctypes
from typing import Any

import numpy as np
import torch

from lionet._array.torch_tensors import torch_array
from lionet._engine.core import Array, Device, DType, Value, dtypes
from lionet._host.errors import UnsupportedError

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
TORCH_DTYPES: dict[DType, torch.dtype] = {ours: theirs for theirs, ours in DTYPES.items()}


def missing_type(tensor: torch.Tensor) -> str | None:
    """What Lionet lacks to hold such a tensor, if anything."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return "sparse or nested tensors"
    return None if tensor.dtype in DTYPES else f"tensors of {tensor.dtype}"


def copied_value(tensor: torch.Tensor, device: Device) -> Value:
    if missing := missing_type(tensor):
        raise UnsupportedError(f"Lionet has no {missing}")
    return device.upload(torch_array(tensor))


def shared_value(tensor: torch.Tensor, device: Device) -> Value:
    """The tensor's elements, copy-on-write where that is possible: whichever side writes first makes its own copy.

    Lionet never overwrites borrowed memory, and PyTorch copies a lazily cloned tensor before it writes to it.
    """
    if missing_type(tensor) or not (tensor.is_cpu and tensor.is_contiguous() and tensor.numel()):
        return copied_value(tensor, device)
    try:
        clone = torch._lazy_clone(tensor.detach())
    except RuntimeError:  # the memory is not PyTorch's own, but a mapped file's or NumPy's
        return copied_value(tensor, device)
    return device.borrow(_read_only_array(clone))


def _read_only_array(tensor: torch.Tensor) -> Array:
    """`Tensor.numpy` would count as a write."""
    memory: Any = (ctypes.c_byte * tensor.nbytes).from_address(tensor.const_data_ptr())
    memory.owner = tensor
    array = np.frombuffer(memory, DTYPES[tensor.dtype]).reshape(tensor.shape)
    array.flags.writeable = False
    return array
