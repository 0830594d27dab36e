"""The mean and the variance of each channel over the local batches of all ranks, for synchronised batch norm."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._array.operands import as_float
from lionet._array.shapes import stack
from lionet._distributed.host_ops import on_host
from lionet._distributed.job import process_group
from lionet._engine.core import Array, Spec, Tensor, apply, dtypes, tape
from lionet._engine.core.batch import batch_of
from lionet._engine.core.context import context
from lionet._engine.ops.composite import Fused, fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.norms import by_channel, channel_statistics
from lionet._engine.ops.views import filled
from lionet._host.errors import GradientError, ShapeError


def global_statistics(x: Tensor) -> Sequence[Tensor]:
    """The mean, the variance and the unbiased variance of (batch, channels, ...). The last has no gradient.

    The gradient for `x` is scaled so that the ranks' mean, as `DistOpt` weights it, is that of the global batch.
    """
    x, batch = as_float(x), batch_of(x)
    values, spec = x.detach(), Spec((3, x.shape[1]), dtypes.working(x.dtype))
    is_padding = batch is not None and batch.samples == 0
    count = 0 if is_padding else math.prod((len(x), *x.shape[2:]))
    what = f"calls a SyncBatchNorm\n{x.shape[1]} channels in {spec.dtype}"
    local = apply(Fused(channel_statistics), values) if count else [filled(0, values, x.shape[1:2])] * 2
    combined = on_host(lambda mean, variance: _combine(what, count, mean, variance), local, spec)
    mean, variance, unbiased = (combined[row] for row in range(3))
    centre = mean.detach()

    def backward(_: tape.Entry, dys: Sequence[Tensor | None]) -> tape.Grads:
        if context.taping:
            raise GradientError("SyncBatchNorm has no second derivative in a job of several ranks")
        own = stack([filled(0, centre) if dy is None else dy for dy in dys])
        weighting, doing = batch_of(dys), f"takes the gradient of a SyncBatchNorm\n{len(centre)} channels"

        def exchange(array: Array) -> Array:
            return process_group().run(doing, lambda: _gradient_per_value(array, count), weighting)

        shares = on_host(exchange, [own], Spec(own.shape, own.dtype))
        return [_statistics_grad(values, centre, shares[0], shares[1])]

    if context.taping and x.requires_grad:
        tape.record([x], [mean, variance], backward)
    return mean, variance, unbiased


def _combine(what: str, count: int, mean: Array, variance: Array) -> Array:
    """In two rounds, since one sum of squares would lose the variance of values that are far from zero."""
    group, mean = process_group(), mean.astype(np.float64)

    def work() -> tuple[float, Array, Array]:
        sums = np.append(count * mean, count)
        group.all_reduce(sums)
        global_mean = sums[:-1] / sums[-1]
        squares = count * (variance + (mean - global_mean) ** 2)
        group.all_reduce(squares)
        return sums[-1], global_mean, squares

    total, global_mean, squares = group.run(what, work)
    if total < 2:
        raise ShapeError(
            f"SyncBatchNorm needs more than one value in each channel while training, but the ranks have {total:.0f}"
        )
    return np.stack([global_mean, squares / total, squares / (total - 1)])


def _gradient_per_value(gradients: Array, count: int) -> Array:
    """Inside work: from each rank's gradients of the statistics, the part that falls to one value of this rank's."""
    group = process_group()
    weight = group.weights[group.rank]
    sums = np.append(weight * gradients if weight else np.zeros(gradients.shape), count).astype(np.float64)
    group.all_reduce(sums)
    return sums[:-1].reshape(gradients.shape) / (sums[-1] * weight) if weight else np.zeros_like(gradients)


@fused
def _statistics_grad(x: Tensor, *vectors: Tensor) -> Tensor:
    mean, dmean, dvariance = (by_channel(vector, x.ndim) for vector in vectors)
    return (dmean + (widened(x) - mean) * (2 * dvariance)).astype(x.dtype)
