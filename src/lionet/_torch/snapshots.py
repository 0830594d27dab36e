"""Noticing that one of PyTorch's tensors has been written to. Its version counter misses `.data` and NumPy's views."""

from typing import Any

import torch

from lionet._torch.tensors import lazy_clone, missing_type


class Snapshot:
    """The elements that a tensor had. If they are a copy-on-write clone, it takes neither memory nor time to check."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self._take()

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.tensor,)

    def _take(self) -> None:
        x, self.version = self.tensor, version_of(self.tensor)
        clone = lazy_clone(x)
        self.elements = x.detach().clone() if clone is None else clone
        self._place = None if clone is None else _place_of(x)

    @property
    def sees_every_write(self) -> bool:
        return self._place is not None

    def may_be_rewritten(self) -> bool:
        """Whether PyTorch has given out a pointer to write through: to `.data`, but also to NumPy or `torch.save`."""
        return self._place is not None and self._place != _place_of(self.tensor)

    def holds(self) -> bool:
        x = self.tensor
        if version_of(x) != self.version:
            return False
        if self._place and self._place == _place_of(x):
            return True
        if not have_same_bits(x, self.elements):
            return False
        if self._place:  # it was only read through a pointer, which makes PyTorch copy it too
            self._take()
        return True


def version_of(x: torch.Tensor) -> int | None:
    return None if x.is_inference() else x._version


def _place_of(x: torch.Tensor) -> tuple[object, ...]:
    return x.const_data_ptr(), x.shape, x.stride(), x.dtype


def have_same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    """True for a pair whose elements no graph can have used."""
    if (a.shape, a.dtype, a.is_meta) != (b.shape, b.dtype, b.is_meta):
        return False
    return bool(a.is_meta or missing_type(a) or torch.equal(_bytes_of(a), _bytes_of(b)))


def _bytes_of(x: torch.Tensor) -> torch.Tensor:
    return x.detach().cpu().flatten().contiguous().view(torch.uint8)
