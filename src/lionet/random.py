"""Random tensors. After `ln.seed` they are the same on every device, eager or compiled."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lionet._array import streams
from lionet._array.creation import tensor
from lionet._array.operands import as_integer, as_number, as_shape, as_tensor, cast
from lionet._array.statistics import argsort
from lionet._engine.core import DeviceLike, DType, DTypeLike, Tensor, TensorLike, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.handles import value_of
from lionet._engine.ops.composite import fused
from lionet._engine.ops.functions import Cos
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.random_bits import as_uniform, random_bits
from lionet._engine.ops.views import Broadcast
from lionet._host.errors import ArgumentError, CaptureError, DTypeError

__all__ = ["bernoulli", "integers", "load_state_dict", "normal", "permutation", "state_dict", "uniform"]

_COUNTER = "counter."  # and the name of a device


def seed(n: int) -> None:
    """Make everything that is random from here on repeatable: tensors, new layers' weights, shuffling."""
    if as_integer(n, "a seed") < 0:
        raise ArgumentError(f"a seed cannot be negative: {n}")
    _require_uncompiled("ln.seed")
    streams.restart(int(n))


def state_dict() -> dict[str, Tensor]:
    """The state of this process's random generator, for `ln.save` and `load_state_dict`."""
    _require_uncompiled("ln.random.state_dict")
    state = streams.get_state()
    numbers = {"start": state["start"], "seeds": streams.as_words(state["seeds"])}
    numbers |= {_COUNTER + device: counter for device, counter in state["counters"].items()}
    return {name: tensor(number, dtypes.int64) for name, number in numbers.items()}


def load_state_dict(state: Mapping[str, TensorLike]) -> None:
    """Go on from a `state_dict`: tensors on the same devices, and layers and loaders that are made from here on."""
    _require_uncompiled("ln.random.load_state_dict")
    if not isinstance(state, Mapping):
        raise DTypeError(f"a random state is a dict, not {type(state).__name__}")
    counters = [name for name in state if str(name).startswith(_COUNTER)]
    shapes = {"start": (), "seeds": (streams.WORDS,)} | dict.fromkeys(counters, ())
    if state.keys() != shapes.keys():
        raise ArgumentError(f"a random state has 'start', 'seeds' and counters, not {list(state)!s:.200}")
    numbers = {name: as_tensor(item).numpy() for name, item in state.items()}
    for name, array in numbers.items():
        if (array.dtype, array.shape) != (dtypes.int64, shapes[name]):
            raise ArgumentError(f"{name!r} of a random state is int64 of shape {shapes[name]}, not {array!r:.200}")
    streams.set_state(
        {
            "seeds": streams.from_words(numbers["seeds"]),
            "start": numbers["start"].item(),
            "counters": {name.removeprefix(_COUNTER): numbers[name].item() for name in counters},
        }
    )


def _require_uncompiled(name: str) -> None:
    if context.recorder is not None:
        raise CaptureError(f"{name} cannot be called inside a compiled function; call it before the function")


def _float_dtype(dtype: DTypeLike | None) -> DType:
    found = dtypes.float32 if dtype is None else dtypes.as_dtype(dtype)
    if not dtypes.is_float(found):
        raise DTypeError(f"this distribution needs a floating-point type, not {found}")
    return found


def uniform(
    shape: int | Sequence[int] = (),
    *,
    low: float = 0.0,
    high: float = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Uniform numbers from `low` to `high`."""
    shape, dtype = as_shape(shape), _float_dtype(dtype)
    low, high = as_number(low, "uniform's low"), as_number(high, "uniform's high")
    if low > high:
        raise ArgumentError(f"uniform needs low <= high, not {low} and {high}")
    bounds = (tensor(number, dtypes.working(dtype), device) for number in (low, high - low))
    return _uniform(streams.next_key(device), *bounds, shape=shape, dtype=dtype)


@fused
def _uniform(key: Tensor, low: Tensor, width: Tensor, *, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return cast(low + width * as_uniform(random_bits(key, shape), dtype), dtype)


def normal(
    shape: int | Sequence[int] = (),
    *,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """Numbers from a Gaussian distribution."""
    shape, dtype = as_shape(shape), _float_dtype(dtype)
    mean, std = as_number(mean, "normal's mean"), as_number(std, "normal's std")
    if std < 0:
        raise ArgumentError(f"normal needs a standard deviation of 0 or more, not {std}")
    moments = (tensor(number, dtypes.working(dtype), device) for number in (mean, std))
    return _normal(streams.next_key(device), *moments, shape=shape, dtype=dtype)


@fused
def _normal(key: Tensor, mean: Tensor, std: Tensor, *, shape: tuple[int, ...], dtype: DType) -> Tensor:
    bits = random_bits(key, shape)
    other_bits = SplitMix64()(bits) if dtype == dtypes.float64 else bits >> 32
    radius = (-2 * (1 - as_uniform(bits, mean.dtype)).log()).sqrt()  # Box and Muller's transform
    return cast(mean + std * radius * Cos()(2 * math.pi * as_uniform(other_bits, mean.dtype)), dtype)


def bernoulli(shape: int | Sequence[int] = (), *, p: TensorLike = 0.5, device: DeviceLike = None) -> Tensor:
    """Booleans, each true with probability `p`, which may be a tensor that broadcasts to `shape`."""
    if isinstance(p, int | float | np.number) and not 0 <= p <= 1:
        raise ArgumentError(f"a probability lies from 0 to 1, not {p}")
    chances, shape = as_tensor(p, device).detach(), as_shape(shape)
    Broadcast(shape).infer(value_of(chances))
    return _bernoulli(streams.next_key(chances.device), chances, shape=shape)


@fused
def _bernoulli(key: Tensor, p: Tensor, *, shape: tuple[int, ...]) -> Tensor:
    return as_uniform(random_bits(key, shape), dtypes.float32) < p


def integers(shape: int | Sequence[int], *, low: int = 0, high: int, device: DeviceLike = None) -> Tensor:
    """int64 numbers, uniform from `low` up to, but without, `high`."""
    low, high = as_integer(low, "low"), as_integer(high, "high")
    if not 0 < high - low <= 1 << 48:  # beyond that, taking a remainder would visibly favour low numbers
        raise ArgumentError(f"integers needs low < high, at most 2**48 apart, not {low} and {high}")
    return random_bits(streams.next_key(device), as_shape(shape)) % (high - low) + low


def permutation(n: int, *, device: DeviceLike = None) -> Tensor:
    """The numbers from 0 to n - 1 in a random order."""
    return argsort(random_bits(streams.next_key(device), as_shape(as_integer(n, "n"))))
