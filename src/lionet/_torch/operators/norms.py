"""Batch, layer, group and RMS normalisation."""

import math
from collections.abc import Sequence

from lionet._array.operands import promoted
from lionet._engine.core import Tensor, apply
from lionet._engine.core.context import changed, context
from lionet._engine.ops.norms import BatchNorm
from lionet._engine.ops.row_norms import GroupNorm, LayerNorm, RowNorm
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.gradients import masked, pullback
from lionet._torch.operators.operands import Ints
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, length: int) -> list[Tensor]:
    """The weight and the bias as vectors of one type, and neutral where there are none."""
    pairs = ((weight, 1), (bias, 0))
    return promoted(*(filled(number, x, (length,)) if each is None else each.flatten() for each, number in pairs))


def _backward(op: BatchNorm | RowNorm, dy: Tensor, inputs: Sequence[Tensor], *statistics: Tensor) -> list[Tensor]:
    """The op's own gradients, from the statistics that its forward pass saved."""
    if context.taping and any(x.requires_grad for x in (dy, *inputs)):
        raise UnsupportedError(f"the backward operator of {op.name} cannot be differentiated")
    with changed(taping=False):
        return list(op.backward([dy], [dy, *statistics], inputs))  # type: ignore[arg-type]


# Batch norm


@converts("_native_batch_norm_legit_functional")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    """The result, the batch's mean and 1 / std, and the new running statistics."""
    mean, variance = (None if each is None else each.detach() for each in (running_mean, running_var))
    y = functional.batch_norm(x, mean, variance, weight, bias, training=training, momentum=momentum, eps=eps)
    if not training:
        return y, filled(0, x, (0,)), filled(0, x, (0,)), mean, variance

    def statistics() -> Sequence[Tensor]:  # in a graph, a common subexpression of `y`
        return apply(BatchNorm(eps), x, *_affine(x, weight, bias, x.shape[1]))[1:]

    return y, lambda: statistics()[0], lambda: 1 / (statistics()[1] + eps).sqrt(), mean, variance


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, training: bool, momentum: float, eps: float
) -> Results:
    return batch_norm(x, weight, bias, None, None, training, momentum, eps)[:3]


@converts("_native_batch_norm_legit_no_training")
def batch_norm_inference(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> Results:
    return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)[:3]


@converts("native_batch_norm_backward")
def batch_norm_backward(
    dy: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    mean: Tensor,
    inverse_std: Tensor,
    training: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> Results:
    def inference(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)

    inputs = [x, *_affine(x, weight, None, x.shape[1])]
    if not training:
        return masked(pullback(inference, dy, *inputs), output_mask)
    return masked(_backward(BatchNorm(eps), dy, inputs, mean, 1 / inverse_std.square() - eps), output_mask)


# Norms within a sample. Lionet's ops give the mean of each row less its first element.


def _row_norm(op: RowNorm, x: Tensor, *vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    y, shifted_mean, scale = apply(op, x, *vectors)
    return y, shifted_mean + op.firsts(x.detach()), scale


def _row_norm_backward(op: RowNorm, dy: Tensor, inputs: Sequence[Tensor], mean: Tensor, scale: Tensor) -> list[Tensor]:
    x = inputs[0]
    shape = op.statistic_shape(x.shape)
    return _backward(op, dy.reshape(x.shape), inputs, mean.reshape(shape) - op.firsts(x), scale.reshape(shape))


@converts("layer_norm")
def layer_norm(x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float, cudnn: bool) -> Tensor:
    return functional.layer_norm(x, weight, bias, start=-len(shape), eps=eps) if 0 not in shape else x


@converts("native_layer_norm")
def native_layer_norm(x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float) -> Results:
    y, *statistics = _row_norm(LayerNorm(eps), x.flatten(-len(shape)), *_affine(x, weight, bias, math.prod(shape)))
    return y.reshape(x.shape), *(each.reshape(*x.shape[: -len(shape)], *[1] * len(shape)) for each in statistics)


@converts("native_layer_norm_backward")
def layer_norm_backward(
    dy: Tensor,
    x: Tensor,
    shape: Ints,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    output_mask: Sequence[bool],
) -> Results:
    inputs = [x.flatten(-len(shape)), *_affine(x, weight, bias, math.prod(shape))]
    dx, dweight, dbias = _row_norm_backward(LayerNorm(0.0), dy, inputs, mean, scale)
    return masked([dx.reshape(x.shape), dweight.reshape(shape), dbias.reshape(shape)], output_mask)


@converts("group_norm")
def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, cudnn: bool) -> Tensor:
    return functional.group_norm(x, groups, weight, bias, eps=eps) if 0 not in x.shape else x


@converts("native_group_norm")
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> Results:
    y, *statistics = _row_norm(GroupNorm(groups, eps), x, *_affine(x, weight, bias, channels))
    if y.requires_grad:  # PyTorch differentiates these statistics too, unlike those of the other norms
        rows = x.reshape(batch, groups, channels // groups * pixels)
        return y, lambda: rows.mean(2), lambda: 1 / (rows.var(2) + eps).sqrt()
    return y, *(each.reshape(batch, groups, channels // groups)[..., 0] for each in statistics)


@converts("native_group_norm_backward")
def group_norm_backward(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    output_mask: Sequence[bool],
) -> Results:
    inputs = [x, *_affine(x, weight, None, channels)]
    statistics = (each.repeat(channels // groups, 1) for each in (mean, scale))
    return masked(_row_norm_backward(GroupNorm(groups, 0.0), dy, inputs, *statistics), output_mask)


@converts("rms_norm")
def rms_norm(x: Tensor, shape: Ints, weight: Tensor | None, eps: float | None) -> Tensor:
    return functional.rms_norm(x, weight, start=-len(shape), eps=eps)
