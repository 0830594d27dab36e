"""Attention with dropout as one operator, which is given its random seed.

PyTorch's flash attention for the CPU has no dropout. So AOTAutograd would trace two products and a softmax, and every
score would be saved for the backward pass.
"""

import math
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from lionet._array import streams
from lionet._engine.core import Tensor
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.registry import CONVERTERS, Results
from lionet.nn import functional

_PYTORCHS = torch._C._nn.scaled_dot_product_attention
_OPERANDS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor seed, float p, bool causal, float scale"


def keep_attention_whole(module: fx.GraphModule) -> None:
    """In a graph of Dynamo's, and in its checkpointed regions."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            for node in part.graph.nodes:
                node.target = _attention if node.target is _PYTORCHS else node.target
            part.recompile()


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: Any = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    operands = query, key, value
    has_plain_mask = attn_mask is None or not (is_causal or attn_mask.requires_grad)
    if not (0 < dropout_p < 1 and has_plain_mask and _have_one_batch(*operands)):
        return _PYTORCHS(*operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)
    if torch.is_autocast_enabled("cpu"):
        operands = tuple(x if x.dtype == torch.float64 else x.to(torch.get_autocast_dtype("cpu")) for x in operands)
    if attn_mask is not None:
        added = torch.where(attn_mask, 0.0, -math.inf) if attn_mask.dtype == torch.bool else attn_mask
        attn_mask = added.to(operands[0].dtype)
    seed = torch.randint(1 << 48, (), device="cpu")
    scale = 1 / math.sqrt(int(query.shape[-1])) if scale is None else float(scale)
    return _forward(*operands, attn_mask, seed, float(dropout_p), bool(is_causal), scale)


def _have_one_batch(*operands: torch.Tensor) -> bool:
    return not any(x.is_nested for x in operands) and all(
        x.ndim == 4 and statically_known_true(sym_eq(x.shape[:2], operands[0].shape[:2])) for x in operands
    )


# In Lionet


def _converted(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor, p: float, causal: bool, scale: float
) -> Tensor:
    with streams.own_stream(0, seed):
        return functional.scaled_dot_product_attention(q, k, v, mask, dropout_p=p, is_causal=causal, scale=scale)


def _converted_backward(dy: Tensor, q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Results:
    return tuple(pullback(lambda q, k, v: _converted(q, k, v, *others), dy, q, k, v))


# In PyTorch, for a graph that is left to it


def _weights_and_factors(q: Any, k: Any, v: Any, mask: Any, seed: Any, p: float, causal: bool, scale: float) -> Any:
    """The weights before dropout, and what that multiplies them by."""
    weights = torch.ops.aten._scaled_dot_product_attention_math(q, k, v, mask, 0.0, causal, scale=scale)[1]
    kept = torch.empty_like(weights).bernoulli_(1 - p, generator=torch.Generator().manual_seed(int(seed)))
    return weights, kept / (1 - p)


def _eager(q: Any, k: Any, v: Any, *others: Any) -> torch.Tensor:
    weights, factors = _weights_and_factors(q, k, v, *others)
    return (weights * factors) @ v


def _eager_backward(dy: Any, q: Any, k: Any, v: Any, *others: Any) -> tuple[torch.Tensor, ...]:
    (weights, factors), scale = _weights_and_factors(q, k, v, *others), others[-1]
    dweights = (dy @ v.mT) * factors
    dscores = weights * (dweights - (dweights * weights).sum(-1, keepdim=True)) * scale
    return dscores @ k, dscores.mT @ q, (weights * factors).mT @ dy


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.settings = inputs[5:]


def _gradients(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return *_backward(dy, *ctx.saved_tensors, *ctx.settings), *[None] * 5


_forward = torch.library.custom_op("lionet::attention", _eager, mutates_args=(), schema=f"({_OPERANDS}) -> Tensor")
_forward.register_fake(lambda q, k, v, *_: q.new_empty((*q.shape[:-1], v.shape[-1])))
_forward.register_autograd(_gradients, setup_context=_save)
_backward = torch.library.custom_op(
    "lionet::attention_backward",
    _eager_backward,
    mutates_args=(),
    schema=f"(Tensor dy, {_OPERANDS}) -> (Tensor, Tensor, Tensor)",
)
_backward.register_fake(lambda dy, q, k, v, *_: tuple(x.new_empty(x.shape) for x in (q, k, v)))
CONVERTERS[torch.ops.lionet.attention.default] = _converted
CONVERTERS[torch.ops.lionet.attention_backward.default] = _converted_backward
