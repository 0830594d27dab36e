"""Weight initialisation. Each function fills the tensor that it is given, and returns it.

Weights are (out, in, *kernel): the fan-in is in * the kernel's size, and the fan-out is out * the kernel's size.
"""

import math
from typing import TypeVar

import numpy as np

from lionet import random
from lionet._array.operands import as_tensor
from lionet._checks import as_choice, as_non_negative, as_positive, as_real
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

__all__ = [
    "constant",
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "ones",
    "orthogonal",
    "trunc_normal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_Tensor = TypeVar("_Tensor", bound=Tensor)


def constant(tensor: _Tensor, value: float) -> _Tensor:
    """`value` everywhere."""
    _require_tensor(tensor)
    tensor.assign(value)
    return tensor


def zeros(tensor: _Tensor) -> _Tensor:
    """0 everywhere."""
    return constant(tensor, 0)


def ones(tensor: _Tensor) -> _Tensor:
    """1 everywhere."""
    return constant(tensor, 1)


def uniform(tensor: _Tensor, low: float = 0.0, high: float = 1.0) -> _Tensor:
    """Uniform from `low` to `high`."""
    _require_tensor(tensor)
    tensor.assign(random.uniform(tensor.shape, low=low, high=high, dtype=tensor.dtype, device=tensor.device))
    return tensor


def normal(tensor: _Tensor, mean: float = 0.0, std: float = 1.0) -> _Tensor:
    """Gaussian, with the standard deviation `std`."""
    _require_tensor(tensor)
    tensor.assign(random.normal(tensor.shape, mean=mean, std=std, dtype=tensor.dtype, device=tensor.device))
    return tensor


def trunc_normal(tensor: _Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> _Tensor:
    """Gaussian, but only from `a` to `b`. These are values, and not multiples of `std`."""
    _require_tensor(tensor)
    mean, std = as_real(mean, "mean"), as_positive(std, "std")
    a, b = (bound if bound in (-math.inf, math.inf) else as_real(bound, "a bound") for bound in (a, b))
    if a >= b:
        raise ArgumentError(f"trunc_normal needs a < b, not {a} and {b}")
    values = mean + std * _truncated(_generator(tensor), tensor.size, (a - mean) / std, (b - mean) / std)
    return _assigned(tensor, values.clip(a, b))


def _truncated(generator: np.random.Generator, count: int, low: float, high: float) -> Array:
    """Standard normal numbers from `low` to `high`, by rejection sampling."""
    mode = min(max(0, low), high)
    reach = 80 / (math.hypot(mode, math.sqrt(80)) + abs(mode))  # from the mode to where the density is e ** -40 of it
    if not reach:
        return np.full(count, mode)
    is_wide = math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.5
    parts = [np.empty(0)]
    while missing := count - sum(map(len, parts)):
        if is_wide:
            drawn = generator.standard_normal(missing)
            parts.append(drawn[(low <= drawn) & (drawn <= high)])
        else:  # few normal numbers would fall within, so uniform ones are thinned to the density
            offsets = generator.uniform(max(low - mode, -reach), min(high - mode, reach), missing)
            parts.append(mode + offsets[generator.random(missing) < np.exp(-offsets * (mode + offsets / 2))])
    return np.concatenate(parts)


def orthogonal(tensor: _Tensor, *, gain: float = 1.0) -> _Tensor:
    """`gain` times a random matrix (out, in * the kernel's size) whose rows, or fewer columns, are orthonormal."""
    _require_tensor(tensor)
    if tensor.ndim < 2:
        raise ShapeError(f"an orthogonal matrix needs a weight (out, in, ...), but got shape {tensor.shape}")
    rows, columns = len(tensor), math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(_generator(tensor).standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.copysign(1, r.diagonal())  # which makes all such matrices equally likely
    return _assigned(tensor, as_real(gain, "gain") * (q.T if rows < columns else q))


def _generator(tensor: Tensor) -> np.random.Generator:
    """One on the host, which follows `ln.seed`."""
    return np.random.default_rng(int(random.integers((), high=1 << 48, device=tensor.device)))


def _assigned(tensor: _Tensor, values: Array) -> _Tensor:
    tensor.assign(as_tensor(values.reshape(tensor.shape), tensor.device, tensor.dtype))
    return tensor


def xavier_uniform(tensor: _Tensor, *, gain: float = 1.0) -> _Tensor:
    """Uniform, with the standard deviation of `xavier_normal`."""
    return _uniform_with(tensor, _xavier_std(tensor, gain))


def xavier_normal(tensor: _Tensor, *, gain: float = 1.0) -> _Tensor:
    """Gaussian, with a standard deviation of gain * sqrt(2 / (fan-in + fan-out))."""
    return normal(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform(tensor: _Tensor, *, negative_slope: float = 0.0, mode: str = "fan_in") -> _Tensor:
    """Uniform, with the standard deviation of `kaiming_normal`."""
    return _uniform_with(tensor, _kaiming_std(tensor, negative_slope, mode))


def kaiming_normal(tensor: _Tensor, *, negative_slope: float = 0.0, mode: str = "fan_in") -> _Tensor:
    """Gaussian, with a standard deviation of sqrt(2 / (1 + negative_slope ** 2) / fan), for a (leaky) ReLU after it.

    `mode` says which fan: "fan_in" keeps the size of activations, and "fan_out" that of gradients.
    """
    return normal(tensor, std=_kaiming_std(tensor, negative_slope, mode))


def _require_tensor(tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"init fills a tensor, such as a layer's weight, not {type(tensor).__name__}")


def _uniform_with(weight: _Tensor, std: float) -> _Tensor:
    bound = math.sqrt(3) * std
    return uniform(weight, -bound, bound)


def _fans(weight: Tensor) -> tuple[int, int]:
    _require_tensor(weight)
    if weight.ndim < 2:
        raise ShapeError(f"a fan-in and a fan-out need a weight (out, in, ...), but got shape {weight.shape}")
    taps = math.prod(weight.shape[2:])
    return max(weight.shape[1] * taps, 1), max(weight.shape[0] * taps, 1)


def _xavier_std(weight: Tensor, gain: float) -> float:
    return as_non_negative(gain, "gain") * math.sqrt(2 / sum(_fans(weight)))


def _kaiming_std(weight: Tensor, negative_slope: float, mode: str) -> float:
    fan_in, fan_out = _fans(weight)
    fan = fan_in if as_choice(mode, "mode", ("fan_in", "fan_out")) == "fan_in" else fan_out
    return math.sqrt(2 / (1 + as_real(negative_slope, "negative_slope") ** 2) / fan)
