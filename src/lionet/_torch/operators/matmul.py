"""Matrix products and distances."""

import numpy as np

from lionet._array import linalg
from lionet._array.indexing import take
from lionet._engine.core import Tensor, dtypes
from lionet._torch.operators.operands import scaled
from lionet._torch.operators.registry import converts
from lionet.nn import functional

converts("mm", "bmm", "mv", "dot", "matmul")(linalg.matmul)


@converts("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1]) and dtypes.is_float(weight.dtype):
        return functional.linear(x, weight, bias)
    return x @ weight.T if bias is None else x @ weight.T + bias


@converts("addmm", "baddbmm", "addmv")
def addmm(x: Tensor, a: Tensor, b: Tensor, *, beta: float, alpha: float) -> Tensor:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    if not dtypes.is_float(a.dtype):
        beta, alpha = int(beta), int(alpha)
    product: Tensor = scaled(a @ b, alpha)
    return product + scaled(x, beta) if beta else product


@converts("addbmm")
def addbmm(x: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    return addmm(x, a.swapaxes(0, 1).flatten(1), b.flatten(0, 1), **factors)


@converts("_cdist_forward")
def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    differences = a[..., :, None, :] - b[..., None, :, :]
    return linalg.vector_norm(differences, -1, ord=p) if a.shape[-1] else differences.sum(-1)


@converts("_pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    first, second = (take(x, rows, 0) for rows in np.triu_indices(len(x), 1))
    return linalg.vector_norm(first - second, -1, ord=p) if x.shape[1] else (first - second).sum(-1)
