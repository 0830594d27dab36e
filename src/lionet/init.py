"""Weight initialisation. Each function fills the tensor that it is given, and returns it.

Weights are (out, in, *kernel): the fan-in is in * the kernel's size, and the fan-out is out * the kernel's size.
"""

import math
from typing import TypeVar

from lionet import random
from lionet._checks import as_choice, as_non_negative, as_real
from lionet._engine.core import Tensor
from lionet._host.errors import DTypeError, ShapeError

__all__ = [
    "constant",
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "ones",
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
