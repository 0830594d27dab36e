"""Caffe's fillers, which give the starting values of weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lionet._caffe.schema import SCHEMA, choice
from lionet._engine.core import Array, Shape
from lionet._host.errors import ArgumentError


def filler_or(settings: Any, field: str, **default: Any) -> Any:
    """The filler that the settings name, or else one with the `default` fields."""
    return getattr(settings, field) if settings.HasField(field) else SCHEMA["FillerParameter"](**default)


def constant(value: float) -> Any:
    return SCHEMA["FillerParameter"](value=value)


def _fan(filler: Any, shape: Shape) -> float:
    fan_in, fan_out = math.prod(shape[1:]), math.prod(shape[:1] + shape[2:])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[choice(filler, "variance_norm")]


def _constant(filler: Any, shape: Shape, _: np.random.Generator) -> Array:
    return np.full(shape, filler.value, np.float32)


def _uniform(filler: Any, shape: Shape, rng: np.random.Generator) -> Array:
    return np.asarray(filler.min + (filler.max - filler.min) * rng.random(shape, np.float32))


def _gaussian(filler: Any, shape: Shape, rng: np.random.Generator) -> Array:
    values = filler.mean + filler.std * rng.standard_normal(shape, np.float32)
    return np.asarray(values if filler.sparse < 0 else values * (rng.random(shape) < filler.sparse / shape[0]))


def _xavier(filler: Any, shape: Shape, rng: np.random.Generator) -> Array:
    return math.sqrt(3 / _fan(filler, shape)) * (2 * rng.random(shape, np.float32) - 1)


def _msra(filler: Any, shape: Shape, rng: np.random.Generator) -> Array:
    return math.sqrt(2 / _fan(filler, shape)) * rng.standard_normal(shape, np.float32)


def _positive_unitball(_: Any, shape: Shape, rng: np.random.Generator) -> Array:
    values = rng.random(shape, np.float32)
    return np.asarray(values / values.sum(tuple(range(1, len(shape))), keepdims=True))


def _bilinear(_: Any, shape: Shape, __: np.random.Generator) -> Array:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise ArgumentError(f"the bilinear filler needs a square kernel, not a weight of shape {shape}")
    side = shape[3]
    tent = 1 - np.abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2)
    return np.broadcast_to(np.outer(tent, tent), shape).astype(np.float32)


FILLERS: dict[str, Callable[[Any, Shape, np.random.Generator], Array]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "xavier": _xavier,
    "msra": _msra,
    "positive_unitball": _positive_unitball,
    "bilinear": _bilinear,
}
