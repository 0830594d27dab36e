"""PyTorch's tensors as the buffers of a program."""

import math

import numpy as np
import torch

from lionet._engine.devices.planned.memory import MAPPED_FROM, Lease, MemoryPool
from lionet._torch.backend.geometry import Geometry


class _LeasedBytes:
    """As the base of an array, it holds the lease for as long as any tensor uses the memory."""

    def __init__(self, lease: Lease, nbytes: int) -> None:
        self.lease = lease
        self.__array_interface__ = {"shape": (nbytes,), "typestr": "|u1", "data": (lease.address, False), "version": 3}


def new_tensor(geometry: Geometry, pool: MemoryPool, *, any_larger: bool = False) -> torch.Tensor:
    """An uninitialised dense tensor. A large one lies in the pool, since PyTorch would fault in new pages for it."""
    shape, strides, dtype = geometry
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < MAPPED_FROM:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    memory = np.asarray(_LeasedBytes(pool.allocate(nbytes, any_larger=any_larger), nbytes))
    return alias_of(torch.from_numpy(memory), geometry, 0)


def alias_of(base: torch.Tensor, geometry: Geometry, byte_offset: int) -> torch.Tensor:
    """A tensor in the memory of `base` that autograd does not take for a view, so that it may be written to."""
    shape, strides, dtype = geometry
    offset = (base.storage_offset() * base.element_size() + byte_offset) // dtype.itemsize
    return torch.empty(0, dtype=dtype, device="cpu").set_(base.untyped_storage(), offset, shape, strides)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its elements."""
    return not (tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor())


def conformed(tensor: torch.Tensor, geometry: Geometry) -> torch.Tensor:
    """The tensor, or a copy, with exactly this geometry."""
    found = Geometry.of(tensor)
    if is_plain(tensor) and (
        found == geometry or (found[::2], found.own_strides) == (geometry[::2], geometry.own_strides)
    ):
        return tensor
    shape, strides, dtype = geometry
    copy = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    once = tuple(slice(None) if stride else slice(1) for stride in strides)  # a broadcast axis takes one write
    copy[once] = tensor[once]
    return copy
