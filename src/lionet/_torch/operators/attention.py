"""Scaled dot-product attention."""

import math

from lionet._array.creation import positions
from lionet._array.elementwise import where
from lionet._array.statistics import logsumexp
from lionet._engine.core import Tensor
from lionet._engine.ops.elementwise import widened
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional


@converts("scaled_dot_product_attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    # Flash attention's gradient uses the rounded result. PyTorch has no such kernel for these cases, and widens them.
    if q.ndim != 4 or q.shape[-1] != v.shape[-1] or (attn_mask is not None and attn_mask.requires_grad):
        q, k, v, attn_mask = widened(q), widened(k), widened(v), attn_mask if attn_mask is None else widened(attn_mask)
    return functional.scaled_dot_product_attention(
        q, k, v, attn_mask, dropout_p=dropout_p, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
    )


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, is_causal: bool, *, attn_mask: Tensor | None, scale: float | None
) -> Results:
    """On (batch, heads, length, depth). Also gives each query's log-sum-exp, which the backward operator ignores."""

    def log_sum_exp() -> Tensor:
        keys = widened(k).repeat(q.shape[1] // k.shape[1], 1)
        scores = widened(q) @ keys.mT * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
        scores = scores if attn_mask is None else scores + attn_mask
        if is_causal:
            is_later = positions(k.shape[2:3], q.device) > positions((q.shape[2], 1), q.device)
            scores = where(is_later, -math.inf, scores)
        total = logsumexp(scores.detach(), -1)
        return where(total == -math.inf, 0, total)

    return _flash(q, k, v, dropout_p, is_causal, attn_mask, scale), log_sum_exp


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    dy: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    y: Tensor,
    log_sum_exp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: float | None,
) -> Results:
    return tuple(pullback(lambda q, k, v: _flash(q, k, v, dropout_p, is_causal, attn_mask, scale), dy, q, k, v))


def _flash(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, is_causal: bool, mask: Tensor | None, scale: float | None
) -> Tensor:
    if dropout_p:
        raise UnsupportedError("PyTorch's flash attention for the CPU has no dropout")
    return attention(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1])
