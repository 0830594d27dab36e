"""Fake results for operators whose own shape rules would be slow, too strict, or fix a dynamic length."""

from collections.abc import Callable
from typing import Any

import torch

from lionet._torch.operators.registry import Operator, overload


def _recurrent(x: torch.Tensor, state: Any, *settings: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch would unroll the loop."""
    states, (*_, bidirectional, batch_first) = [state] if isinstance(state, torch.Tensor) else state, settings
    steps = x.transpose(0, 1) if batch_first else x
    y = x.new_empty((*steps.shape[:2], states[0].shape[2] * (1 + bidirectional)))
    return y.transpose(0, 1) if batch_first else y, *(each.new_empty(each.shape) for each in states)


def _batch_norm(x: torch.Tensor, weight: Any, bias: Any, mean: torch.Tensor, variance: torch.Tensor, *_: Any) -> Any:
    return torch.empty_like(x), *(torch.empty_like(each) for each in (mean, variance, mean, variance))


def _grouped_mm(x: torch.Tensor, weights: torch.Tensor, *others: Any) -> torch.Tensor:
    """PyTorch's rule takes only bfloat16."""
    if (x.ndim, weights.ndim) == (2, 3):
        return x.new_empty((x.shape[0], weights.shape[2]))
    return overload("_grouped_mm")(x, weights, *others)


SHAPE_RULES: dict[Operator, Callable[..., Any]] = {
    **{overload(f"{name}.input"): _recurrent for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
    overload("_native_batch_norm_legit_functional"): _batch_norm,
    overload("_grouped_mm"): _grouped_mm,
}
