"""Matrix products and distances."""

import numpy as np

from lionet._array import linalg, statistics
from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.indexing import take
from lionet._array.operands import cast
from lionet._engine.core import DType, Tensor, dtypes
from lionet._host.errors import UnsupportedError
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


@converts("_grouped_mm")
def grouped_mm(x: Tensor, weights: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: DType | None) -> Tensor:
    """As in a mixture of experts: the rows of x (rows, K) up to each end, times that group's weights (groups, K, N).

    Each group is padded to whole blocks of rows, and each block takes a copy of its weights. Twice as many blocks as
    groups are always enough, so no shape depends on the ends.
    """
    if ends is None or bias is not None or (x.ndim, weights.ndim) != (2, 3):
        raise UnsupportedError("a grouped product must be one of a matrix and a stack of matrices, without a bias")
    rows, groups = x.shape[0], weights.shape[0]
    size, ends = (rows + groups - 1) // groups, cast(ends, dtypes.int64)
    starts = functional.pad(ends[:-1], [1, 0])
    block_counts = (ends - starts + size - 1) // size
    first_blocks = statistics.cumsum(block_counts, 0) - block_counts

    blocks = positions((2 * groups, 1), x.device)
    block_groups = (first_blocks <= blocks).sum(1) - 1
    sources = (starts - first_blocks * size)[block_groups, None] + blocks * size + positions((size,), x.device)
    is_row = sources < ends[block_groups, None]
    products = where(is_row[..., None], x[where(is_row, sources, 0)], 0) @ weights[block_groups]

    places = positions((rows,), x.device)
    row_groups = (starts <= places[:, None]).sum(1) - 1
    is_grouped = places < ends[-1]
    targets = where(is_grouped, (first_blocks * size - starts)[row_groups] + places, 0)
    return where(is_grouped[:, None], products.flatten(0, 1)[targets], 0)


@converts("_cdist_forward")
def cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None) -> Tensor:
    differences = a[..., :, None, :] - b[..., None, :, :]
    return linalg.vector_norm(differences, -1, ord=p) if a.shape[-1] else differences.sum(-1)


@converts("_pdist_forward")
def pdist(x: Tensor, p: float) -> Tensor:
    first, second = (take(x, rows, 0) for rows in np.triu_indices(len(x), 1))
    return linalg.vector_norm(first - second, -1, ord=p) if x.shape[1] else (first - second).sum(-1)
