"""The parts of a transformer decoder: RMS normalisation, rotary embeddings, and the block with cross-attention."""

from collections.abc import Callable, Iterator

from lionet._array.creation import ones
from lionet._array.operands import as_axis, as_integer
from lionet._checks import as_count, as_non_negative, as_positive
from lionet._engine.core import DType, Tensor, TensorLike, dtypes
from lionet._host.errors import ArgumentError
from lionet._layers.torch_hints import without_input_size
from lionet.nn import functional
from lionet.nn._attention import MultiheadAttention, TransformerBase
from lionet.nn._kv_cache import KVCache
from lionet.nn._layer import Layer
from lionet.nn._lazy import LazyLayer, lazy
from lionet.nn._norms import LayerNorm
from lionet.nn._state import Parameter


class RMSNorm(LazyLayer):
    """Divide the last axis, or all from `start` on together, by its root mean square, then scale by `weight`."""

    weight: Parameter | None = lazy()

    @without_input_size("")
    def __init__(self, *, start: int = -1, eps: float | None = None, elementwise_affine: bool = True) -> None:
        self.start = as_integer(start, "start")
        self.eps = None if eps is None else as_non_negative(eps, "eps")
        self.elementwise_affine = bool(elementwise_affine)
        if not elementwise_affine:
            self.weight = None

    def _initial_values(self, x: Tensor, dtype: DType) -> Iterator[tuple[str, Parameter]]:
        shape = x.shape[as_axis(self.start, x.ndim) :]
        yield "weight", Parameter(ones(shape, dtypes.working(dtype), device=x.device))

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight, start=self.start, eps=self.eps)


class RotaryEmbedding(Layer):
    """`functional.rotary_embedding` with these settings. Give it to an attention layer as `rotary`."""

    def __init__(self, *, base: float = 10000.0, interleaved: bool = False, dim: int | None = None) -> None:
        self.base = as_positive(base, "base")
        self.interleaved = bool(interleaved)
        self.dim = None if dim is None else as_count(dim, "dim")

    def forward(self, x: Tensor, positions: TensorLike | None = None) -> Tensor:
        return functional.rotary_embedding(x, positions, base=self.base, interleaved=self.interleaved, dim=self.dim)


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
