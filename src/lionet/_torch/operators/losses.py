"""Losses. As in PyTorch, and unlike in `ln.losses`, the mean of no terms is NaN."""

import math
from collections.abc import Callable
from typing import Any

from lionet import losses
from lionet._array.elementwise import where
from lionet._array.indexing import take
from lionet._array.operands import cast
from lionet._array.shapes import broadcast_arrays
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.elementwise import widened
from lionet._torch.operators.gradients import pullback
from lionet._torch.operators.registry import Results, converts

_REDUCTIONS = ("none", "mean", "sum")
_NONE, _MEAN, _SUM = range(3)


def _reduced(terms: Tensor, reduction: int, weight: Tensor | None = None) -> Tensor:
    terms = terms if weight is None else terms * weight
    return terms if reduction == _NONE else terms.mean() if reduction == _MEAN else terms.sum()


def _terms(loss: Callable[..., Tensor], x: Tensor, target: Tensor, **settings: Any) -> Tensor:
    return loss(*broadcast_arrays(x, target), **settings, reduction="none")


@converts("mse_loss")
def mse(x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _reduced(_terms(losses.mse, x, target), reduction)


@converts("huber_loss")
def huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _reduced(_terms(losses.huber, x, target, delta=delta), reduction)


@converts("smooth_l1_loss")
def smooth_l1(x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    return huber(x, target, reduction, beta) / beta if beta else _reduced(_terms(losses.l1, x, target), reduction)


@converts("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    return _reduced(_terms(losses.binary_cross_entropy, x, target.reshape(x.shape)), reduction, weight)


@converts("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    terms = _terms(losses.binary_cross_entropy_with_logits, x, target, pos_weight=pos_weight)
    return _reduced(terms, reduction, weight)


def _total_weight(x: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    counts = labels != ignore_index
    if weight is None:
        return cast(counts, dtypes.working(x.dtype)).sum()
    return where(counts, widened(take(weight, where(counts, labels, 0))), 0).sum()


def _classification(
    loss: Callable[..., Tensor],
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    **settings: Any,
) -> Tensor:
    is_soft = dtypes.is_float(target.dtype)
    if x.ndim == 1:  # a single sample
        target = target.reshape(1, -1) if is_soft else target.reshape(1)
        return _classification(loss, x[None], target, weight, reduction, ignore_index, **settings).reshape(())
    if is_soft:
        return _reduced(loss(x, target, weight=weight, reduction="none", **settings), reduction)
    y = loss(x, target, weight=weight, ignore_index=ignore_index, reduction=_REDUCTIONS[reduction], **settings)
    return where(_total_weight(x, target, weight, ignore_index) == 0, math.nan, y) if reduction == _MEAN else y


@converts("cross_entropy_loss")
def cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, smoothing: float
) -> Tensor:
    return _classification(losses.cross_entropy, x, target, weight, reduction, ignore_index, label_smoothing=smoothing)


@converts("nll_loss_nd")
def nll(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int) -> Tensor:
    return _classification(losses.nll, x, target, weight, reduction, ignore_index)


@converts("nll_loss_forward", "nll_loss2d_forward")
def nll_forward(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int) -> Results:
    return nll(x, target, weight, reduction, ignore_index), lambda: _total_weight(x, target, weight, ignore_index)


@converts("nll_loss_backward", "nll_loss2d_backward")
def nll_backward(
    dy: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int, total: Tensor
) -> Tensor:
    return pullback(lambda x: nll(x, target, weight, reduction, ignore_index), dy, x)[0]
