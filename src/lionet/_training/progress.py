"""A run's position, and its metrics."""

from dataclasses import dataclass, field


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
    The test's scores are None without test data, and between epochs.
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

    def __str__(self) -> str:
        parts = [
            f"epoch {self.epoch:>2}" if self.kind == "epoch" else f"  step {self.step}",
            format_metrics(self.loss, self.accuracy, self.top5_accuracy),
            f"lr {self.lr:.1e}",
            f"{self.samples_per_second:,.{1 if self.samples_per_second < 100 else 0}f} images/s",
            f"load {self.load_seconds:.1f} s",
            f"compute {self.compute_seconds:.1f} s",
        ]
        if self.test_loss is not None:
            parts.append(f"| test {format_metrics(self.test_loss, self.test_accuracy, self.test_top5_accuracy)}")
        return "  ".join(parts)


def format_metrics(loss: float, top1: float | None, top5: float | None) -> str:
    return f"loss {loss:.4f}" + ("" if top1 is None else f"  top-1 {top1:.1%}  top-5 {top5:.1%}")


@dataclass
class Progress:
    epochs_done: int = 0
    position: int = 0  # the index of the next batch in the current epoch
    step: int = 0
    lr: float = 0.0
    this_epoch: MetricSums = field(default_factory=MetricSums)
    unreported: MetricSums = field(default_factory=MetricSums)

    def report(self, kind: str, sums: MetricSums, test: MetricSums | None = None) -> Report:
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
            *(() if test is None else (test.loss, test.accuracy, test.top5_accuracy)),
        )
