"""A run's position, and its metrics."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class MetricSums:
    """Sums over batches, so that each sample or label has the same weight. Checkpoints store the fields by name."""

    samples: int = 0
    summed_loss: float = 0.0
    labels: int = 0  # 0 unless the targets are class labels
    top1: int = 0
    top5: int = 0
    load_seconds: float = 0.0
    compute_seconds: float = 0.0
    loss_weight: float = 0.0  # the number of samples, or the summed weight of the labels that count
    top5_labels: int = 0  # those for which top-5 accuracy says something

    def merge(self, other: "MetricSums") -> None:
        for name, amount in vars(other).items():
            vars(self)[name] += amount

    @property
    def loss(self) -> float:
        return self.summed_loss / (self.loss_weight or 1)

    @property
    def accuracy(self) -> float | None:
        return self.top1 / self.labels if self.labels else None

    @property
    def top5_accuracy(self) -> float | None:
        return self.top5 / self.labels if self.labels else None


@dataclass(frozen=True)
class Report:
    """What `fit` measured over an epoch, or over the steps since its last report.

    `kind` is "epoch" or "step", `epoch` counts from 1, `step` is the number of steps so far, and `lr` is the rate of
    the last. Losses are means over samples, or over the labels that `cross_entropy` counts. Accuracies are from 0 to 1,
    or None unless the targets are class labels. `load_seconds` were spent waiting for batches.
    The test's scores are None without test data, and between epochs. `test_metrics` has the run's `metrics` by
    name, as numbers or lists, with None for one that is not defined. `shows_top5` is False, and top-5 accuracy is not
    printed, for five classes or fewer and for segmentation.
    """

    kind: str
    epoch: int
    step: int
    loss: float
    accuracy: float | None
    top5_accuracy: float | None
    lr: float
    samples_per_second: float
    load_seconds: float
    compute_seconds: float
    test_loss: float | None = None
    test_accuracy: float | None = None
    test_top5_accuracy: float | None = None
    test_metrics: dict[str, Any] = field(default_factory=dict, hash=False)
    shows_top5: bool = True

    @property
    def test_scores(self) -> dict[str, Any]:
        """`test_metrics` together with the test's "loss" and "accuracy", where those are measured."""
        built_in = {"loss": self.test_loss, "accuracy": self.test_accuracy}
        return {name: score for name, score in built_in.items() if score is not None} | self.test_metrics

    def __str__(self) -> str:
        parts = [
            f"epoch {self.epoch:>2}" if self.kind == "epoch" else f"  step {self.step}",
            format_metrics(self.loss, self.accuracy, self.top5_accuracy if self.shows_top5 else None),
            f"lr {self.lr:.1e}",
            f"{self.samples_per_second:,.{1 if self.samples_per_second < 100 else 0}f} images/s",
            f"load {self.load_seconds:.1f} s",
            f"compute {self.compute_seconds:.1f} s",
        ]
        if self.test_loss is not None:
            top5 = self.test_top5_accuracy if self.shows_top5 else None
            parts.append(f"| test {format_metrics(self.test_loss, self.test_accuracy, top5)}")
        parts += [f"{name} {score:#.4g}" for name, score in self.test_metrics.items() if isinstance(score, int | float)]
        return "  ".join(parts)


def logged_fields(report: Report) -> dict[str, Any]:
    """Those that have a value."""
    return {name: value for name, value in vars(report).items() if value not in (None, {}) and name != "shows_top5"}


def curve_points(report: Report) -> dict[str, float]:
    """Each measurement that is one number, with a metric under a name like `test_f1`."""
    named = vars(report) | {f"test_{name}": score for name, score in report.test_metrics.items()}
    return {name: x for name, x in named.items() if type(x) in (int, float) and name not in ("epoch", "step")}


def format_metrics(loss: float, top1: float | None, top5: float | None) -> str:
    accuracies = (f"  top-{k} {share:.1%}" for k, share in ((1, top1), (5, top5)) if share is not None)
    return f"loss {loss:.4f}" + "".join(accuracies)


@dataclass
class Progress:
    epochs_done: int = 0
    position: int = 0  # the index of the next batch in the current epoch
    step: int = 0
    lr: float = 0.0
    loss: float = 0.0  # of the last step
    this_epoch: MetricSums = field(default_factory=MetricSums)
    unreported: MetricSums = field(default_factory=MetricSums)
    best_epoch: int = 0  # from 1, or 0 while none has been scored
    stop_reason: str | None = None  # why the run ends before its last epoch

    def has_finished(self, epochs: object) -> bool:
        return self.position == 0 and (self.epochs_done == epochs or self.stop_reason is not None)

    def report(
        self, kind: str, sums: MetricSums, test: MetricSums | None = None, metrics: dict[str, Any] | None = None
    ) -> Report:
        seconds = sums.load_seconds + sums.compute_seconds
        return Report(
            kind,
            self.epochs_done + 1,
            self.step,
            sums.loss,
            sums.accuracy,
            sums.top5_accuracy,
            self.lr,
            sums.samples / max(seconds, 1e-9),
            sums.load_seconds,
            sums.compute_seconds,
            None if test is None else test.loss,
            None if test is None else test.accuracy,
            None if test is None else test.top5_accuracy,
            metrics or {},
            any(each.top5_labels for each in (sums, test) if each),
        )
