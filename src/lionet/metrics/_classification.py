"""Metrics of predicted classes, over a whole data set."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from lionet._array.operands import as_integer
from lionet._checks import as_choice, as_count, as_real
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, BoundsError, DTypeError, ShapeError
from lionet.metrics._functions import AVERAGES
from lionet.metrics._metric import Metric, as_numbers


class _Rows(NamedTuple):
    """A batch with a row for each sample, or for each pixel of a dense target."""

    logits: Array  # (rows, classes)
    target: Array  # labels (rows,), or for a multi-label target truth values (rows, classes)
    is_counted: Array | None  # None for labels, whose ignored rows are gone

    def decisions(self, threshold: float | None) -> tuple[Array, Array]:
        """Whether each class of a multi-label target is predicted, and whether it is present."""
        assert self.is_counted is not None
        return (self.logits > (threshold or 0)) & self.is_counted, self.target


class _ClassMetric(Metric):
    takes_labels = True

    def __init__(self, *, threshold: float | None = None, ignore_index: int | None = None) -> None:
        self.threshold = None if threshold is None else as_real(threshold, "threshold")
        self.ignore_index = None if ignore_index is None else as_integer(ignore_index, "ignore_index")

    def _rows(self, output: Any, target: Any) -> _Rows:
        logits, target = as_numbers(output, "output", self), as_numbers(target, "target", self)
        if logits.ndim == 1:
            logits = logits[:, None]
        classes, label_shape = logits.shape[1], (len(logits), *logits.shape[2:])
        if target.shape not in (logits.shape, label_shape):
            raise ShapeError(
                f"{self} needs labels of shape {label_shape} for logits {logits.shape}, or zeros and ones in the shape "
                f"of the logits, but got {target.shape}"
            )
        rows = np.moveaxis(logits, 1, -1).reshape(-1, classes)
        if target.shape == logits.shape or classes == 1:
            return self._multi_label(rows, np.moveaxis(target.reshape(logits.shape), 1, -1).reshape(rows.shape))
        return self._labelled(rows, target.ravel())

    def _multi_label(self, logits: Array, target: Array) -> _Rows:
        is_counted = np.ones(target.shape, bool) if self.ignore_index is None else target != self.ignore_index
        if (others := target[is_counted & (target != 0) & (target != 1)]).size:
            raise BoundsError(f"{self} takes a target of zeros and ones, but it has {others[0]}")
        return _Rows(logits, is_counted & (target == 1), is_counted)

    def _labelled(self, logits: Array, labels: Array) -> _Rows:
        if labels.dtype.kind == "f":
            raise DTypeError(f"{self} needs integer labels, but got {labels.dtype}; convert them with .astype(int)")
        if self.threshold is not None:
            raise ArgumentError(f"the threshold of {self} needs a target of zeros and ones in the shape of the logits")
        labels = labels.astype(np.int64)
        if self.ignore_index is not None:
            logits, labels = logits[labels != self.ignore_index], labels[labels != self.ignore_index]
        if (others := labels[(labels < 0) | (labels >= logits.shape[1])]).size:
            raise BoundsError(
                f"{self} got the label {others[0]} for {logits.shape[1]} classes; ignore_index leaves a label out"
            )
        return _Rows(logits, labels, None)


class Accuracy(_ClassMetric):
    """The share of labels among the `k` greatest logits, or of right decisions for a multi-label target.

    Targets, `threshold` and `ignore_index` are as for `Precision`. A tie goes to the lower class.
    """

    def __init__(self, *, k: int = 1, threshold: float | None = None, ignore_index: int | None = None) -> None:
        self.k = as_count(k, "k")
        super().__init__(threshold=threshold, ignore_index=ignore_index)

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        logits, labels, is_counted = rows = self._rows(output, target)
        if is_counted is not None:
            if self.k > 1:
                raise ArgumentError(f"{self} needs one label for each sample, and not a multi-label target")
            return (np.equal(*rows.decisions(self.threshold)) & is_counted).sum(), is_counted.sum()
        own = np.take_along_axis(logits, labels[:, None], 1)
        is_ahead = (logits > own) | ((logits == own) & (np.arange(logits.shape[1]) < labels[:, None]))
        return (is_ahead.sum(1) < self.k).sum(), len(labels)

    def summarize(self, *totals: Any) -> float:
        right, count = totals
        return float(right / max(count, 1))


class ConfusionMatrix(_ClassMetric):
    """Counts as int64 (true class, predicted class). The arguments are those of `Precision`.

    A multi-label target or a single logit gives (classes, 2, 2): a matrix of absent and present for each class.
    """

    higher_is_better = None

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        rows = self._rows(output, target)
        classes = rows.logits.shape[1]
        if rows.is_counted is None:
            cells = rows.target * classes + rows.logits.argmax(1)
            return (np.bincount(cells, minlength=classes**2).reshape(classes, classes),)
        predicted, present = rows.decisions(self.threshold)
        cells = 4 * np.arange(classes) + 2 * present + predicted
        return (np.bincount(cells[rows.is_counted], minlength=4 * classes).reshape(classes, 2, 2),)

    def summarize(self, *totals: Any) -> Array:
        return np.array(totals[0], np.int64)


class _Overlap(_ClassMetric):
    """A ratio of each class's true positives, predictions and occurrences."""

    def __init__(
        self, *, average: str = "macro", threshold: float | None = None, ignore_index: int | None = None
    ) -> None:
        self.average = as_choice(average, "average", AVERAGES)
        super().__init__(threshold=threshold, ignore_index=ignore_index)

    @abstractmethod
    def _ratio(self, hits: Array, predicted: Array, present: Array) -> tuple[Array, Array]:
        """The numerator and the denominator."""

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        rows = self._rows(output, target)
        if rows.is_counted is not None:
            predicted, present = rows.decisions(self.threshold)
            return (predicted & present).sum(0), predicted.sum(0), present.sum(0)
        chosen, labels = rows.logits.argmax(1), rows.target
        counted = labels[chosen == labels], chosen, labels
        return tuple(np.bincount(each, minlength=rows.logits.shape[1]) for each in counted)

    def summarize(self, *totals: Any) -> Any:
        hits, predicted, present = (each.sum(keepdims=True) if self.average == "micro" else each for each in totals)
        numerator, denominator = self._ratio(hits, predicted, present)
        shares = numerator / denominator.clip(1)
        return shares if self.average == "none" else float(shares.sum() / max((predicted + present > 0).sum(), 1))


class Precision(_Overlap):
    """Of the predictions of a class, the share that are right. 0/0 gives 0.

    With labels (batch, ...) for logits (batch, classes, ...), the greatest logit is the prediction. With a target of
    zeros and ones in the shape of the logits, or with a single logit, each one above `threshold`, by default 0, is a
    prediction. `average` is "none" for an array with each class's share, "macro" for their mean over the classes that
    are predicted or present, or "micro" for all predictions together. Targets that are `ignore_index` are left out.
    """

    def _ratio(self, hits: Array, predicted: Array, present: Array) -> tuple[Array, Array]:
        return hits, predicted


class Recall(_Overlap):
    """Of the samples of a class, the share that are found. The arguments are those of `Precision`."""

    def _ratio(self, hits: Array, predicted: Array, present: Array) -> tuple[Array, Array]:
        return hits, present


class F1(_Overlap):
    """The harmonic mean of precision and recall, or for masks the Dice score. The arguments are as for `Precision`."""

    def _ratio(self, hits: Array, predicted: Array, present: Array) -> tuple[Array, Array]:
        return 2 * hits, predicted + present


class IoU(_Overlap):
    """Intersection over union, the Jaccard index. The arguments are those of `Precision`."""

    def _ratio(self, hits: Array, predicted: Array, present: Array) -> tuple[Array, Array]:
        return hits, predicted + present - hits


class AUC(_ClassMetric):
    """The area under the ROC curve of each class against the rest. It keeps all scores, so it is exact.

    With labels the scores are softmax probabilities, and with a multi-label target the logits. A class that is never or
    always present has NaN. `average` is "macro" for the mean over the other classes, or "none" for an array.
    """

    def __init__(self, *, average: str = "macro", ignore_index: int | None = None) -> None:
        self.average = as_choice(average, "average", ("macro", "none"))
        super().__init__(ignore_index=ignore_index)

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        logits, target, is_counted = self._rows(output, target)
        if is_counted is not None:
            return [logits.copy()], [target], [is_counted]
        shifted = logits - logits.max(1, keepdims=True).astype(np.float64)
        log_probabilities = shifted - np.logaddexp.reduce(np.sort(shifted, 1), 1, keepdims=True)  # so ties stay ties
        return [log_probabilities], [target[:, None] == np.arange(logits.shape[1])], [np.ones(logits.shape, bool)]

    def summarize(self, *totals: Any) -> Any:
        columns = zip(*(np.concatenate(parts).T for parts in totals), strict=True)
        areas = np.array([_area(scores[present], scores[counted & ~present]) for scores, present, counted in columns])
        if self.average == "none":
            return areas
        return math.nan if np.isnan(areas).all() else float(np.nanmean(areas))


def _area(positives: Array, negatives: Array) -> float:
    """The chance that a positive scores above a negative, where a tie counts half."""
    if not (positives.size and negatives.size):
        return math.nan
    negatives = np.sort(negatives)
    twice = np.searchsorted(negatives, positives, "left").sum() + np.searchsorted(negatives, positives, "right").sum()
    return float(twice / (2 * positives.size * negatives.size))
