"""Which epoch is the best, and early stopping."""

import math
from collections.abc import Sequence

from lionet._host.errors import ArgumentError
from lionet._training.progress import Progress, Report
from lionet._training.scoring import Scorer

# Whether higher is better. The first of them that a run reports is monitored by default.
_DEFAULTS = {"iou": True, "accuracy": True, "loss": False}


class Monitor:
    """Compares epochs by one score of the test data. Where that is equal, the lower test loss wins."""

    def __init__(self, name: str | None, patience: int | None, scorer: Scorer) -> None:
        self._name, self._patience, self._scorer = name, patience, scorer
        if name is not None and not scorer.has_defaults:
            self._is_higher_better(name)  # so that a mistake does not wait for the first epoch

    def review(self, progress: Progress, epochs: Sequence[Report]) -> None:
        """After an epoch, whose report is the last."""
        merit = self._merit(epochs[-1])
        if not progress.best_epoch or merit > self._merit(epochs[progress.best_epoch - 1]):
            progress.best_epoch = len(epochs)
        self.check_patience(progress)

    def check_patience(self, progress: Progress) -> None:
        waited = progress.epochs_done - progress.best_epoch
        if self._patience is not None and progress.best_epoch and waited >= self._patience:
            progress.stop_reason = f"no epoch after epoch {progress.best_epoch} was better"

    def _name_in(self, report: Report) -> str:
        return self._name or next(name for name in _DEFAULTS if isinstance(report.test_scores.get(name), float))

    def _merit(self, report: Report) -> tuple[float, float]:
        name, scores = self._name_in(report), report.test_scores
        sign = 1 if self._is_higher_better(name) else -1
        if name not in scores or isinstance(scores[name], list):
            known = ", ".join(name for name, score in scores.items() if not isinstance(score, list))
            raise ArgumentError(f"monitor needs a score that is one number, and {name!r} is not; this run has {known}")
        return -math.inf if scores[name] is None else sign * scores[name], -scores["loss"]

    def _is_higher_better(self, name: str) -> bool:
        metrics = self._scorer.metrics
        if name not in (known := dict.fromkeys(["loss", "accuracy", *metrics])):
            raise ArgumentError(f"there is no score {name!r} to monitor; this run has {', '.join(known)}")
        stated = metrics[name].higher_is_better if name in metrics else None
        if (is_higher := _DEFAULTS.get(name) if stated is None else stated) is None:
            raise ArgumentError(f"to monitor {name!r}, say which way is better: metrics.Mean(f, higher_is_better=True)")
        return is_higher
