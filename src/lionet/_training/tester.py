"""Scoring a run on its test data after each epoch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lionet import nn
from lionet._training import fingerprints
from lionet._training.evaluation import Evaluator, Loss
from lionet._training.iterables import IterableLoader
from lionet._training.model_card import model_activation
from lionet._training.monitor import Monitor
from lionet._training.options import FitOptions
from lionet._training.progress import MetricSums
from lionet._training.scoring import Scorer
from lionet.data import Loader

if TYPE_CHECKING:
    from lionet._training.group import TrainingGroup


class Tester:
    """Its results are those of all ranks' batches."""

    def __init__(
        self, model: nn.Layer, loader: Loader, loss: Loss, group: "TrainingGroup", options: FitOptions
    ) -> None:
        self.loader, self._group, self._monitored = loader, group, options.monitor
        self._scorer = Scorer(options.metrics, *model_activation(model, loss, []))
        self._evaluator = Evaluator(model, loss, options.graph, self._scorer)
        self.monitor = Monitor(options.monitor, options.patience, self._scorer)

    def settings(self) -> dict[str, Any]:
        """They decide which epoch is the best, so a resumed run must match them."""
        described = {name: fingerprints.stable_repr(metric) for name, metric in self._scorer.metrics.items()}
        return {"metrics": None if self._scorer.has_defaults else described, "monitor": self._monitored}

    def run(self, epoch: int, between_batches: Callable[[], None]) -> MetricSums:
        """One pass. All ranks call `between_batches` together, so it is left out where their lengths may differ."""
        self.loader.epoch, self.loader.position = epoch, 0
        is_in_step = self._group.is_single_process or not isinstance(self.loader, IterableLoader)
        return self._evaluator(
            self.loader,
            between_batches if is_in_step else lambda: None,
            lambda own: self._group.all_reduce("has evaluated the test data", own)[0],
        )

    def scores(self) -> dict[str, Any]:
        """The metrics of the last pass."""
        return self._scorer.scores(lambda totals: self._group.all_gather("gathers the metrics", totals))
