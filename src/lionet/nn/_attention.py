"""Multi-head attention, and rotary position embeddings for it."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from lionet import init
from lionet._array.creation import zeros
from lionet._array.operands import cast, promoted
from lionet._array.shapes import split
from lionet._checks import as_count, as_fraction, as_positive
from lionet._engine.core import Tensor, TensorLike, apply
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.views import broadcasts_to
from lionet._host.errors import DTypeError, ShapeError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._kv_cache import KVCache, claim
from lionet.nn._layer import Layer
from lionet.nn._lazy import set_missing, weight_dtype
from lionet.nn._state import Parameter
from lionet.nn._weighted import Linear
from lionet.nn.functional._attention import additive_mask, attend

Rotary: TypeAlias = Callable[[Tensor, Tensor | None], Tensor]

_SEPARATE_WEIGHTS = ("q_proj_weight", "k_proj_weight", "v_proj_weight")


def missing_names(layer: Layer, names: list[str], *, bias: bool) -> list[str]:
    return [name for name in names if name.partition(".")[0] not in vars(layer) and (bias or not name.endswith("bias"))]


class MultiheadAttention(Layer):
    """Attention in `heads` parts, between projections of a query, a key and a value, with `out_proj` after it.

    Inputs are (length, batch, width), or (batch, length, width) with `batch_first`, or (length, width). The three
    projections are `in_proj_weight`, or if the widths differ `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.
    `rotary`, such as a `RotaryEmbedding`, gets the heads of the projected query and key, and their positions or None.
    """

    in_proj_weight: Parameter
    in_proj_bias: Parameter | None
    out_proj: Linear

    @without_input_size("heads")
    def __init__(
        self,
        heads: int,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        batch_first: bool = False,
        rotary: Rotary | None = None,
    ) -> None:
        self.heads = as_count(heads, "heads")
        self.dropout = as_fraction(dropout, "dropout")
        self.bias = bool(bias)
        self.batch_first = bool(batch_first)
        if not (rotary is None or callable(rotary)):
            raise DTypeError(f"rotary is a layer such as nn.RotaryEmbedding(), not {rotary!r}")
        self.rotary = rotary

    def _inputs(self, query: TensorLike, key: TensorLike | None, value: TensorLike | None) -> list[Tensor]:
        key = query if key is None else key
        q, k, v = promoted(query, key, key if value is None else value, floating=True)
        batch = 0 if self.batch_first else 1
        fits = q.ndim in (2, 3) and k.ndim == q.ndim and k.shape[:-1] == v.shape[:-1]
        if not fits or (q.ndim == 3 and q.shape[batch] != k.shape[batch]):
            layout = "(batch, length, width)" if self.batch_first else "(length, batch, width)"
            raise ShapeError(
                f"expected a query, a key and a value {layout} with one batch size and a value for each key, "
                f"but got shapes {q.shape}, {k.shape} and {v.shape}"
            )
        if q.shape[-1] % self.heads:
            raise ShapeError(f"the width of shape {q.shape} does not divide into {self.heads} heads")
        return [q, k, v]

    def initialize(self, query: TensorLike, key: TensorLike | None = None, value: TensorLike | None = None) -> None:
        inputs = self._inputs(query, key, value)
        width, dtype, device = inputs[0].shape[-1], weight_dtype(self, inputs[0]), inputs[0].device

        def parameter(*shape: int) -> Parameter:
            return Parameter(zeros(shape, dtype, device=device))

        if all(x.shape[-1] == width for x in inputs):
            shapes = {"in_proj_weight": (3 * width, width)}
        else:
            shapes = {name: (width, x.shape[-1]) for name, x in zip(_SEPARATE_WEIGHTS, inputs, strict=True)}
        weights = {name: init.xavier_uniform(parameter(*shape)) for name, shape in shapes.items()}
        out_proj = Linear(width, bias=self.bias)
        out_proj(zeros(width, dtype, device=device))  # which makes its tensors
        if out_proj.bias is not None:
            init.zeros(out_proj.bias)
        set_missing(self, **weights, in_proj_bias=parameter(3 * width) if self.bias else None, out_proj=out_proj)

    def _lazy_names(self, loaded: Collection[str] = ()) -> list[str] | None:
        if type(self).initialize is not MultiheadAttention.initialize:
            return None
        is_separate = any(name in loaded or name in vars(self) for name in _SEPARATE_WEIGHTS)
        weights = _SEPARATE_WEIGHTS if is_separate else ("in_proj_weight",)
        return missing_names(self, [*weights, "in_proj_bias", "out_proj.weight", "out_proj.bias"], bias=self.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        *,
        key_padding_mask: TensorLike | None = None,
        attn_mask: TensorLike | None = None,
        is_causal: bool = False,
        need_weights: bool = True,
        average_attn_weights: bool = True,
        cache: KVCache | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The result in the shape of the query, and the weights (batch, queries, keys), or those of each head.

        The key is the query, and the value the key, unless given. `key_padding_mask` is (batch, keys); `attn_mask`
        is (queries, keys), (batch * heads, queries, keys) or (batch, heads, queries, keys), where batch or heads may
        be 1. In both, True hides a key and floats are added to the scores. `is_causal` hides later keys as well.

        With a `cache`, the tokens follow those in it and are added to it. The keys are then all that it has room for.
        """
        if cache is not None:
            claim(cache, self)
        inputs = self._inputs(query, key, value)
        unbatched = inputs[0].ndim == 2
        q, k, v = promoted(*self._projected(inputs))
        if cache is not None and q.shape[2] != k.shape[2]:
            raise ShapeError(f"a cache needs a key for each query, but got {q.shape[2]} queries and {k.shape[2]} keys")
        mask = _merged_mask(q, k.shape[2] if cache is None else cache.capacity, key_padding_mask, attn_mask, unbatched)
        if self.rotary is not None:
            q, k = (self.rotary(x, None if cache is None else cache.positions(x.shape[2])) for x in (q, k))
        if cache is not None:
            unseen = additive_mask(cache.mask(q.shape[2], is_causal=is_causal), q, "mask", true_hides=False)
            mask = unseen if mask is None else mask + unseen
            k, v = (cast(x, q.dtype) for x in cache(k, v))  # the cache keeps the type of its first call
        y, weights = attend(
            q,
            k,
            v,
            mask,
            dropout_p=self.dropout if self.training else 0,
            causal=is_causal and cache is None,
            need_weights=need_weights,
        )
        y = self.out_proj(y.transpose((0, 2, 1, 3) if self.batch_first or unbatched else (2, 0, 1, 3)).flatten(2))
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights[0] if unbatched else weights
        return y[0] if unbatched else y, weights

    def _projected(self, inputs: list[Tensor]) -> Sequence[Tensor]:
        """The heads of the query, the key and the value."""
        if not hasattr(self, "in_proj_weight"):
            weights = [getattr(self, name) for name in _SEPARATE_WEIGHTS]
        elif inputs[0] is inputs[1] is inputs[2]:  # self-attention, for which one matmul does
            to_heads = Fused(_self_attention_heads, (("heads", self.heads), ("batch_first", self.batch_first)))
            return apply(to_heads, functional.linear(inputs[0], self.in_proj_weight, self.in_proj_bias))
        else:
            weights = split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3)
        return [_split_heads(x, self.heads, self.batch_first) for x in map(functional.linear, inputs, weights, biases)]


def _split_heads(x: Tensor, heads: int, batch_first: bool) -> Tensor:
    """To (batch, heads, length, depth)."""
    parts = x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads)
    if x.ndim == 2:
        return parts.swapaxes(0, 1)[None]
    return parts.transpose((0, 2, 1, 3) if batch_first else (1, 2, 0, 3))


def _self_attention_heads(projected: Tensor, *, heads: int, batch_first: bool) -> list[Tensor]:
    """As one op, so that in eager mode too the three gradients are concatenated, and not padded and added."""
    return split(_split_heads(projected, 3 * heads, batch_first), 3, axis=1)


def _merged_mask(
    q: Tensor, keys: int, padding: TensorLike | None, pairs: TensorLike | None, unbatched: bool
) -> Tensor | None:
    batch, heads, queries, _ = q.shape
    masks = []
    if padding is not None:
        mask = additive_mask(padding, q, "key_padding_mask", true_hides=True)
        if mask.shape != (wanted := (keys,) if unbatched else (batch, keys)):
            raise ShapeError(f"key_padding_mask must be (batch, keys) = {wanted}, not shape {mask.shape}")
        masks.append(mask.reshape(batch, 1, 1, keys))
    if pairs is not None:
        mask = additive_mask(pairs, q, "attn_mask", true_hides=True)
        leading = mask.shape[:-2]
        fits = broadcasts_to(leading, (batch, heads)) if len(leading) == 2 else leading in ((), (batch * heads,))
        if mask.shape[-2:] != (queries, keys) or not fits:
            raise ShapeError(
                f"attn_mask must be (queries, keys) = {queries, keys}, perhaps after an axis of batch * heads = "
                f"{batch * heads} or two of (batch, heads) = {batch, heads}; not shape {mask.shape}"
            )
        masks.append(mask.reshape(batch, heads, queries, keys) if mask.ndim == 3 else mask)
    return sum(masks[1:], masks[0]) if masks else None


class RotaryEmbedding(Layer):
    """`functional.rotary_embedding` with these settings. Give it to an attention layer as `rotary`."""

    def __init__(self, *, base: float = 10000.0, interleaved: bool = False, dim: int | None = None) -> None:
        self.base = as_positive(base, "base")
        self.interleaved = bool(interleaved)
        self.dim = None if dim is None else as_count(dim, "dim")

    def forward(self, x: Tensor, positions: TensorLike | None = None) -> Tensor:
        return functional.rotary_embedding(x, positions, base=self.base, interleaved=self.interleaved, dim=self.dim)
