"""PyTorch's tensors as NumPy arrays. PyTorch is never imported: whoever has one of its tensors has done that."""

import sys
from typing import Any

import numpy as np

from lionet._engine.core import Array, dtypes
from lionet._host.errors import DTypeError


def torch_tensor_types() -> tuple[type, ...]:
    found = getattr(sys.modules.get("torch"), "Tensor", None)
    return () if found is None else (found,)


def is_torch_tensor(data: object) -> bool:
    return isinstance(data, torch_tensor_types())


def is_torch_module(item: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(item, torch.nn.Module)


def torch_array(tensor: Any, *, may_share: bool = False) -> Array:
    """The elements, from any device and without the history. Sparse and quantised tensors become dense floats.

    They are a copy by default, since `ln.from_torch` cannot tell a NumPy view of a module's weight from a write.
    """
    torch = sys.modules["torch"]
    try:
        plain = tensor.detach()
        plain = (plain.dequantize() if plain.is_quantized else plain.to_dense()).cpu().resolve_neg()
        plain = plain if may_share else plain.clone()
        if plain.dtype == torch.bfloat16:  # which NumPy does not know
            array = plain.view(torch.int16).numpy().view(dtypes.bfloat16)
        else:
            is_float8 = plain.is_floating_point() and plain.element_size() == 1
            array = (plain.float() if is_float8 else plain).numpy(force=True)
    except (RuntimeError, TypeError, ValueError) as error:  # as for one on the meta device, which has no elements
        raise DTypeError(f"cannot read the elements of this PyTorch tensor: {error!s:.200}") from None
    return np.asarray(array)
