"""A model's scores on a data set: overall, for each class, and its worst mistakes."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lionet import losses, metrics, nn
from lionet._array.indexing import one_hot
from lionet._checkpoint.card import Activation
from lionet._data.datasets import Task
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._inference.outputs import activated
from lionet._training.evaluation import Evaluator, Loss
from lionet._training.progress import MetricSums
from lionet._training.scoring import Scorer
from lionet.data import Loader

Problem: TypeAlias = Task | Literal["regression"]

MAX_CONFUSION_CLASSES = 2000  # the matrix grows with their square
_KEPT_MISTAKES = 24
_SHOWN = {  # each score's title and format
    "iou": ("mean IoU", ".3f"),
    "accuracy": ("accuracy", ".1%"),
    "top5": ("top-5 accuracy", ".1%"),
    "f1": ("mean F1", ".3f"),
    "auc": ("AUC", ".3f"),
    "mae": ("MAE", ".4g"),
    "rmse": ("RMSE", ".4g"),
    "r2": ("R2", ".3f"),
    "loss": ("loss", ".4f"),
}


class ClassScore(NamedTuple):
    """A share of nothing is None. In a segmentation, the samples are pixels."""

    number: int
    label: str
    precision: float | None
    recall: float | None
    f1: float | None
    samples: int

    @property
    def iou(self) -> float | None:
        return None if self.f1 is None else self.f1 / (2 - self.f1)


class Mistake(NamedTuple):
    sample: int  # its index in the data set
    truth: str
    answer: str
    confidence: float | None  # the probability of the answer, if the model gives one; or a mask's share of wrong pixels


@dataclass(frozen=True)
class Scores:
    problem: Problem
    sums: MetricSums
    metrics: dict[str, float | None]
    per_class: list[ClassScore]
    confusion: Array | None  # as `metrics.ConfusionMatrix` gives it
    mistakes: list[Mistake]  # the worst first
    num_mistakes: int  # the samples that have one

    def worst_first(self) -> list[ClassScore]:
        """By F1. Classes that are only predicted come last, and those that never occur are left out."""
        scored = (each for each in self.per_class if each.f1 is not None)
        return sorted(scored, key=lambda each: (not each.samples, each.f1, -each.samples))

    @property
    def overlap_title(self) -> str:
        """What the last of a class's `shares` is. Both rank the classes alike."""
        return "IoU" if self.problem == "segmentation" else "F1"

    def shares(self, score: ClassScore) -> list[tuple[float | None, str]]:
        """A class's precision, recall and overlap, each with its text."""
        overlap = score.iou if self.problem == "segmentation" else score.f1
        specs = (score.precision, ".1%"), (score.recall, ".1%"), (overlap, ".3f")
        return [(share, "-" if share is None else format(share, spec)) for share, spec in specs]

    def headlines(self) -> dict[str, str]:
        """The overall scores as text, by their titles, with the chief one first."""
        top5 = self.sums.top5_accuracy if self.sums.top5_labels else None
        scores = {"accuracy": self.sums.accuracy, "top5": top5, **self.metrics, "loss": self.sums.loss}
        return {
            title: format(scores[key], spec) for key, (title, spec) in _SHOWN.items() if scores.get(key) is not None
        }


class Tally(NamedTuple):
    """What one pass has summed up. Ranks that share a data set exchange theirs."""

    sums: MetricSums
    totals: dict[str, Any]  # of each metric
    samples: Array  # the indices of those that were not damaged

    def as_plain_data(self) -> dict[str, Any]:
        return self._asdict() | {"sums": vars(self.sums)}

    @classmethod
    def from_plain_data(cls, sums: dict[str, Any], totals: dict[str, Any], samples: Array) -> "Tally":
        return cls(MetricSums(**sums), totals, samples)


class Scoring:
    """Scores a model whose outputs are logits for `classes`, or a regression's value."""

    def __init__(self, name: str, problem: Problem, classes: Sequence[str], activation: Activation | None) -> None:
        self._name, self._problem, self._classes, self._activation = name, problem, classes, activation

    def tally(self, model: nn.Layer, loader: Loader, graph: bool, first: int = 0) -> Tally:
        """One pass over a loader that goes in order, and has the samples of the data set from `first` on."""
        scorer = Scorer(self._metrics(), None, is_applied=False)
        sums = Evaluator(model, self._loss(getattr(loader.dataset, "ignore_index", None)), graph, scorer)(loader)
        if not math.isfinite(sums.loss):
            raise DataError(f"the loss of {self._name} is {sums.loss}; look for NaN in the data or in the weights")
        samples = np.delete(np.arange(len(loader.dataset)), list(loader.damaged))
        return Tally(sums, {name: each.totals for name, each in scorer.metrics.items()}, first + samples)

    def scores(self, tallies: Sequence[Tally]) -> Scores:
        sums, measures = MetricSums(), self._metrics()
        for tally in tallies:
            sums.merge(tally.sums)
            for name, metric in measures.items():
                metric.merge(tally.totals[name])
        found = {name: metric.compute() for name, metric in measures.items()}
        errors, confusion = found.pop("errors"), found.pop("confusion", None)
        per_class = [self._class_score(number, *counts) for number, counts in enumerate(found.pop("counts", ()))]
        samples = np.concatenate([tally.samples for tally in tallies])
        count = int((errors[:, 0] >= 0).sum())
        worst = np.argsort(-errors[:, 0], kind="stable")[: min(count, _KEPT_MISTAKES)]
        mistakes = [self._mistake(int(samples[row]), *errors[row, 1:].tolist()) for row in worst]
        overall = {name: score if math.isfinite(score) else None for name, score in found.items()}
        return Scores(self._problem, sums, overall, per_class, confusion, mistakes, count)

    def _loss(self, ignore_index: int | None) -> Loss:
        if self._problem == "segmentation":
            return functools.partial(losses.cross_entropy, ignore_index=ignore_index)
        if self._activation == "softmax":
            return losses.cross_entropy
        loss = losses.binary_cross_entropy_with_logits if self._activation == "sigmoid" else losses.mse
        if self._problem != "classification":
            return loss
        return lambda outputs, labels: loss(outputs, one_hot(labels, outputs.shape[1]))

    def _metrics(self) -> dict[str, metrics.Metric]:
        chosen: dict[str, metrics.Metric] = {"errors": _Errors(self._problem, self._activation)}
        if self._problem == "regression":
            return chosen | {"mae": metrics.MAE(), "rmse": metrics.RMSE(), "r2": metrics.R2()}
        chosen |= {"counts": _ClassCounts(), "f1": metrics.F1()}
        if self._problem == "segmentation":
            chosen["iou"] = metrics.IoU()
        elif self._problem == "multi-label" or len(self._classes) == 2:
            chosen["auc"] = metrics.AUC()
        if self._problem == "multi-label" or len(self._classes) <= MAX_CONFUSION_CLASSES:
            chosen["confusion"] = metrics.ConfusionMatrix()
        return chosen

    def _class_score(self, number: int, hits: int, predicted: int, present: int) -> ClassScore:
        precision, recall = hits / predicted if predicted else None, hits / present if present else None
        f1 = 2 * hits / (predicted + present) if predicted + present else None
        return ClassScore(number, self._label(number), precision, recall, f1, present)

    def _label(self, number: float) -> str:
        """A model may have more outputs than there are names."""
        return self._classes[int(number)] if number < len(self._classes) else str(int(number))

    def _mistake(self, sample: int, truth: float, answer: float, score: float) -> Mistake:
        if self._problem == "regression":
            return Mistake(sample, f"{truth:.4g}", f"{answer:.4g}", None)
        if self._problem != "multi-label":
            return Mistake(
                sample, self._label(truth), self._label(answer), None if self._activation == "none" else score
            )
        yes, no = self._label(answer), f"no {self._label(answer)}"
        return Mistake(sample, yes, no, score) if truth else Mistake(sample, no, yes, score)


class _ClassCounts(metrics.F1):
    """Each class's true positives, predictions and samples. They tell a share of nothing from a share of 0."""

    def summarize(self, *totals: Any) -> Any:
        return np.column_stack(totals).tolist()


class _Errors(metrics.Metric):
    """For each sample: how bad its answer is, or -1 if it is right; the truth; the answer; and its probability.

    With several labels, the answer is the class that is most wrong, and the truth is whether that is present. For a
    mask, they are its most frequent confusion, and the share of wrong pixels takes the place of the probability.
    """

    def __init__(self, problem: Problem, activation: Activation | None) -> None:
        self.problem, self.activation = problem, activation

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        if self.problem == "regression":
            error = abs(output - target)[:, 0]
            return ([np.column_stack([np.where(error > 0, error, -1), target, output, error])],)
        if self.problem == "segmentation":
            return ([np.array(list(map(_mask_error, output, target)))],)
        rows = np.arange(len(output))
        if self.problem == "classification":
            truth, answer = target, output.argmax(1)
            is_wrong, score = answer != truth, activated(output, self.activation)[rows, answer]
        else:
            wrongness = np.where((output > 0) != target, abs(output), -1)
            answer = wrongness.argmax(1)
            truth, margin = target[rows, answer], wrongness[rows, answer]
            is_wrong, score = margin >= 0, activated(margin, "sigmoid")
        return ([np.column_stack([np.where(is_wrong, score.clip(0), -1), truth, answer, score])],)

    def summarize(self, *totals: Any) -> Array:
        return np.concatenate(totals[0])


def _mask_error(logits: Array, mask: Array) -> tuple[float, int, int, float]:
    """A row of `_Errors`, for logits (classes, height, width). Ignored pixels have a value that is no class."""
    answers, is_counted = logits.argmax(0), mask < len(logits)
    is_wrong = is_counted & (answers != mask)
    if not is_wrong.any():
        return -1, 0, 0, 0
    pairs, counts = np.unique(mask[is_wrong] * len(logits) + answers[is_wrong], return_counts=True)
    truth, answer = divmod(int(pairs[counts.argmax()]), len(logits))
    share = float(is_wrong.sum() / is_counted.sum())
    return share, truth, answer, share
