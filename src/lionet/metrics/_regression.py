"""Metrics of predicted numbers, over a whole data set."""

import math
from typing import Any

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import ShapeError
from lionet.metrics._metric import Metric, as_numbers


def _pair(output: Any, target: Any, metric: Metric) -> tuple[Array, Array]:
    """Both in float64, in the output's shape. A single output (batch, 1) also goes with a target (batch,)."""
    output, target = as_numbers(output, "output", metric), as_numbers(target, "target", metric)
    if output.shape not in (target.shape, (*target.shape, 1)):
        raise ShapeError(f"{metric} needs a target in the output's shape {output.shape}, but got {target.shape}")
    return output.astype(np.float64), target.astype(np.float64).reshape(output.shape)


class MAE(Metric):
    """The mean absolute error."""

    higher_is_better = False

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        errors = np.subtract(*_pair(output, target, self))
        return np.abs(errors).sum(), errors.size

    def summarize(self, *totals: Any) -> float:
        total, count = totals
        return float(total / max(count, 1))


class RMSE(Metric):
    """The root of the mean squared error."""

    higher_is_better = False

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        errors = np.subtract(*_pair(output, target, self))
        return np.square(errors).sum(), errors.size

    def summarize(self, *totals: Any) -> float:
        total, count = totals
        return math.sqrt(total / max(count, 1))


class R2(Metric):
    """The coefficient of determination, averaged over the outputs (axis 1) whose target varies. NaN if none does."""

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        output, target = (
            np.moveaxis(each, 1, -1).reshape(-1, each.shape[1]) if each.ndim > 1 else each[:, None]
            for each in _pair(output, target, self)
        )
        # Each batch keeps its own mean, since sums of raw squares would cancel for targets that are far from zero.
        mean = target[0] + (target - target[0]).mean(0)
        return np.square(output - target).sum(0), np.square(target - mean).sum(0), [len(target)], [mean]

    def summarize(self, *totals: Any) -> float:
        errors, within_batches, counts, means = totals
        offsets = np.array(means) - means[0]
        variation = within_batches + counts @ np.square(offsets - np.average(offsets, axis=0, weights=counts))
        varies = variation > 0
        return float(np.mean(1 - errors[varies] / variation[varies])) if varies.any() else math.nan
