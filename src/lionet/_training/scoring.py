"""The `metrics` of `ln.fit`: those that were asked for, or else those that suit the model's task."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from lionet import metrics
from lionet._checkpoint.card import Activation
from lionet._engine.core import Tensor, dtypes
from lionet._host.errors import ArgumentError, DTypeError, LionetError
from lionet._layers.arguments import at_least_float32
from lionet.metrics import Metric

MetricLike: TypeAlias = str | Metric | Callable[[Any, Any], Any]
Metrics: TypeAlias = Sequence[MetricLike] | Mapping[str, MetricLike]

_WITH_THRESHOLD: dict[str, Callable[..., Metric]] = {
    "accuracy": metrics.Accuracy,
    "precision": metrics.Precision,
    "recall": metrics.Recall,
    "f1": metrics.F1,
    "iou": metrics.IoU,
    "confusion": metrics.ConfusionMatrix,
}
_BY_NAME = _WITH_THRESHOLD | {"auc": metrics.AUC, "mae": metrics.MAE, "rmse": metrics.RMSE, "r2": metrics.R2}
_NAMES: dict[object, str] = {kind: name for name, kind in _BY_NAME.items()}
_BATCH_FUNCTIONS = (metrics.accuracy, metrics.precision, metrics.recall)  # whose mean over batches would be inexact


class Scorer:
    """Scores one pass over the test data after another. A default metric that does not fit the data is dropped."""

    def __init__(self, given: Metrics | None, activation: Activation | None, is_applied: bool) -> None:
        self._activation, self._is_applied = activation, is_applied
        self.has_defaults = self._awaits_defaults = given is None
        self.metrics: dict[str, Metric] = {}
        if isinstance(given, str) or not isinstance(given, Sequence | Mapping | None):
            raise DTypeError(f"metrics is a list or a dict, such as ['f1'], not {given!r}")
        for name, each in given.items() if isinstance(given, Mapping) else ((None, each) for each in given or ()):
            metric = self._as_metric(each)
            name = _name_of(metric) if name is None else name
            if not isinstance(name, str) or name in ("loss", *self.metrics):
                raise ArgumentError(f"{name!r} cannot name a metric, or is taken. Give the metrics in a dict by name.")
            self.metrics[name] = metric

    def _as_metric(self, given: MetricLike) -> Metric:
        if isinstance(given, Metric):
            own = copy.copy(given)  # the caller's totals stay as they are
            own.reset()
            return own
        if isinstance(given, str):
            if given not in _BY_NAME:
                raise ArgumentError(f"there is no metric {given!r}; choose from {', '.join(_BY_NAME)}")
            has_probabilities = self._activation == "sigmoid" and self._is_applied and given in _WITH_THRESHOLD
            return _BY_NAME[given](**{"threshold": 0.5} if has_probabilities else {})
        if isinstance(given, type) or not callable(given):
            raise DTypeError(f"a metric is a name, a function, or an object such as metrics.F1(), not {given!r}")
        function, settings = (given.func, given.keywords) if isinstance(given, functools.partial) else (given, {})
        return _BY_NAME[function.__name__](**settings) if function in _BATCH_FUNCTIONS else metrics.Mean(given)

    def choose_defaults(self, output: Any, target: Any) -> None:
        """By the first batch."""
        if self._awaits_defaults and isinstance(output, Tensor) and isinstance(target, Tensor | np.ndarray):
            self.metrics = {name: self._as_metric(name) for name in _defaults(output, target, self._activation)}
        self._awaits_defaults = False

    def update(self, output: Any, target: Any, ranks: Tensor | None) -> None:
        """`ranks` are 0 for the labels that the loss ignores."""
        labelled = functools.cache(lambda: self._labelled(output, target, ranks))
        for name, metric in list(self.metrics.items()):
            try:
                metric.update(*labelled() if metric.takes_labels else (output, target))
            except LionetError as error:
                if not self.has_defaults:
                    error.message = f"the metric {name!r} cannot score the test data: {error.message}"
                    raise
                del self.metrics[name]

    def _labelled(self, output: Any, target: Any, ranks: Tensor | None) -> tuple[Any, Any]:
        if not (isinstance(output, Tensor) and isinstance(target, Tensor | np.ndarray)) or output.ndim < 2:
            return output, target
        logits, labels = np.asarray(at_least_float32(output)), np.asarray(target)
        if self._activation == "softmax" and self._is_applied:
            logits = np.log(logits.clip(np.finfo(logits.dtype).tiny))
        if self._activation == "softmax" and labels.shape == logits.shape:  # probabilities, and not several labels
            return logits, labels.argmax(1)
        if ranks is None or not ranks.shape == labels.shape == (len(logits), *logits.shape[2:]):
            return logits, labels
        is_counted = ranks.numpy() > 0
        return np.moveaxis(logits, 1, -1)[is_counted], labels[is_counted]

    def scores(self, all_gather: Callable[[Any], list[Any]]) -> dict[str, Any]:
        """Those of all ranks' batches, as JSON can hold them."""
        by_rank = all_gather({name: metric.totals for name, metric in self.metrics.items()})
        self.metrics = {name: each for name, each in self.metrics.items() if all(name in own for own in by_rank)}
        scores = {}
        for name, metric in self.metrics.items():
            metric.reset()
            for totals in by_rank:
                metric.merge(totals[name])
            scores[name] = _as_json(np.asarray(metric.compute()).tolist())
            metric.reset()
        return scores


def _name_of(metric: Metric) -> str:
    named = metric.function if isinstance(metric, metrics.Mean) else type(metric)
    with contextlib.suppress(TypeError, KeyError):
        return _NAMES[named]
    return str(getattr(getattr(named, "func", named), "__name__", type(named).__name__)).lower()


def _defaults(output: Tensor, target: Tensor | np.ndarray[Any, Any], activation: Activation | None) -> tuple[str, ...]:
    """Classification has none, since every report has its accuracy."""
    if activation == "none":
        return ("mae", "rmse", "r2") if output.ndim <= 2 else ("mae", "rmse")
    is_dense = output.ndim >= 4
    if activation != "sigmoid":
        return ("iou",) if is_dense and target.ndim == output.ndim - 1 and not dtypes.is_float(target.dtype) else ()
    if output.ndim > 2:
        return ("iou", "f1") if is_dense else ()
    return ("accuracy", "f1", "auc") if output.size == len(output) else ("f1", "auc")


def _as_json(score: Any) -> Any:
    """None stands for a score that is not defined."""
    if isinstance(score, list):
        return list(map(_as_json, score))
    if not isinstance(score, int | float):
        raise DTypeError(f"a metric must give a number or an array of numbers, not {score!r:.60}")
    return score if math.isfinite(score) else None
