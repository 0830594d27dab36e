"""Matrix products and attention."""

from typing import Any

from lionet._array import einsum as summation
from lionet._array.shapes import broadcast_to, repeat
from lionet._engine.core import Tensor, dtypes
from lionet._host.errors import ShapeError
from lionet._onnx.importer.registry import Weight, operator
from lionet.nn import functional


@operator("MatMul")
def matmul(a: Tensor, b: Weight) -> Tensor:
    return a @ b


@operator("Gemm")
def gemm(
    a: Tensor, b: Weight, c: Weight | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    if b.ndim != 2:
        raise ShapeError(f"its second input must be a matrix, but has shape {b.shape}")
    a = a.mT if transA and a.ndim > 1 else a
    weight = b if transB else b.T
    c = None if beta == 0 else c
    if alpha == beta == 1 and dtypes.is_float(a.dtype) and (c is None or c.shape == weight.shape[:1]):
        return functional.linear(a, weight, c)
    y = _scaled(a @ weight.T, alpha)
    return y if c is None else y + broadcast_to(_scaled(c, beta), y.shape)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return (x if dtypes.is_float(x.dtype) else x.astype(dtypes.float64)) * factor


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return summation.einsum(equation, *operands)


@operator("Attention", find_unsupported=lambda attributes: ["a negative softcap"] if attributes["softcap"] < 0 else [])
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *cache: Tensor | None,
    is_causal: int,
    outputs: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    softmax_precision: int | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Any:
    """The common case as one op. ONNX's own definition covers caches, windows and the rest."""
    is_plain = (
        not (cache or softcap or softmax_precision) and outputs == 1 and left_window_size == right_window_size < 0
    )
    fits = mask is None or (mask.shape[-1:] == k.shape[-2:-1] and mask.dtype in (dtypes.bool_, q.dtype))
    if not (is_plain and fits):
        return NotImplemented
    is_joined = q.ndim == 3
    if is_joined:
        q, k, v = _split_heads(q, q_num_heads), _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    if k.shape[1] not in (1, q.shape[1]):
        k, v = (repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    y = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=bool(is_causal), scale=scale)
    return y.swapaxes(1, 2).flatten(2) if is_joined else y


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    if not heads:
        raise ShapeError("inputs with three axes need q_num_heads and kv_num_heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)
