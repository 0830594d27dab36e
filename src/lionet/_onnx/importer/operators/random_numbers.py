"""Dropout and random numbers. They draw from Lionet's generator, which `ln.seed` sets, and not from a node's seed."""

import numpy as np

from lionet import random
from lionet._array.creation import ones_like
from lionet._array.elementwise import where
from lionet._checks import as_fraction
from lionet._engine.core import Tensor, dtypes
from lionet._onnx.importer.registry import ElementType, Fixed, Ints, Operand, RunContext, operator
from lionet._onnx.importer.values import converted, to_host
from lionet.nn import functional


@operator("Dropout")
def dropout(
    x: Tensor,
    ratio: Operand | None = None,
    training_mode: Operand | None = None,
    *,
    run: RunContext,
    outputs: int,
    seed: int = 0,
) -> tuple[Tensor, ...]:
    is_training = run.training
    if isinstance(training_mode, Tensor) or (is_training is None and training_mode is not None):
        is_training = bool(to_host(training_mode, "read whether dropout is on from a tensor"))
    probability = 0.0
    if is_training:
        probability = 0.5 if ratio is None else np.asarray(to_host(ratio, "read dropout's ratio")).item()
    if not as_fraction(probability, "dropout's ratio"):
        return (x,) if outputs == 1 else (x, ones_like(x, dtypes.bool_))
    run.allow_random()
    if outputs == 1:
        return (functional.dropout(x, probability),)
    kept = random.bernoulli(x.shape, p=1 - probability, device=x.device)
    return where(kept, x * (1 / (1 - probability) if probability < 1 else 0), 0), kept


@operator("RandomUniform")
def uniform(*, shape: Ints, dtype: ElementType, low: float, high: float, run: RunContext, seed: float = 0) -> Tensor:
    run.allow_random()
    return random.uniform(shape, low=low, high=high, dtype=dtype, device=run.device)


@operator("RandomNormal")
def normal(*, shape: Ints, dtype: ElementType, mean: float, scale: float, run: RunContext, seed: float = 0) -> Tensor:
    run.allow_random()
    return random.normal(shape, mean=mean, std=scale, dtype=dtype, device=run.device)


@operator("RandomUniformLike")
def uniform_like(
    x: Fixed, *, low: float, high: float, run: RunContext, dtype: ElementType | None = None, seed: float = 0
) -> Tensor:
    return uniform(shape=x.shape, dtype=x.dtype if dtype is None else dtype, low=low, high=high, run=run)


@operator("RandomNormalLike")
def normal_like(
    x: Fixed, *, mean: float, scale: float, run: RunContext, dtype: ElementType | None = None, seed: float = 0
) -> Tensor:
    return normal(shape=x.shape, dtype=x.dtype if dtype is None else dtype, mean=mean, scale=scale, run=run)


@operator("Bernoulli")
def bernoulli(probabilities: Fixed, *, run: RunContext, dtype: ElementType | None = None, seed: float = 0) -> Tensor:
    run.allow_random()
    drawn = random.bernoulli(probabilities.shape, p=probabilities)
    return converted(drawn, probabilities.dtype if dtype is None else dtype)
