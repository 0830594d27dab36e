"""Resampling and padding."""

import math
from collections.abc import Sequence

import numpy as np

from lionet._array import shapes
from lionet._array.operands import alias, as_float, as_integers, as_tensor, cast
from lionet._engine.core import dtypes
from lionet._engine.core.constants import from_array
from lionet._engine.core.dispatch import check_size
from lionet._engine.core.dtypes import Array
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.core.value import Shape, Spec
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import Take
from lionet._host.errors import ArgumentError, ShapeError
from lionet.nn._checks import as_choice, as_count, as_positive
from lionet.nn.functional._weighted import conv_transpose2d

_AXES_OF_MODE = {"nearest": None, "nearest-exact": None, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_CUBIC = -0.75  # the slope of Keys' kernel at a distance of one


def taken_along(x: Tensor, axis: int, places: Array) -> Tensor:
    """The slices of (batch, channels, ...) at `places`, all in range, laid out channels last as convolutions like."""
    order = [axis, 0, *(other for other in range(2, x.ndim) if other != axis), 1]
    taken = Take()(x.transpose(order), from_array(places.astype(np.int64), x.device))
    return taken.transpose(np.argsort(order).tolist())


def along_axis(values: Array, x: Tensor, axis: int) -> Tensor:
    """Numbers or truth values that broadcast over `x`, and differ along `axis`."""
    shaped = values.reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    return from_array(shaped if values.dtype == dtypes.bool_ else shaped.astype(x.dtype), x.device)


def check_resampling(
    size: int | Sequence[int] | None, scale_factor: float | Sequence[float] | None, mode: str, align_corners: bool
) -> tuple[Shape, tuple[float, ...]]:
    """The sizes and the factors, of which exactly one is empty."""
    sizes = () if size is None else tuple(as_count(length, "a size") for length in as_integers(size, "a size"))
    factors = () if scale_factor is None else scale_factor if isinstance(scale_factor, Sequence) else [scale_factor]
    if bool(sizes) == bool(factors):
        raise ArgumentError("give either a size or a scale_factor")
    if _AXES_OF_MODE[as_choice(mode, "mode", tuple(_AXES_OF_MODE))] is None and align_corners:
        raise ArgumentError(f"align_corners has no meaning for the mode {mode!r}")
    return sizes, tuple(as_positive(factor, "a scale_factor") for factor in factors)


def interpolate(
    x: TensorLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    *,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resample the axes after (batch, channels) to `size`, or to their lengths times `scale_factor`, rounded down.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic". With `align_corners`, the
    centres of the corner pixels stay where they are; without, their outer edges do.
    """
    x, (sizes, factors) = as_tensor(x), check_resampling(size, scale_factor, mode, align_corners)
    old, wanted = x.shape[2:], _AXES_OF_MODE[mode]
    if not old or 0 in old or wanted not in (None, len(old)):
        raise ShapeError(f"{mode!r} needs (batch, channels) and {wanted or 'some'} more axes of pixels, not {x.shape}")
    if len(sizes or factors) not in (1, len(old)):
        raise ShapeError(f"shape {x.shape} has {len(old)} axes to resample, which {sizes or factors} does not fit")
    if sizes:
        sizes *= len(old) // len(sizes)
        steps = [length / new for length, new in zip(old, sizes, strict=True)]
    else:
        factors *= len(old) // len(factors)
        sizes = tuple(
            min(math.floor(length * min(factor, 2.0**62)), 2**62) for length, factor in zip(old, factors, strict=True)
        )
        steps = [1 / factor for factor in factors]
    if 0 in sizes:
        raise ShapeError(f"a scale_factor of {scale_factor} leaves no pixel of shape {x.shape}")
    check_size("interpolate", (*x.shape[:2], *sizes), dtypes.int64.itemsize)
    x = x if wanted is None else as_float(x)
    settings = {"sizes": sizes, "steps": tuple(steps), "mode": mode, "align_corners": bool(align_corners)}
    return _Resampling(resampled, tuple(settings.items()))(x)


class _Resampling(Fused):
    def infer(self, *inputs: Spec) -> Spec:
        """Not traced, since the places of the pixels cannot be worked out for symbolic lengths."""
        return Spec((*inputs[0].shape[:2], *dict(self.settings)["sizes"]), inputs[0].dtype)


def resampled(x: Tensor, *, sizes: Shape, steps: tuple[float, ...], mode: str, align_corners: bool) -> Tensor:
    if _AXES_OF_MODE[mode] is None:
        return _nearest(x, sizes, steps, exact=mode == "nearest-exact")
    y = widened(alias(x))
    factors = [count // length for length, count in zip(x.shape[2:], sizes, strict=True)]
    is_whole = all(factor and step == 1 / factor for factor, step in zip(factors, steps, strict=True))
    if mode in ("linear", "bilinear") and is_whole and x.size and not align_corners:
        y = _spread(y, factors) if x.ndim == 4 else _spread(y[:, :, None], [1, *factors]).squeeze(2)
        return cast(y, x.dtype)
    for axis, (length, count, step) in enumerate(zip(x.shape[2:], sizes, steps, strict=True), 2):
        if align_corners:
            centres = np.linspace(0, length - 1, count)
        else:
            centres = (np.arange(count) + 0.5) * step - 0.5
        if mode == "bicubic" or count != length:
            y = _blended(y, axis, centres, cubic=mode == "bicubic")
    return cast(y, x.dtype)


def _nearest_places(length: int, count: int, step: float, *, exact: bool) -> Array:
    places: Array = np.arange(count)
    if exact:
        places = (places + 0.5) * step * (1 + 1e-14)  # a centre on the border between two pixels takes the later
    elif count != length:  # PyTorch rounds to float32 here, and weights were trained with the outcome
        places = places.astype(np.float32) * np.float32(step)
    return np.minimum(places.astype(np.int64), length - 1)


def _nearest(x: Tensor, sizes: Shape, steps: Sequence[float], *, exact: bool) -> Tensor:
    old = x.shape[2:]
    sources = [_nearest_places(*each, exact=exact) for each in zip(old, sizes, steps, strict=True)]
    repeats = (np.arange(length).repeat(count // length) for length, count in zip(old, sizes, strict=True))
    if all(map(np.array_equal, sources, repeats)):
        return _repeated(x, sizes)
    for axis, places in enumerate(sources, 2):
        x = taken_along(x, axis, places)
    return x


def _repeated(x: Tensor, sizes: Shape) -> Tensor:
    """Each pixel a whole number of times, in one pass."""
    batch, channels, *old = x.shape
    spaced = shapes.expand_dims(shapes.moveaxis(x, 1, -1), range(2, 2 * len(old) + 1, 2))
    lengths = [each for length, new in zip(old, sizes, strict=True) for each in (length, new // length)]
    spread = shapes.broadcast_to(spaced, (batch, *lengths, channels))
    return shapes.moveaxis(spread.reshape(batch, *sizes, channels), -1, 1)


def _spread(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Linear enlargement by whole numbers, as a transposed convolution of each channel with a tent."""
    tents, gains = [], []
    for length, factor in zip(x.shape[2:], factors, strict=True):
        width = 2 * factor - factor % 2
        tents.append(1 - np.abs(np.arange(width) - (width - 1) / 2) / factor)
        centres = (np.arange(length * factor) + 0.5) / factor - 0.5
        gains.append(1 / (1 - np.abs(centres - centres.clip(0, length - 1))))  # past an edge, a neighbour is missing
    weight = np.tile(np.outer(*tents).astype(x.dtype), (x.shape[1], 1, 1, 1))
    margins = [factor // 2 for factor in factors]
    y = conv_transpose2d(x, from_array(weight, x.device), stride=factors, padding=margins, groups=x.shape[1])
    return y * (along_axis(gains[0], y, 2) * along_axis(gains[1], y, 3))


def _blended(x: Tensor, axis: int, centres: Array, *, cubic: bool) -> Tensor:
    """For each of `centres`, a weighted sum of its neighbours along `axis`. Past an edge, the edge repeats."""
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        places = np.floor(centres) + offset
        distance = np.abs(places - centres)
        weights = _cubic_weights(distance) if cubic else 1 - distance
        terms.append(taken_along(x, axis, places.clip(0, x.shape[axis] - 1)) * along_axis(weights, x, axis))
    return sum(terms[1:], terms[0])


def _cubic_weights(distance: Array) -> Array:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance**2 + 1
    return np.asarray(np.where(distance <= 1, near, _CUBIC * (distance - 1) * (distance - 2) ** 2))


def pad(x: TensorLike, widths: Sequence[int], mode: str = "constant", value: float = 0) -> Tensor:
    """Pad in PyTorch's order: (before, after) for the last axis, then for the last but one. Negative widths crop.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    x, numbers = as_tensor(x), as_integers(widths, "a width of padding")
    numpy_mode = _NUMPY_MODES[as_choice(mode, "mode", tuple(_NUMPY_MODES))]
    if len(numbers) % 2 or len(numbers) > 2 * x.ndim:
        raise ShapeError(f"pad needs (before, after) for some last axes of shape {x.shape}, not {numbers}")
    if value != 0 and mode != "constant":
        raise ArgumentError(f"the mode {mode!r} takes its elements from the input, so it has no use for a value")
    pairs = [(0, 0)] * (x.ndim - len(numbers) // 2) + list(zip(numbers[::2], numbers[1::2], strict=True))[::-1]
    kept = []
    for length, (before, after) in zip(x.shape, pairs, strict=True):
        if length + min(before, 0) + min(after, 0) < 0:
            raise ShapeError(f"the widths {numbers} crop more than shape {x.shape} has")
        kept.append(slice(max(-before, 0), length + min(after, 0)))
    added = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode in ("constant", "circular"):
        return shapes.pad(x[tuple(kept)], added, numpy_mode, constant_values=value) if pairs else alias(x)
    # A reflection, or the edge, is that of the whole input, even where the other end is cropped.
    grown = (slice(part.start, part.stop + sum(pair)) for part, pair in zip(kept, added, strict=True))
    return shapes.pad(x, added, numpy_mode)[tuple(grown)] if pairs else alias(x)
