"""Dropout and random tensors, which come from Lionet's generator."""

from typing import Any

from lionet import random
from lionet._array.operands import cast
from lionet._array.shapes import broadcast_arrays
from lionet._array.statistics import topk
from lionet._engine.core import Device, DType, Tensor, dtypes
from lionet._engine.ops.views import filled
from lionet._layers import activations
from lionet._torch.operators.operands import Ints, Operand
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional

converts("rand")(random.uniform)
converts("randn")(random.normal)


@converts("dropout")
def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    return functional.dropout(x, p, training=training)


@converts("native_dropout")
def native_dropout(x: Tensor, p: float, training: bool | None) -> Results:
    if training is False:
        return x, filled(1, x) != 0
    kept = random.bernoulli(x.shape, p=1 - p, device=x.device)
    return activations.dropout(x, kept, scale=1 / (1 - p) if p < 1 else 0.0), kept


@converts("bernoulli", "bernoulli.p", "bernoulli.Tensor")
def bernoulli(x: Tensor, p: Operand | None = None) -> Tensor:
    return random.bernoulli(x.shape, p=x if p is None else p, device=x.device)


@converts("uniform")
def uniform(x: Tensor, low: float, high: float) -> Tensor:
    return random.uniform(x.shape, low=low, high=high, dtype=x.dtype, device=x.device)


@converts("normal_functional")
def normal_like(x: Tensor, mean: float, std: float) -> Tensor:
    return random.normal(x.shape, mean=mean, std=std, dtype=x.dtype, device=x.device)


@converts("normal.Tensor_Tensor", "normal.Tensor_float", "normal.float_Tensor")
def normal(mean: Any, std: Any) -> Tensor:
    """As in PyTorch, no gradient reaches the moments."""
    like, *_ = broadcast_arrays(*(x for x in (mean, std) if isinstance(x, Tensor)))
    return (normal_like(like, 0, 1) * std + mean).detach()  # type: ignore[no-any-return]


@converts("normal.float_float")
def normal_of_size(mean: float, std: float, size: Ints, **options: Any) -> Tensor:
    return random.normal(size, mean=mean, std=std, **options)


@converts("exponential")
def exponential(x: Tensor, rate: float) -> Tensor:
    """Never 0, since callers take its logarithm or divide by it."""
    fractions = random.uniform(x.shape, dtype=dtypes.working(x.dtype), device=x.device)
    return -(1 - fractions.clip(2.0**-24)).log() / rate


@converts("rand_like")
def rand_like(x: Tensor, **options: Any) -> Tensor:
    return random.uniform(x.shape, **options)


@converts("randn_like")
def randn_like(x: Tensor, **options: Any) -> Tensor:
    return random.normal(x.shape, **options)


@converts("randint", "randint.low")
def randint(*arguments: Any, dtype: DType, device: Device) -> Tensor:
    low, high, size = (0, *arguments)[-3:]
    return random.integers(size, low=low, high=high, device=device)


@converts("randint_like", "randint_like.low_dtype")
def randint_like(x: Tensor, *bounds: int, **options: Any) -> Tensor:
    return randint(*bounds, x.shape, **options)


@converts("randperm")
def randperm(count: int, *, dtype: DType, device: Device) -> Tensor:
    return random.permutation(count, device=device)


@converts("multinomial")
def multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    """The winners of races with exponentially distributed times."""
    weights = cast(weights.detach(), dtypes.working(weights.dtype))
    if not replacement:
        return topk(weights / exponential(weights, 1), count)[1]
    races = filled(0, weights, (*weights.shape[:-1], count, weights.shape[-1]))
    return (weights[..., None, :] / exponential(races, 1)).argmax(-1)
