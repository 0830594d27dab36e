"""Normalisation."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._array.elementwise import maximum
from lionet._array.linalg import vector_norm
from lionet._array.operands import as_axes, as_axis, as_float, beside, cast, promoted
from lionet._array.shapes import broadcast_arrays
from lionet._checks import as_count, as_fraction, as_non_negative, as_real
from lionet._engine.core import Shape, Tensor, TensorLike, apply, dtypes
from lionet._engine.core.handles import rebind
from lionet._engine.ops.composite import Fused, fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.norms import BatchNorm, BatchNormInference, LocalResponseNorm
from lionet._engine.ops.row_norms import GroupNorm, LayerNorm
from lionet._engine.ops.views import filled
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet._host.interrupts import uninterrupted


def batch_norm(
    x: TensorLike,
    running_mean: TensorLike | None,
    running_var: TensorLike | None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of (batch, channels, ...) by the running statistics, then scale and shift it.

    In `training`, use the batch's own statistics instead, and move the running ones, if there are any, towards them.
    """
    x, eps = as_float(beside(x, running_mean, running_var, weight, bias)), as_non_negative(eps, "eps")
    if x.ndim < 2:
        raise ShapeError(f"batch_norm needs (batch, channels, ...), but got shape {x.shape}")
    weight = filled(1, x, x.shape[1:2]) if weight is None else weight
    bias = filled(0, x, x.shape[1:2]) if bias is None else bias
    running = [statistic for statistic in (running_mean, running_var) if statistic is not None]
    if len(running) != 2 and (running or not training):
        raise ArgumentError("batch_norm needs both running_mean and running_var; only in training can both be None")
    vectors = promoted(weight, bias, *([] if training else running), at_least=x.dtype, device=x.device)
    if vectors[0].dtype == dtypes.float64:
        x = cast(x, dtypes.float64)
    if not training:
        return BatchNormInference(eps)(x, *vectors)

    count = math.prod((len(x), *x.shape[2:]))
    if count < 2:
        raise ShapeError(
            f"batch_norm needs more than one value in each channel while training, but got shape {x.shape}; "
            "call .eval() first, or leave out a last batch of one"
        )
    y, mean, variance = apply(BatchNorm(eps), x, *vectors)
    if running:
        update_running(running, mean, variance, momentum, count / (count - 1))
    return y


def update_running(given: list[TensorLike], mean: Tensor, variance: Tensor, momentum: float, correction: float) -> None:
    """Move the running mean and variance towards a batch's. `correction` is the factor that unbiases its variance."""
    momentum = as_fraction(momentum, "momentum")
    running = [statistic for statistic in given if isinstance(statistic, Tensor) and dtypes.is_float(statistic.dtype)]
    if len(running) != len(given):
        raise DTypeError("in training the running statistics are written to, so they must be floating-point tensors")
    if any(statistic.shape != mean.shape for statistic in running):
        shapes = " and ".join(str(statistic.shape) for statistic in running)
        raise ShapeError(f"{len(mean)} channels need running statistics of shape {mean.shape}, but got {shapes}")
    op = Fused(_running_statistics, (("momentum", momentum), ("correction", correction)))
    moved = apply(op, *(statistic.detach() for statistic in running), mean, variance)
    with uninterrupted():
        for statistic, value in zip(running, moved, strict=True):
            rebind(statistic, value)


def _running_statistics(
    old_mean: Tensor, old_variance: Tensor, mean: Tensor, variance: Tensor, *, momentum: float, correction: float
) -> list[Tensor]:
    moves = ((old_mean, momentum * mean), (old_variance, momentum * correction * variance))
    return [cast((1 - momentum) * widened(old) + share, old.dtype) for old, share in moves]


def local_response_norm(x: TensorLike, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divide (batch, channels, ...) by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    settings = as_count(size, "size"), as_non_negative(alpha, "alpha"), as_real(beta, "beta"), as_non_negative(k, "k")
    return LocalResponseNorm(*settings)(as_float(x))


def _affine(x: Tensor, weight: TensorLike | None, bias: TensorLike | None, shape: Shape, user: str) -> list[Tensor]:
    """The input, and its weight and bias as vectors. As in batch_norm, only float64 widens the input."""
    weight, bias = filled(1, x, shape) if weight is None else weight, filled(0, x, shape) if bias is None else bias
    weight, bias = promoted(weight, bias, at_least=x.dtype, device=x.device)
    for name, given in (("weight", weight), ("bias", bias)):
        if given.shape != shape:
            raise ShapeError(f"{user} of shape {x.shape} needs a {name} of shape {shape}, but got {given.shape}")
    return [cast(x, dtypes.float64) if weight.dtype == dtypes.float64 else x, weight.flatten(), bias.flatten()]


def layer_norm(
    x: TensorLike,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    start: int = -1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise the axes from `start` on together, then scale and shift by a weight and a bias of their shape."""
    if isinstance(weight, tuple) and all(isinstance(length, int) for length in weight):
        raise DTypeError(f"layer_norm takes no shape: write layer_norm(x, weight, bias, start={-len(weight)})")
    x = as_float(beside(x, weight, bias))
    x, *vectors = _affine(x, weight, bias, x.shape[as_axis(start, x.ndim) :], "layer_norm")
    return LayerNorm(as_non_negative(eps, "eps"))(x.flatten(start), *vectors).reshape(x.shape)


def rms_norm(x: TensorLike, weight: TensorLike | None = None, *, start: int = -1, eps: float | None = None) -> Tensor:
    """x / sqrt(mean(x ** 2) + eps) * weight, with the mean over the axes from `start` on.

    `eps` is the machine epsilon of float32, or of float64 for that type, unless given.
    """
    if isinstance(weight, tuple) and all(isinstance(length, int) for length in weight):
        raise DTypeError(f"rms_norm takes no shape: write rms_norm(x, weight, start={-len(weight)})")
    x = as_float(beside(x, weight))
    start = as_axis(start, x.ndim)
    weights = [] if weight is None else promoted(weight, at_least=x.dtype, device=x.device)
    for each in weights:
        if each.shape != x.shape[start:]:
            raise ShapeError(f"rms_norm of shape {x.shape} needs a weight of shape {x.shape[start:]}, not {each.shape}")
        x = cast(x, dtypes.float64) if each.dtype == dtypes.float64 else x
    eps = float(np.finfo(dtypes.working(x.dtype)).eps) if eps is None else as_non_negative(eps, "eps")
    return _rms_norm(x, *weights, axes=tuple(range(start, x.ndim)), eps=eps)


@fused
def _rms_norm(x: Tensor, *weight: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    wide = widened(x)
    y = wide * (1 / (wide.square().mean(axes, keepdims=True) + eps).sqrt())
    return cast(y * widened(weight[0]) if weight else y, x.dtype)


def group_norm(
    x: TensorLike, groups: int, weight: TensorLike | None = None, bias: TensorLike | None = None, *, eps: float = 1e-5
) -> Tensor:
    """Normalise `groups` runs of channels in each sample of (batch, channels, ...), then scale and shift channels."""
    x, op = as_float(beside(x, weight, bias)), GroupNorm(as_count(groups, "groups"), as_non_negative(eps, "eps"))
    if x.ndim < 2:
        raise ShapeError(f"group_norm needs (batch, channels, ...), but got shape {x.shape}")
    return op(*_affine(x, weight, bias, x.shape[1:2], "group_norm"))


def instance_norm(
    x: TensorLike,
    running_mean: TensorLike | None = None,
    running_var: TensorLike | None = None,
    weight: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise each channel of each sample of (batch, channels, ...), then scale and shift it.

    Running statistics, if there are any, move towards the samples' mean ones. Without `use_input_stats` they are
    used instead, as by `batch_norm`.
    """
    x = as_float(beside(x, running_mean, running_var, weight, bias))
    running = [statistic for statistic in (running_mean, running_var) if statistic is not None]
    if len(running) != 2 and (running or not use_input_stats):
        raise ArgumentError("instance_norm needs both running_mean and running_var, or neither and use_input_stats")
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if (count := math.prod(x.shape[2:])) < 2:
        raise ShapeError(f"instance_norm needs (batch, channels, ...) with more than one pixel, not shape {x.shape}")
    op = GroupNorm(max(x.shape[1], 1), as_non_negative(eps, "eps"))
    y = op(*_affine(x, weight, bias, x.shape[1:2], "instance_norm"))
    if running and len(x):
        pixels = widened(x.detach()).flatten(2)
        update_running(running, pixels.mean((0, 2)), pixels.var(2).mean(0), momentum, count / (count - 1))
    return y


def normalize(x: TensorLike, p: float = 2.0, axis: int | Sequence[int] = 1, *, eps: float = 1e-12) -> Tensor:
    """Divide the vectors along `axis` by their `p`-norm, or by `eps` if that is greater."""
    x, order = as_float(x), p if p in (math.inf, -math.inf) else as_real(p, "p")
    return _normalize(x, order=order, axes=as_axes(axis, x.ndim), eps=as_non_negative(eps, "eps"))


@fused
def _normalize(x: Tensor, *, order: float, axes: tuple[int, ...], eps: float) -> Tensor:
    wide = widened(x)
    return cast(wide / maximum(vector_norm(wide, axes, ord=order, keepdims=True), eps), x.dtype)


def cosine_similarity(a: TensorLike, b: TensorLike, axis: int = 1, *, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `axis`. A vector shorter than `eps` counts as that long."""
    a, b = broadcast_arrays(*promoted(a, b, floating=True))
    return _cosine_similarity(a, b, axis=as_axis(axis, a.ndim), eps=as_non_negative(eps, "eps"))


@fused
def _cosine_similarity(a: Tensor, b: Tensor, *, axis: int, eps: float) -> Tensor:
    first, second = (maximum(widened(x).square().sum(axis), eps**2).sqrt() for x in (a, b))
    return cast((widened(a) * b).sum(axis) / first / second, a.dtype)
