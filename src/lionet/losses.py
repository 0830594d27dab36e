"""Losses. None of them broadcasts a prediction against its target.

`reduction` is "mean", "sum" or "none". The mean of no terms is 0. Half-precision inputs give a float32 loss.
"""

from lionet._array.elementwise import log1p, where
from lionet._array.operands import as_float, as_integer, as_tensor, cast, promoted
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.ops.composite import fused
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn._checks import as_choice, as_fraction, as_positive
from lionet.nn._formulas import widened
from lionet.nn._labels import checked_labels, count_classes, is_labelled

__all__ = ["binary_cross_entropy_with_logits", "cross_entropy", "huber", "l1", "mse"]


def _as_reduction(reduction: str) -> str:
    return as_choice(reduction, "reduction", ("mean", "sum", "none"))


def _reduced(terms: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return terms
    return terms.sum() if reduction == "sum" else terms.sum() / max(terms.size, 1)


def _beside(prediction: Tensor, other: TensorLike) -> Tensor:
    """`other` as floats on the prediction's device, with as many digits as the loss will have."""
    dtype = dtypes.working(prediction.dtype)
    return cast(as_tensor(other, prediction.device, dtype), dtype)


def _paired(prediction: TensorLike, target: TensorLike, loss: str) -> tuple[Tensor, Tensor]:
    prediction = as_float(as_tensor(prediction, target.device if isinstance(target, Tensor) else None))
    target = target if isinstance(target, Tensor) else _beside(prediction, target)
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
    logits = as_float(as_tensor(logits, target.device if isinstance(target, Tensor) else None))
    classes = count_classes(logits, "cross_entropy")
    settings = {"smoothing": as_fraction(label_smoothing, "label_smoothing"), "reduction": _as_reduction(reduction)}
    weights = [] if weight is None else [_beside(logits, weight)]
    if weights and weights[0].shape != (classes,):
        raise ShapeError(f"cross_entropy needs a weight for each of {classes} classes, but got {weights[0].shape}")

    given = as_tensor(target, logits.device)
    if dtypes.is_float(given.dtype) and given.shape == logits.shape:
        if ignore_index is not None:
            raise ArgumentError("ignore_index needs integer labels, but the target holds probabilities")
        return _soft_cross_entropy(logits, _beside(logits, target), *weights, **settings)
    ignored = None if ignore_index is None else as_integer(ignore_index, "ignore_index")
    labels = checked_labels(logits, given, "cross_entropy", ignored)
    return _cross_entropy(logits, labels, *weights, ignoring=ignored is not None, **settings)


def _by_class(weight: Tensor, logits: Tensor) -> Tensor:
    return weight.reshape(weight.shape + (1,) * (logits.ndim - 2))


@fused
def _cross_entropy(
    logits: Tensor, labels: Tensor, weight: Tensor | None = None, *, ignoring: bool, smoothing: float, reduction: str
) -> Tensor:
    chosen = is_labelled(logits, labels)
    surprise = -widened(logits).log_softmax(1)
    if weight is not None:
        weight = _by_class(weight, logits)
        surprise = where(weight == 0, 0, surprise) * weight
    terms = where(chosen, surprise, 0).sum(1)
    if smoothing:
        spread = where(labels >= 0, surprise.mean(1), 0) if ignoring else surprise.mean(1)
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
    surprise = -widened(logits).log_softmax(1)
    ruled_out = (target == 0) & (surprise == float("inf"))  # by a logit of -inf, and 0 * inf would be NaN
    return _reduced((target * where(ruled_out, 0, surprise)).sum(1), reduction)


def binary_cross_entropy_with_logits(
    logits: TensorLike, target: TensorLike, *, pos_weight: TensorLike | None = None, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy between sigmoid(logits) and targets from 0 to 1, without overflow.

    `pos_weight` multiplies the term of the positive class: a number, or a tensor that broadcasts to the logits.
    """
    logits, target = _paired(logits, target, "binary_cross_entropy_with_logits")
    weights = [] if pos_weight is None else [_beside(logits, pos_weight)]
    for shape in (weight.shape for weight in weights):
        lengths = zip(reversed(shape), reversed(logits.shape), strict=False)
        if len(shape) > logits.ndim or any(given not in (1, wanted) for given, wanted in lengths):
            raise ShapeError(f"pos_weight of shape {shape} does not broadcast to the logits' shape {logits.shape}")
    return _binary_cross_entropy(logits, target, *weights, reduction=_as_reduction(reduction))


@fused
def _binary_cross_entropy(x: Tensor, target: Tensor, pos_weight: Tensor | None = None, *, reduction: str) -> Tensor:
    yes, no = target if pos_weight is None else pos_weight * target, 1 - target
    positive = x > 0
    size, against = where(positive, x, -x), where(positive, no, yes)
    certain = (against == 0) & (size == float("inf"))  # and right, where 0 * inf would be NaN
    return _reduced(against * where(certain, 0, size) + (yes + no) * log1p((-size).exp()), reduction)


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
