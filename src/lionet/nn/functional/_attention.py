"""Attention."""

import math

from lionet._array.elementwise import where
from lionet._array.operands import as_tensor, cast, promoted
from lionet._checks import as_fraction, as_real
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.core.handles import value_of
from lionet._engine.ops.attention import Attention
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.precision import as_operands, unrounded
from lionet._engine.ops.views import filled
from lionet._host.errors import DTypeError
from lionet.nn.functional._activations import dropout


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale * query @ key.mT) @ value, on (..., length, depth). The scale is 1 / sqrt(depth) unless given.

    `attn_mask` broadcasts to (..., queries, keys). Floats are added to the scores, and True lets a query see a key.
    With `is_causal`, query i sees no key after i, whatever the mask. A query that sees no key gives zeros.
    """
    q, k, v = promoted(query, key, value, floating=True)
    mask = None if attn_mask is None else additive_mask(attn_mask, q, "attn_mask", true_hides=False)
    return attend(q, k, v, mask, dropout_p=as_fraction(dropout_p, "dropout_p"), causal=is_causal, scale=scale)[0]


def additive_mask(mask: TensorLike, like: Tensor, what: str, *, true_hides: bool) -> Tensor:
    """What to add to the scores, in the type of `like`."""
    given = as_tensor(mask, like.device)
    if given.dtype == dtypes.bool_:
        return where(given if true_hides else ~given, -math.inf, filled(0, like, ()))
    if not dtypes.is_float(given.dtype):
        raise DTypeError(
            f"{what} holds floats to add to the scores, or True where a key is {'hidden' if true_hides else 'seen'}; "
            f"{given.dtype} could mean either"
        )
    return cast(as_tensor(mask, like.device, like.dtype), like.dtype)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    *,
    dropout_p: float,
    causal: bool,
    scale: float | None = None,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The result, and if they are needed the weights (..., queries, keys) behind it."""
    depth = max(q.shape[-1], 1) if q.ndim else 1
    op = Attention(1 / math.sqrt(depth) if scale is None else as_real(scale, "scale"), bool(causal))
    q, k, v, *masks = as_operands(q, k, v, *([] if mask is None else [mask]))
    with unrounded():
        if not dropout_p:
            return op(q, k, v, *masks), cast(op.weights(q, k, *masks), q.dtype) if need_weights else None
        op.infer(*(value_of(x) for x in (q, k, v, *masks)))
        weights = dropout(op.weights(q, k, *masks), dropout_p)
        return cast(weights @ widened(v), q.dtype), cast(weights, q.dtype) if need_weights else None
