"""Resampling and padding."""

import math
from collections.abc import Callable, Sequence

from lionet._array import shapes
from lionet._array.operands import alias, as_float, as_integers, as_tensor
from lionet._checks import as_choice, as_count, as_positive
from lionet._engine.core import Shape, Spec, Tensor, TensorLike, dtypes
from lionet._engine.core.dispatch import check_size
from lionet._engine.ops.composite import Fused
from lionet._host.errors import ArgumentError, ShapeError
from lionet._layers.resampling import resampled
from lionet.nn.functional._pools import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d

_AXES_OF_MODE = {
    "nearest": None,
    "nearest-exact": None,
    "area": None,
    "linear": 1,
    "bilinear": 2,
    "trilinear": 3,
    "bicubic": 2,
}
_AREA_POOLS: dict[int, Callable[..., Tensor]] = {1: adaptive_avg_pool1d, 2: adaptive_avg_pool2d, 3: adaptive_avg_pool3d}
_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def check_resampling(
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
) -> tuple[Shape, tuple[float, ...]]:
    """The sizes and the factors, of which exactly one is empty."""
    sizes = () if size is None else tuple(as_count(length, "a size") for length in as_integers(size, "a size"))
    factors = () if scale_factor is None else scale_factor if isinstance(scale_factor, Sequence) else [scale_factor]
    if bool(sizes) == bool(factors):
        raise ArgumentError("give either a size or a scale_factor")
    if _AXES_OF_MODE[as_choice(mode, "mode", tuple(_AXES_OF_MODE))] is None and align_corners:
        raise ArgumentError(f"align_corners has no meaning for the mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"antialias is for the modes 'bilinear' and 'bicubic', not {mode!r}")
    return sizes, tuple(as_positive(factor, "a scale_factor") for factor in factors)


def interpolate(
    x: TensorLike,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    *,
    mode: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
) -> Tensor:
    """Resample the axes after (batch, channels) to `size`, or to their lengths times `scale_factor`, rounded down.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", or "area" for adaptive average
    pooling. With `align_corners`, the centres of the corner pixels stay where they are; without, their outer edges do.
    `antialias` widens the bilinear or bicubic filter when downsampling, as Pillow does.
    """
    x, (sizes, factors) = as_tensor(x), check_resampling(size, scale_factor, mode, align_corners, antialias)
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
    if mode == "area":
        if len(old) not in _AREA_POOLS:
            raise ShapeError(f"'area' resamples up to three axes after (batch, channels), not shape {x.shape}")
        return _AREA_POOLS[len(old)](x, sizes)
    x = x if wanted is None else as_float(x)
    settings = {"sizes": sizes, "steps": tuple(steps), "mode": mode, "align_corners": bool(align_corners)}
    return _Resampling(resampled, (*settings.items(), ("antialias", bool(antialias))))(x)


class _Resampling(Fused):
    def infer(self, *inputs: Spec) -> Spec:
        """Not traced, since the places of the pixels cannot be worked out for symbolic lengths."""
        return Spec((*inputs[0].shape[:2], *dict(self.settings)["sizes"]), inputs[0].dtype)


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
