"""Metrics of one batch. They give tensors, so they work inside compiled functions."""

import math

from lionet._array.elementwise import isnan, where
from lionet._array.operands import as_float, as_integer, as_tensor, cast
from lionet._checks import as_choice, as_count, as_real
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.ops.composite import fused
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.labels import as_prediction, checked_labels, label_ranks, one_hot, require_within

AVERAGES = ("macro", "micro", "none")


def accuracy(logits: TensorLike, labels: TensorLike, *, k: int = 1, ignore_index: int | None = None) -> Tensor:
    """The share of labels (batch, ...) that are among the `k` greatest of their logits (batch, classes, ...).

    As in `argmax`, a tie goes to the lower class. NaN counts against the label. Samples labelled `ignore_index` are
    left out. The share of no labels is 0.
    """
    logits = as_prediction(logits, labels).detach()
    labels = checked_labels(logits, as_tensor(labels, logits.device), "accuracy", ignore_index)
    return _accuracy(logits, labels, k=min(as_count(k, "k"), logits.shape[1]))


@fused
def _accuracy(logits: Tensor, labels: Tensor, *, k: int) -> Tensor:
    counts = labels >= 0
    return cast((counts & (label_ranks(logits, labels) <= k)).sum(), dtypes.float32) / counts.sum().clip(1)


def precision(
    logits: TensorLike,
    target: TensorLike,
    *,
    average: str = "macro",
    threshold: float | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Of the predictions of a class, the share that are right. 0/0 gives 0.

    With labels (batch, ...) for logits (batch, classes, ...), the greatest logit is the prediction. With a target of
    zeros and ones in the shape of the logits, each logit above `threshold`, by default 0, is one; (batch,) is a single
    class. `average` is "none" for a share of each class, "macro" for their mean over the classes that are
    predicted or present, or "micro" for the share of all predictions together. Where the target is `ignore_index`,
    nothing is predicted or present.
    """
    predicted, present = _decisions(logits, target, threshold, ignore_index, "precision")
    return _overlap_ratio(predicted, present, average=as_choice(average, "average", AVERAGES))


def recall(
    logits: TensorLike,
    target: TensorLike,
    *,
    average: str = "macro",
    threshold: float | None = None,
    ignore_index: int | None = None,
) -> Tensor:
    """Of the samples of a class, the share that are found. The arguments are those of `precision`."""
    predicted, present = _decisions(logits, target, threshold, ignore_index, "recall")
    return _overlap_ratio(present, predicted, average=as_choice(average, "average", AVERAGES))


def _decisions(
    logits: TensorLike, target: TensorLike, threshold: float | None, ignore_index: int | None, user: str
) -> list[Tensor]:
    """Whether each class is predicted, and whether it is present, as (batch, classes, ...)."""
    logits = as_prediction(logits, target).detach()
    target = as_tensor(target, logits.device)
    if target.shape == logits.shape and logits.ndim:
        target = as_float(target)
        if ignore_index is not None:
            is_ignored = target == as_integer(ignore_index, "ignore_index")
            logits, target = where(is_ignored, -math.inf, logits), where(is_ignored, 0, target)
        require_within(where(target == 0, 1, target), 1, 1, f"{user} takes a target of zeros and ones; the target")
        decisions = [logits > (0 if threshold is None else as_real(threshold, "threshold")), target == 1]
        return [each[:, None] if each.ndim == 1 else each for each in decisions]
    labels = checked_labels(logits, target, user, ignore_index)
    if threshold is not None:
        raise ArgumentError(f"a threshold needs a target of zeros and ones in the logits' shape {logits.shape}")
    if logits.shape[1] == 1:
        raise ShapeError(f"the one logit of shape {logits.shape} is always the greatest; give the target that shape")
    predicted = where(labels >= 0, logits.argmax(1), -1)
    return [one_hot(logits, predicted) & ~isnan(logits), one_hot(logits, labels)]


@fused
def _overlap_ratio(whole: Tensor, other: Tensor, *, average: str) -> Tensor:
    """The share of `whole` that is also in `other`."""
    axes = [axis for axis in range(whole.ndim) if axis != 1 or average == "micro"]
    shares = (whole & other).sum(axes) / whole.sum(axes).clip(1)
    return shares.sum() / (whole | other).any(axes).sum().clip(1) if average == "macro" else shares
