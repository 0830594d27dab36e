"""Ways to fill a tensor with starting values. All work in place."""

import math
from collections.abc import Callable

import numpy as np

import lionet as ln
from lionet._engine.core import Shape
from lionet._host.errors import ShapeError
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._raw import number
from lionet.singa._tensor import Tensor, native, require_tensor

__all__ = [
    "eye", "gaussian", "glorot", "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "lecun_normal",
    "lecun_uniform", "msra", "orthogonal", "uniform", "xavier",
]  # fmt: skip


def _shape(t: Tensor) -> Shape:
    """Without lengths of 0, by which the variances would divide."""
    return tuple(max(length, 1) for length in native(t).shape)


def _fans(t: Tensor) -> tuple[float, float]:
    """How many inputs feed an output, and how many outputs an input feeds."""
    shape = _shape(t)
    if len(shape) == 2:
        return shape[0], shape[1]
    if len(shape) in (3, 4, 5):
        kernel = math.prod(shape[2:])
        return shape[1] * kernel, shape[0] * kernel
    return math.sqrt(math.prod(shape)), math.sqrt(math.prod(shape))


def _normal(t: Tensor, variance: float) -> None:
    require_tensor(t).gaussian(0, math.sqrt(variance))


def _uniform(t: Tensor, variance: float) -> None:
    limit = math.sqrt(3 * variance)
    require_tensor(t).uniform(-limit, limit)


def _normal_and_uniform(variance: Callable[[float, float], float]) -> list[Callable[[Tensor], None]]:
    """The normal and the uniform fill whose variance follows from the fans in this way."""

    def filler(fill: Callable[[Tensor, float], None]) -> Callable[[Tensor], None]:
        return lambda t: fill(t, variance(*_fans(t)))

    return [filler(_normal), filler(_uniform)]


lecun_normal, lecun_uniform = _normal_and_uniform(lambda fan_in, _: 1 / fan_in)
he_normal, he_uniform = _normal_and_uniform(lambda fan_in, _: 2 / fan_in)
glorot_normal, glorot_uniform = _normal_and_uniform(lambda fan_in, fan_out: 2 / (fan_in + fan_out))


def _matrix_shape(t: Tensor) -> tuple[int, int]:
    if require_tensor(t).ndim() != 2:
        raise ShapeError(f"this initializer fills a matrix, not shape {t.shape}")
    return t.shape[0], t.shape[1]


def eye(t: Tensor) -> None:
    rows, columns = _matrix_shape(t)
    t.data._write(ln.eye(rows, columns, device=t.device._native))


def orthogonal(t: Tensor, gain: float = 1.0) -> None:
    """Rows or columns, whichever are fewer, that are orthogonal and of length `gain`."""
    left, _, right = np.linalg.svd(ln.random.normal(_matrix_shape(t)).numpy().astype(float), full_matrices=False)
    t.copy_from_numpy(number(gain) * left @ right)


# Older forms


def _mean_fan(*fans: float) -> float:
    given = [fan for fan in map(number, fans) if fan > 0]
    if not given:
        raise ArgumentAssertionError("fan_in or fan_out must be greater than 0")
    return sum(given) / len(given)


def gaussian(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    _normal(t, 2 / _mean_fan(fan_in, fan_out))


def uniform(t: Tensor, fan_in: float = 0, fan_out: float = 0) -> None:
    _uniform(t, 1 / _mean_fan(fan_in, fan_out))


def xavier(t: Tensor) -> None:
    _uniform(t, 2 / sum(_shape(t)[:2]))


def glorot(t: Tensor) -> None:
    _normal(t, 2 / sum(_shape(t)[:2]))


def msra(t: Tensor) -> None:
    _normal(t, 2 / _shape(t)[0])
