"""The losses. Each has shape (1,), and its target is a setting, which gets no gradient."""

from collections.abc import Callable

import numpy as np

import lionet as ln
from lionet._engine.ops.elementwise import widened
from lionet.singa._checks import require_shapes
from lionet.singa._operators.registry import REGISTRY, on_device_of, operator
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

_MAX_NLL = -float(np.log(np.finfo(np.float32).tiny))  # the negative log of the smallest normal probability


def _require_same_shape(x: Native, target: Native, loss: str) -> None:
    fits = [length for length in x.shape if length != 1] == [length for length in target.shape if length != 1]
    require_shapes(fits, f"{loss} needs a prediction and a target of one shape", x, target)


def _with_target(x: Native, t: Tensor | Native, loss: str) -> tuple[Native, Native]:
    """The prediction and its target in one shape, and in the type of the arithmetic."""
    target, x = on_device_of(x, t), widened(x)
    _require_same_shape(x, target, loss)
    return x, target.reshape(x.shape).astype(x.dtype)


@ln.custom_grad
def _softmax_cross_entropy(x: Native, weights: Native) -> tuple[Native, Callable[[Native], tuple[Native, None]]]:
    """Clamping the probabilities bounds the loss, but leaves the gradient as it is."""
    logs = x.log_softmax(1)
    loss = (weights * ln.minimum(-logs, _MAX_NLL)).sum() / len(x)
    return loss, lambda dy: ((logs.exp() * weights.sum(1, keepdims=True) - weights) * (dy / len(x)), None)


@operator("SoftMaxCrossEntropy")
def softmax_cross_entropy(x: Native, t: Tensor) -> Native:
    """Of logits (N, classes), and N class ids or N rows of weights, each of which is divided by its sum."""
    target, logits = on_device_of(x, t), widened(x)
    fits = x.ndim == 2 and (target.size == len(x) or target.shape == x.shape)
    require_shapes(fits, "softmax_cross_entropy needs logits (N, C), and N class ids or rows of weights", x, target)
    if target.size == len(x):
        weights = ln.one_hot(target.flatten().astype(ln.int64), x.shape[1], dtype=logits.dtype)
    else:
        sums = target.sum(1, keepdims=True)
        weights = target.astype(logits.dtype) / ln.where(sums == 0, 1, sums)
    loss: Native = _softmax_cross_entropy(logits, weights)
    return loss.astype(x.dtype)


@operator("CrossEntropy")
def cross_entropy(x: Native, t: Tensor) -> Native:
    """Of probabilities and dense targets."""
    p, target = _with_target(x, t, "cross_entropy")
    return (-(target * ln.where(target == 0, 1, p).log()).sum() / len(x)).astype(x.dtype)


@operator("BinaryCrossEntropy")
def binary_cross_entropy(x: Native, t: Tensor) -> Native:
    """Of probabilities, summed over the columns."""
    p, target = _with_target(x, t, "binary_cross_entropy")
    terms = target * (p + 1e-4).log() + (1 - target) * (1 - p + 1e-4).log()
    return (-terms.sum() / len(x)).astype(x.dtype)


@operator("MeanSquareError", "mse_loss")
def _mean_square_error(x: Native, t: Tensor) -> Native:
    """The operator repeats a target along its axes of length 1, which the function refuses."""
    target = on_device_of(x, t)
    is_repeated = target.ndim == x.ndim and all(n in (1, m) for n, m in zip(target.shape, x.shape, strict=True))
    prediction, target = _with_target(x, ln.broadcast_to(target, x.shape) if is_repeated else target, "mse_loss")
    return (prediction - target).square().mean().astype(x.dtype)


def mse_loss(x: Tensor, t: Tensor) -> Tensor:
    prediction = native(x)
    _require_same_shape(prediction, on_device_of(prediction, t), "mse_loss")
    return _mean_square_error(x, t)


REGISTRY["mse_loss"] = mse_loss


@operator("RankingLoss")
def ranking_loss(pos: Native, neg: Native, M: float = 0.2) -> Native:
    """The sum of max(0, M - pos + neg), over the batch size. SINGA's gradient divides by the element count instead."""
    require_shapes(pos.shape == neg.shape, "ranking_loss needs scores of one shape", pos, neg)
    total = (M - widened(pos) + neg).relu().sum()
    return (total / pos.size + total.detach() * (1 / len(pos) - 1 / pos.size)).astype(pos.dtype)
