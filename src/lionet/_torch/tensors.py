"""PyTorch's element types and tensors as Lionet's."""

import ctypes
from typing import Any

import numpy as np
import torch

from lionet._array.torch_tensors import torch_array
from lionet._engine.core import Array, Device, DType, Tensor, Value, dtypes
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


def as_torch(x: Tensor) -> torch.Tensor:
    """A copy."""
    array = x.numpy()
    return (
        torch.tensor(array.view(np.int16)).view(torch.bfloat16) if x.dtype == dtypes.bfloat16 else torch.tensor(array)
    )


def is_exclusive(tensor: torch.Tensor) -> bool:
    """Whether only PyTorch can write to its memory: that is no mapped file, and NumPy has had no view of it."""
    if missing_type(tensor) or tensor.is_meta:
        return False
    return bool(tensor.untyped_storage().resizable() and not (tensor.is_cpu and tensor.is_shared()))


def has_views(tensor: torch.Tensor) -> bool:
    """Whether another tensor, or an array made from one, lies in its memory. Neighbours in one file do not count."""
    storage = tensor.untyped_storage()
    others = torch._C._storage_Use_Count(storage._cdata) - 2  # than the tensor and `storage` itself
    return bool(others and storage.nbytes() == tensor.nbytes)


def take_own_memory(tensor: torch.Tensor) -> None:
    """Make it exclusive. Otherwise only comparing all its elements could show a write to it."""
    if not is_exclusive(tensor):
        tensor.data = tensor.detach().clone()


def lazy_clone(tensor: torch.Tensor) -> torch.Tensor | None:
    """One that shares the memory until either is written to, if that is possible."""
    try:
        return torch._lazy_clone(tensor.detach()) if is_exclusive(tensor) and tensor.numel() else None
    except RuntimeError:  # the memory is not from PyTorch's own allocator
        return None


def shared_value(tensor: torch.Tensor, device: Device) -> Value:
    """The tensor's elements, copy-on-write where that is possible: whichever side writes first makes its own copy.

    Lionet never overwrites borrowed memory, and PyTorch copies a lazily cloned tensor before it writes to it.
    """
    clone = lazy_clone(tensor)
    if clone is None or not (clone.is_cpu and clone.is_contiguous()):
        return copied_value(tensor, device)
    return device.borrow(_read_only_array(clone))


def _read_only_array(tensor: torch.Tensor) -> Array:
    """`Tensor.numpy` would count as a write."""
    memory: Any = (ctypes.c_byte * tensor.nbytes).from_address(tensor.const_data_ptr())
    memory.owner = tensor
    array = np.frombuffer(memory, DTYPES[tensor.dtype]).reshape(tensor.shape)
    array.flags.writeable = False
    return array
