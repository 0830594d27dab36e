"""The blocks of transformer encoders and decoders."""

from collections.abc import Callable, Collection
from functools import partial
from typing import ClassVar

from lionet._array.operands import as_tensor
from lionet._checks import as_choice, as_count, as_fraction, as_non_negative
from lionet._engine.core import Tensor, TensorLike
from lionet._host.errors import ArgumentError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._attention import MultiheadAttention, Rotary, missing_names
from lionet.nn._kv_cache import KVCache
from lionet.nn._layer import Layer
from lionet.nn._lazy import set_missing
from lionet.nn._norms import LayerNorm
from lionet.nn._weighted import Linear


class TransformerBase(Layer):
    """What the blocks of encoders and of decoders share."""

    linear1: Linear
    linear2: Linear
    norm1: LayerNorm
    norm2: LayerNorm
    _norm_names: ClassVar[tuple[str, ...]] = ("norm1", "norm2")

    @without_input_size("heads, hidden")
    def __init__(
        self,
        heads: int,
        hidden: int,
        *,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        norm_first: bool = False,
        batch_first: bool = False,
        eps: float = 1e-5,
        bias: bool = True,
        rotary: Rotary | None = None,
    ) -> None:
        self.heads = as_count(heads, "heads")
        self.hidden = as_count(hidden, "hidden")
        if self.heads > self.hidden:
            raise ArgumentError(
                f"{heads} heads with a hidden width of {hidden} look like PyTorch's (d_model, nhead). The input's "
                f"width is inferred at the first call, so write {type(self).__name__}(nhead, dim_feedforward)."
            )
        self.dropout = as_fraction(dropout, "dropout")
        self.activation = activation if callable(activation) else as_choice(activation, "activation", ("relu", "gelu"))
        self.norm_first = bool(norm_first)
        self.eps = as_non_negative(eps, "eps")
        self.bias = bool(bias)
        make = partial(MultiheadAttention, heads, dropout=dropout, bias=bias, batch_first=batch_first)
        self.self_attn = make(rotary=rotary)
        self._add_attention(make)

    def _add_attention(self, make: Callable[[], MultiheadAttention]) -> None:
        """Make any other attention layers."""

    def initialize(self, x: TensorLike, *_: object) -> None:
        width = self.self_attn._inputs(x, None, None)[0].shape[-1]
        set_missing(
            self,
            linear1=Linear(self.hidden, bias=self.bias),
            linear2=Linear(width, bias=self.bias),
            **{name: LayerNorm(eps=self.eps, bias=self.bias) for name in self._norm_names},
        )

    def _lazy_names(self, loaded: Collection[str] = ()) -> list[str] | None:
        if type(self).initialize is not TransformerBase.initialize:
            return None
        parts = ("linear1", "linear2", *self._norm_names)
        return missing_names(self, [f"{part}.{kind}" for part in parts for kind in ("weight", "bias")], bias=self.bias)

    def _with_residuals(self, x: TensorLike, *parts: Callable[[Tensor], Tensor]) -> Tensor:
        y = as_tensor(x)
        for name, part in zip(self._norm_names, parts, strict=True):
            norm = getattr(self, name)
            y = y + part(norm(y)) if self.norm_first else norm(y + part(y))
        return y

    def _feed_forward(self, x: Tensor) -> Tensor:
        activation = getattr(functional, self.activation) if isinstance(self.activation, str) else self.activation
        return self._dropout(self.linear2(self._dropout(activation(self.linear1(x)))))

    def _dropout(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.dropout, training=self.training)


class TransformerBlock(TransformerBase):
    """Self-attention and a feed-forward network, each with a residual connection: PyTorch's `TransformerEncoderLayer`.

    `hidden` is the width between the dense layers, and `activation` is "relu", "gelu" or a function. `norm1` and
    `norm2` normalise each sum, or with `norm_first` each part's input. Shapes and `rotary` are those of
    `MultiheadAttention`.
    """

    def forward(
        self,
        x: Tensor,
        *,
        key_padding_mask: TensorLike | None = None,
        attn_mask: TensorLike | None = None,
        is_causal: bool = False,
        cache: KVCache | None = None,
    ) -> Tensor:
        """The result in the shape of `x`. The masks and the cache are those of `MultiheadAttention`."""
        masks = {"key_padding_mask": key_padding_mask, "attn_mask": attn_mask, "is_causal": is_causal}
        return self._with_residuals(
            x,
            lambda x: self._dropout(self.self_attn(x, need_weights=False, cache=cache, **masks)[0]),
            self._feed_forward,
        )


class TransformerDecoderLayer(TransformerBase):
    """`TransformerBlock` with cross-attention to an encoder's output, `multihead_attn`, after its self-attention.

    `norm1`, `norm2` and `norm3` belong to the three parts. For a model with no encoder, such as GPT, use
    `TransformerBlock` with `is_causal`.
    """

    norm3: LayerNorm
    _norm_names = ("norm1", "norm2", "norm3")

    def _add_attention(self, make: Callable[[], MultiheadAttention]) -> None:
        self.multihead_attn = make()

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        *,
        tgt_mask: TensorLike | None = None,
        memory_mask: TensorLike | None = None,
        tgt_key_padding_mask: TensorLike | None = None,
        memory_key_padding_mask: TensorLike | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
        cache: KVCache | None = None,
    ) -> Tensor:
        """The result in the shape of `tgt`. The masks are those of `MultiheadAttention`; `cache` is `self_attn`'s."""
        if cache is not None and memory_is_causal:
            raise ArgumentError("memory_is_causal counts from the first of the given tokens, so it takes no cache")
        own = {"attn_mask": tgt_mask, "key_padding_mask": tgt_key_padding_mask, "is_causal": tgt_is_causal}
        cross = {"attn_mask": memory_mask, "key_padding_mask": memory_key_padding_mask, "is_causal": memory_is_causal}
        return self._with_residuals(
            tgt,
            lambda x: self._dropout(self.self_attn(x, need_weights=False, cache=cache, **own)[0]),
            lambda x: self._dropout(self.multihead_attn(x, memory, need_weights=False, **cross)[0]),
            self._feed_forward,
        )
