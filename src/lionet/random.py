"""Random tensors. After `ln.seed` they are the same on every device, eager or compiled."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lionet._array import streams
from lionet._array.creation import positions, tensor
from lionet._array.elementwise import maximum, minimum, where
from lionet._array.indexing import gather
from lionet._array.operands import as_float, as_integer, as_number, as_shape, as_tensor, cast
from lionet._array.statistics import argsort, topk
from lionet._engine.core import DeviceLike, DType, DTypeLike, Tensor, TensorLike, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.handles import value_of
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.functions import Cos
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.random_bits import as_uniform, random_bits
from lionet._engine.ops.views import Broadcast, filled
from lionet._host.errors import ArgumentError, CaptureError, DTypeError, ShapeError

__all__ = [
    "bernoulli",
    "categorical",
    "integers",
    "load_state_dict",
    "multinomial",
    "normal",
    "permutation",
    "state_dict",
    "uniform",
]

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


def categorical(
    logits: TensorLike, *, temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
) -> Tensor:
    """Class numbers (...), drawn with the probabilities softmax(logits / temperature) from logits (..., classes).

    A temperature of 0 gives the argmax. `top_k` keeps only so many of the likeliest classes, and `top_p` then only
    the fewest whose probabilities reach that sum. A logit of -inf excludes its class.
    """
    scores, temperature = _as_rows(logits, "logits"), as_number(temperature, "temperature")
    count = scores.shape[-1] if top_k is None else min(as_integer(top_k, "top_k"), scores.shape[-1])
    mass = 1 if top_p is None else as_number(top_p, "top_p")
    if not (0 <= temperature < math.inf and count >= 1 and 0 <= mass <= 1):
        raise ArgumentError(
            "categorical needs a finite temperature >= 0, top_k >= 1 and top_p from 0 to 1, "
            f"not {temperature}, {top_k} and {top_p}"
        )
    top = scores.max(-1, keepdims=True)
    _require(top.abs() < math.inf, _invalid_logits)
    if not temperature:
        return scores.argmax(-1)
    scores = (scores - top) / temperature
    if top_k is None and mass == 1:
        return _with_gumbel_noise(scores).argmax(-1)
    scores, classes = topk(scores, count)
    if mass < 1:
        chances = scores.softmax()
        before = chances.cumsum(-1) - chances
        scores = where((before < mass) | (positions((count,), scores.device) == 0), scores, -math.inf)
    return gather(classes, _with_gumbel_noise(scores).argmax(-1, keepdims=True), scores.ndim - 1)[..., 0]


def multinomial(weights: TensorLike, num_samples: int, *, replacement: bool = False) -> Tensor:
    """Class numbers (..., num_samples), drawn in proportion to weights (..., classes), which need not sum to one."""
    chances, count = _as_rows(weights, "weights"), as_integer(num_samples, "num_samples")
    classes, axis = chances.shape[-1], chances.ndim - 1
    if count < 1 or (count > classes and not replacement):
        raise ArgumentError(f"cannot draw {count} of {classes} classes with{'' if replacement else 'out'} replacement")
    is_valid = ((chances >= 0) & (chances < math.inf)).all(-1)
    _require(is_valid & ((chances > 0).sum(-1) >= (1 if replacement else count)), _invalid_weights)
    if not replacement:
        return topk(_with_gumbel_noise(chances.log()), count)[1]
    bounds = cast(chances, dtypes.float64).cumsum(-1)
    targets = uniform((*chances.shape[:-1], count), dtype=dtypes.float64, device=chances.device) * bounds[..., -1:]
    drawn = cast(filled(0, targets), dtypes.int64)
    for bit in reversed(range((classes - 1).bit_length())):  # a binary search for the first bound above the target
        probe = minimum(drawn + (1 << bit), classes - 1)
        drawn = where(gather(bounds, probe - 1, axis) <= targets, probe, drawn)
    return drawn


def _as_rows(x: TensorLike, what: str) -> Tensor:
    rows = widened(as_float(x).detach())
    if not rows.ndim or not rows.shape[-1]:
        raise ShapeError(f"{what} must be (..., classes) with at least one class, not shape {rows.shape}")
    return rows


def _with_gumbel_noise(scores: Tensor) -> Tensor:
    """The greatest of the results is a draw from softmax(scores). The noise is finite, so -inf never wins."""
    fractions = uniform(scores.shape, dtype=scores.dtype, device=scores.device)
    return scores - (-maximum(fractions, 1e-30).log()).log()


def _require(is_valid: Tensor, error: Callable[[int], ArgumentError]) -> None:
    CheckRange(range(1, 2), raises=error)(cast(is_valid, dtypes.int64))


def _invalid_logits(_: int) -> ArgumentError:
    return ArgumentError("cannot draw from logits that hold NaN or +inf, or are all -inf")


def _invalid_weights(_: int) -> ArgumentError:
    return ArgumentError("multinomial needs finite weights of 0 or more, with enough above 0 in each row to draw from")
