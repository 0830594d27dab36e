"""Normalisations."""

from typing import Any

from lionet._array.operands import as_axis
from lionet._array.shapes import flip, repeat
from lionet._engine.core import Tensor, apply
from lionet._engine.core.state import Persistent
from lionet._engine.ops.norms import BatchNorm
from lionet._onnx.importer.registry import RunContext, Statistic, Weight, operator
from lionet.nn import functional


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    weight: Weight,
    bias: Weight,
    mean: Statistic,
    variance: Statistic,
    *,
    epsilon: float,
    momentum: float,
    run: RunContext,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    vectors = [mean, variance, weight, bias]
    rows = x.reshape(len(x), 1) if x.ndim == 1 else x
    if not spatial:  # each element of a sample is a channel
        rows, vectors = x.flatten(1), [vector.flatten() for vector in vectors]
    if run.training is None and (training_mode or outputs > 1):
        y, *found = apply(BatchNorm(epsilon), rows, *vectors[2:])
        moved = [momentum * old + (1 - momentum) * new for old, new in zip(vectors, found, strict=False)]
        return y.reshape(x.shape), *moved
    can_follow = isinstance(vectors[0], Persistent) and isinstance(vectors[1], Persistent)
    y = functional.batch_norm(
        rows, *vectors, training=bool(run.training) and can_follow, momentum=1 - momentum, eps=epsilon
    )
    return (y.reshape(x.shape), mean, variance, mean, variance)[:outputs]


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, weight: Weight, bias: Weight, *, epsilon: float) -> Tensor:
    return functional.group_norm(x, x.shape[1], weight, bias, eps=epsilon)


@operator("GroupNormalization")
def group_normalization(
    x: Tensor, weight: Weight, bias: Weight, *, epsilon: float, num_groups: int, version: int, stash_type: int = 1
) -> Tensor:
    if version < 21 and weight.size == num_groups:  # one for each group, not for each channel
        weight, bias = (repeat(vector, x.shape[1] // num_groups) for vector in (weight, bias))
    return functional.group_norm(x, num_groups, weight, bias, eps=epsilon)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, weight: Weight, bias: Weight | None = None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> Any:
    if outputs > 1:
        return NotImplemented
    shape = x.shape[as_axis(axis, x.ndim) :]
    if weight.shape == shape and (bias is None or bias.shape == shape):
        return functional.layer_norm(x, weight, bias, start=axis, eps=epsilon)
    scaled = functional.layer_norm(x, start=axis, eps=epsilon) * weight
    return scaled if bias is None else scaled + bias


@operator("LRN")
def local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    if size > (widest := 2 * x.shape[1] + 1):  # which takes in every channel already
        size, alpha = widest, alpha * widest / size
    if size % 2:
        return functional.local_response_norm(x, size, alpha=alpha, beta=beta, k=bias)
    # An even window reaches further ahead in ONNX, and further back in Lionet.
    return flip(functional.local_response_norm(flip(x, 1), size, alpha=alpha, beta=beta, k=bias), 1)
