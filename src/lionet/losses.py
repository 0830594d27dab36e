"""Losses. None of them broadcasts a prediction against its target.

`reduction` is "mean", "sum" or "none". The mean of no terms is 0. Half-precision inputs give a float32 loss.
"""

import math
from typing import Any

import numpy as np

from lionet._array.elementwise import where
from lionet._array.functions import log1p
from lionet._array.linalg import vector_norm
from lionet._array.operands import as_tensor, cast, promoted
from lionet._checks import as_choice, as_fraction, as_positive, as_real
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.views import broadcasts_to
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.labels import (
    LabelledLoss,
    as_prediction,
    checked_labels,
    count_classes,
    one_hot,
    record_loss,
    require_within,
)
from lionet.nn.functional import cosine_similarity

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding",
    "cross_entropy",
    "huber",
    "kl_div",
    "l1",
    "margin_ranking",
    "mse",
    "nll",
    "triplet_margin",
]

_MIN_LOG = -100


def _as_reduction(reduction: str) -> str:
    return as_choice(reduction, "reduction", ("mean", "sum", "none"))


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return terms
    return terms.sum() if reduction == "sum" else terms.sum() / max(terms.size, 1)


def _as_loss_operand(prediction: Tensor, other: TensorLike) -> Tensor:
    """`other` as floats on the prediction's device, in the loss's precision."""
    dtype = dtypes.working(prediction.dtype)
    return cast(as_tensor(other, prediction.device, dtype), dtype)


def _paired(prediction: TensorLike, target: TensorLike, loss: str) -> tuple[Tensor, Tensor]:
    prediction = as_prediction(prediction, target)
    target = target if isinstance(target, Tensor) else _as_loss_operand(prediction, target)
    if prediction.shape != target.shape:
        fix = f"target.reshape({prediction.shape})"
        if prediction.size != target.size:
            fix = f"ln.broadcast_to(target, {prediction.shape}) if the target is meant to repeat"
        raise ShapeError(
            f"{loss} needs a prediction and a target of one shape, but got {prediction.shape} and {target.shape}. "
            f"A loss never broadcasts: use {fix}."
        )
    prediction, target = promoted(prediction, target, at_least=dtypes.float32)
    return prediction, target


# Classification


def cross_entropy(
    logits: TensorLike,
    target: TensorLike,
    *,
    weight: TensorLike | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-probability that softmax gives the target, for logits (batch, classes, ...).

    The target is integer labels (batch, ...), or probabilities in the shape of the logits. `weight` has a factor
    for each class. Samples labelled `ignore_index` count for nothing. `label_smoothing` is the share of each target
    that is spread evenly over the classes. With labels, the mean divides by the summed weight of those that count.
    """
    logits = as_prediction(logits, target)
    classes = count_classes(logits, "cross_entropy")
    settings = {"smoothing": as_fraction(label_smoothing, "label_smoothing"), "reduction": _as_reduction(reduction)}
    weights = _class_weights(logits, weight, "cross_entropy")

    given = as_tensor(target, logits.device)
    if dtypes.is_float(given.dtype) and given.shape == logits.shape:
        if ignore_index is not None:
            raise ArgumentError("ignore_index needs integer labels, but the target holds probabilities")
        if classes == 1:
            raise ShapeError(
                f"cross_entropy of a single logit is always 0, and the logits have shape {logits.shape}. Use mse to "
                "predict a number, and binary_cross_entropy_with_logits for a yes or no"
            )
        return _soft_cross_entropy(logits, _as_loss_operand(logits, target), *weights, **settings)
    labels = checked_labels(logits, given, "cross_entropy", ignore_index)
    record_loss(LabelledLoss(logits, labels, weights[0] if weights else None, reduction == "mean"))
    return _cross_entropy(logits, labels, *weights, ignoring=ignore_index is not None, **settings)


def nll(
    log_probabilities: TensorLike,
    target: TensorLike,
    *,
    weight: TensorLike | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-likelihood of integer labels: `cross_entropy` for a model that ends in `log_softmax`."""
    scores = as_prediction(log_probabilities, target)
    labels = checked_labels(scores, as_tensor(target, scores.device), "nll", ignore_index)
    weights, reduction = _class_weights(scores, weight, "nll"), _as_reduction(reduction)
    record_loss(LabelledLoss(scores, labels, weights[0] if weights else None, reduction == "mean"))
    return _nll(scores, labels, *weights, ignoring=ignore_index is not None, smoothing=0.0, reduction=reduction)


def _class_weights(logits: Tensor, weight: TensorLike | None, loss: str) -> list[Tensor]:
    weights = [] if weight is None else [_as_loss_operand(logits, weight)]
    if weights and weights[0].shape != logits.shape[1:2]:
        raise ShapeError(f"{loss} needs a weight for each of {logits.shape[1]} classes, but got {weights[0].shape}")
    return weights


def _by_class(weight: Tensor, logits: Tensor) -> Tensor:
    return weight.reshape(weight.shape + (1,) * (logits.ndim - 2))


@fused
def _cross_entropy(logits: Tensor, *others: Tensor, **settings: Any) -> Tensor:
    return _nll(widened(logits).log_softmax(1), *others, **settings)


@fused
def _nll(
    log_p: Tensor, labels: Tensor, weight: Tensor | None = None, *, ignoring: bool, smoothing: float, reduction: str
) -> Tensor:
    chosen = one_hot(log_p, labels)
    by_class = -widened(log_p)
    if weight is not None:
        weight = _by_class(weight, log_p)
        by_class = where(weight == 0, 0, by_class) * weight
    terms = where(chosen, by_class, 0).sum(1)
    if smoothing:
        spread = where(labels >= 0, by_class.mean(1), 0) if ignoring else by_class.mean(1)
        terms = (1 - smoothing) * terms + smoothing * spread
    if reduction != "mean" or (weight is None and not ignoring):
        return _reduced(terms, reduction)
    total = cast(labels >= 0, terms.dtype).sum() if weight is None else where(chosen, weight, 0).sum()
    return terms.sum() / where(total == 0, 1, total)


@fused
def _soft_cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None = None, *, smoothing: float, reduction: str
) -> Tensor:
    if smoothing:
        target = (1 - smoothing) * target + smoothing / logits.shape[1]
    if weight is not None:
        target = target * _by_class(weight, logits)
    by_class = -widened(logits).log_softmax(1)
    ruled_out = (target == 0) & (by_class == float("inf"))  # by a logit of -inf, and 0 * inf would be NaN
    return _reduced((target * where(ruled_out, 0, by_class)).sum(1), reduction)


def kl_div(
    log_probabilities: TensorLike, target: TensorLike, *, log_target: bool = False, reduction: str = "mean"
) -> Tensor:
    """The Kullback-Leibler terms target * (log(target) - log_probabilities), which are 0 where the target is.

    With `log_target` the target holds logarithms too. The reduction "batchmean" divides the sum by the batch size,
    and so gives the mean divergence; "mean" divides by the number of all elements, as in PyTorch.
    """
    pair = _paired(log_probabilities, target, "kl_div")
    reduction = as_choice(reduction, "reduction", ("mean", "batchmean", "sum", "none"))
    return _kl_div(*pair, log_target=bool(log_target), reduction=reduction)


@fused
def _kl_div(log_p: Tensor, target: Tensor, *, log_target: bool, reduction: str) -> Tensor:
    q = target.exp() if log_target else target
    log_q = target if log_target else where(q == 0, 1, q).log()
    terms = q * where(q == 0, 0, log_q - log_p)  # either logarithm may be -inf there
    if reduction == "batchmean":
        return terms.sum() / max(len(terms) if terms.ndim else 1, 1)
    return _reduced(terms, reduction)


def binary_cross_entropy_with_logits(
    logits: TensorLike, target: TensorLike, *, pos_weight: TensorLike | None = None, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy between sigmoid(logits) and targets from 0 to 1, without overflow.

    `pos_weight` multiplies the term of the positive class: a number, or a tensor that broadcasts to the logits.
    """
    logits, target = _paired(logits, target, "binary_cross_entropy_with_logits")
    require_within(target, 0, 1, "target")
    if pos_weight is None:
        return _binary_cross_entropy(logits, target, reduction=_as_reduction(reduction))
    weight = _as_loss_operand(logits, pos_weight)
    if not broadcasts_to(weight.shape, logits.shape):
        raise ShapeError(f"pos_weight of shape {weight.shape} does not broadcast to the logits' shape {logits.shape}")
    return _binary_cross_entropy(logits, target, weight, reduction=_as_reduction(reduction))


@fused
def _binary_cross_entropy(x: Tensor, target: Tensor, pos_weight: Tensor | None = None, *, reduction: str) -> Tensor:
    pos, neg = target if pos_weight is None else pos_weight * target, 1 - target
    positive = x > 0
    magnitude, against = where(positive, x, -x), where(positive, neg, pos)
    certain = (against == 0) & (magnitude == float("inf"))  # and right, where 0 * inf would be NaN
    return _reduced(against * where(certain, 0, magnitude) + (pos + neg) * log1p((-magnitude).exp()), reduction)


def binary_cross_entropy(probabilities: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The cross-entropy between probabilities and targets, both from 0 to 1. Logarithms are clamped at -100."""
    probabilities, target = _paired(probabilities, target, "binary_cross_entropy")
    require_within(probabilities, 0, 1, "probability")
    require_within(target, 0, 1, "target")
    return _binary_cross_entropy_of_probabilities(probabilities, target, reduction=_as_reduction(reduction))


@fused
def _binary_cross_entropy_of_probabilities(p: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    is_zero, is_one = p < max(math.exp(_MIN_LOG), float(np.finfo(p.dtype).tiny)), p == 1  # 1 / p must stay finite
    log_p = where(is_zero, _MIN_LOG, where(is_zero, 1, p).log())
    log_not_p = where(is_one, _MIN_LOG, log1p(-where(is_one, 0, p)))
    return _reduced((target - 1) * log_not_p - target * log_p, reduction)


# Regression


def mse(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    return _mse(*_paired(prediction, target, "mse"), reduction=_as_reduction(reduction))


@fused
def _mse(prediction: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    return _reduced((prediction - target).square(), reduction)


def l1(prediction: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute difference."""
    return _l1(*_paired(prediction, target, "l1"), reduction=_as_reduction(reduction))


@fused
def _l1(prediction: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    return _reduced((prediction - target).abs(), reduction)


def huber(prediction: TensorLike, target: TensorLike, *, delta: float = 1.0, reduction: str = "mean") -> Tensor:
    """Half the squared difference up to a difference of `delta`, and growing in a straight line from there."""
    pair = _paired(prediction, target, "huber")
    return _huber(*pair, delta=as_positive(delta, "delta"), reduction=_as_reduction(reduction))


@fused
def _huber(prediction: Tensor, target: Tensor, *, delta: float, reduction: str) -> Tensor:
    difference = prediction - target
    inner = difference.clip(-delta, delta)
    return _reduced(inner * (difference - 0.5 * inner), reduction)


# Ranking and similarity


def _same_shape(loss: str, *given: TensorLike) -> list[Tensor]:
    tensors = promoted(*given, at_least=dtypes.float32)
    if len({x.shape for x in tensors}) > 1:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise ShapeError(f"{loss} compares tensors of one shape, but got {shapes}. A loss never broadcasts.")
    return tensors


def _with_signs(scores: Tensor, target: TensorLike, loss: str) -> tuple[Tensor, Tensor]:
    scores, signs = _paired(scores, target, loss)
    require_within(signs.abs(), 1, 1, f"{loss} takes targets of 1 or -1; the absolute target")
    return scores, signs.detach()


def margin_ranking(
    first: TensorLike, second: TensorLike, target: TensorLike, *, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """By how much `first` fails to exceed `second` by `margin` where the target is 1, and the reverse at -1."""
    first, second = _same_shape("margin_ranking", first, second)
    lead, signs = _with_signs(first - second, target, "margin_ranking")
    return _reduced((as_real(margin, "margin") - signs * lead).clip(0), _as_reduction(reduction))


def triplet_margin(
    anchor: TensorLike, positive: TensorLike, negative: TensorLike, *, margin: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """By how much `negative` fails to lie `margin` further from `anchor` than `positive`, along the last axis."""
    anchor, *others = _same_shape("triplet_margin", anchor, positive, negative)
    near, far = (vector_norm(anchor - other + 1e-6, -1) for other in others)  # the small shift is PyTorch's
    return _reduced((as_positive(margin, "margin") + near - far).clip(0), _as_reduction(reduction))


def cosine_embedding(
    first: TensorLike, second: TensorLike, target: TensorLike, *, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """For vectors along the last axis: 1 - their cosine where the target is 1, and its excess over `margin` at -1."""
    first, second = _same_shape("cosine_embedding", first, second)
    cosines, signs = _with_signs(cosine_similarity(first, second, -1, eps=1e-6), target, "cosine_embedding")
    terms = where(signs > 0, 1 - cosines, (cosines - as_real(margin, "margin")).clip(0))
    return _reduced(terms, _as_reduction(reduction))
