"""What `lionet train` measures besides accuracy, and what it says at the end."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from lionet import metrics
from lionet._data.subsets import labels_of
from lionet._tools.printing import printable
from lionet._tools.sources import Labelled
from lionet._training.fit import Outcome
from lionet._training.folder import BEST
from lionet._training.options import FitOptions
from lionet._training.progress import Report

_WEAKEST = 3  # classes that are named
_HEADLINE_METRICS = {"iou": "mean IoU", "f1": "mean F1"}  # of segmentation, and of several labels
_RECALLS, _MEAN_RECALL = "recall", "mean_recall"


def with_metrics(options: FitOptions, balance: bool) -> FitOptions:
    """Accuracy hardly notices a rare class, so a balanced run's best epoch is that with the best mean recall."""
    recalls = {_RECALLS: metrics.Recall(average="none")}
    if not balance:
        return dataclasses.replace(options, metrics=recalls)
    return dataclasses.replace(options, metrics=recalls | {_MEAN_RECALL: metrics.Recall()}, monitor=_MEAN_RECALL)


def print_results(outcome: Outcome, test: Labelled | None, options: FitOptions) -> None:
    last, best = outcome.reports[-1], outcome.best
    if best is not None and options.out is not None:
        print(f"best epoch {best.epoch}: {_headline(best)}, in {Path(options.out) / BEST}")
    if test is not None and _RECALLS in last.test_metrics:
        counts = np.bincount(labels_of(test), minlength=test.num_classes).tolist()
        print_weakest("lowest recall", zip(last.test_metrics[_RECALLS], counts, test.classes, strict=False))
    print(_headline(last))


def _headline(report: Report) -> str:
    if report.test_loss is None:
        return (
            f"training loss {report.loss:.4f}"
            if report.accuracy is None
            else f"training accuracy {report.accuracy:.1%}"
        )
    for name, title in _HEADLINE_METRICS.items():
        if (score := report.test_metrics.get(name)) is not None:
            return f"test {title} {score:.3f}"
    if report.test_accuracy is None:
        return f"test loss {report.test_loss:.4f}"
    return f"test accuracy {report.test_accuracy:.1%}"


def print_weakest(title: str, classes: Iterable[tuple[float, int, str]]) -> None:
    """Name those that were found least often. Each class is its recall, its number of samples and its name."""
    missed = sorted(each for each in classes if each[0] < 1 and each[1])
    if named := [f"{printable(name)} {recall:.0%} of {count:,}" for recall, count, name in missed[:_WEAKEST]]:
        print(f"{title}: {', '.join(named)}")
