"""Attention."""

import math

from lionet._array import streams
from lionet._array.elementwise import where
from lionet._array.operands import as_tensor, cast, promoted
from lionet._array.shapes import repeat
from lionet._checks import as_fraction, as_real
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.ops.attention import Attention
from lionet._engine.ops.precision import as_operands, unrounded
from lionet._engine.ops.views import filled
from lionet._host.errors import DTypeError, ShapeError


def scaled_dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    attn_mask: TensorLike | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(scale * query @ key.mT) @ value, on (..., length, depth). The scale is 1 / sqrt(depth) unless given.

    `attn_mask` broadcasts to (..., queries, keys). Floats are added to the scores, and True lets a query see a key.
    With `is_causal`, query i sees no key after i, whatever the mask. A query that sees no key gives zeros.
    With `enable_gqa`, on (..., heads, length, depth), each head of the key and the value serves a run of query heads.
    """
    q, k, v = promoted(query, key, value, floating=True)
    mask = None if attn_mask is None else additive_mask(attn_mask, q, "attn_mask", true_hides=False)
    dropout_p = as_fraction(dropout_p, "dropout_p")
    if not enable_gqa:
        return attend(q, k, v, mask, dropout_p=dropout_p, causal=is_causal, scale=scale)[0]
    y, _ = attend(*_in_groups(q, k, v, mask), dropout_p=dropout_p, causal=is_causal, scale=scale)
    return y.reshape(*y.shape[:-4], q.shape[-3], *y.shape[-2:])


def _in_groups(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The heads as two axes (groups, heads of a group), along the second of which the key and the value broadcast."""
    if min(q.ndim, k.ndim, v.ndim) < 3 or any(not x.shape[-3] or q.shape[-3] % x.shape[-3] for x in (k, v)):
        raise ShapeError(
            "enable_gqa needs (..., heads, length, depth), where the heads of the key and of the value divide those of "
            f"the query, but got shapes {q.shape}, {k.shape} and {v.shape}"
        )
    heads, groups = q.shape[-3], math.lcm(k.shape[-3], v.shape[-3])

    def split(x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-3], groups, heads // groups, *x.shape[-2:])

    def shared(x: Tensor) -> Tensor:
        return (x if x.shape[-3] in (1, groups) else repeat(x, groups // x.shape[-3], -3))[..., None, :, :]

    if mask is not None and mask.ndim >= 3:
        if mask.shape[-3] not in (1, heads):
            raise ShapeError(f"attn_mask must have 1 head or the query's {heads}, not shape {mask.shape}")
        mask = shared(mask) if mask.shape[-3] == 1 else split(mask)
    return split(q), shared(k), shared(v), mask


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
    op = Attention(1 / math.sqrt(depth) if scale is None else as_real(scale, "scale"), bool(causal), dropout_p)
    q, k, v, *masks = as_operands(q, k, v, *([] if mask is None else [mask]))
    key = streams.next_key(q.device) if dropout_p else None
    with unrounded():
        y = op(q, k, v, *masks, *([] if key is None else [key]))
        return y, cast(op.dropped(op.softmax(q, k, *masks)[0], key), q.dtype) if need_weights else None
