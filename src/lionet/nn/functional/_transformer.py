"""RMS normalisation and rotary position embeddings."""

import numpy as np

from lionet._array.creation import positions as iota
from lionet._array.operands import as_axis, as_float, as_tensor, beside, cast, promoted
from lionet._array.shapes import concat, stack
from lionet._checks import as_count, as_non_negative, as_positive
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.functions import Cos, Sin
from lionet._engine.ops.views import broadcasts_to
from lionet._host.errors import DTypeError, ShapeError


def rms_norm(x: TensorLike, weight: TensorLike | None = None, *, start: int = -1, eps: float | None = None) -> Tensor:
    """x / sqrt(mean(x ** 2) + eps) * weight, with the mean over the axes from `start` on.

    `eps` is the machine epsilon of float32, or of float64 for that type, unless given.
    """
    if isinstance(weight, tuple) and all(isinstance(length, int) for length in weight):
        raise DTypeError(f"rms_norm takes no shape: write rms_norm(x, weight, start={-len(weight)})")
    x = as_float(beside(x, weight))
    start = as_axis(start, x.ndim)
    weights = [] if weight is None else promoted(weight, at_least=x.dtype, device=x.device)
    for each in weights:
        if each.shape != x.shape[start:]:
            raise ShapeError(f"rms_norm of shape {x.shape} needs a weight of shape {x.shape[start:]}, not {each.shape}")
        x = cast(x, dtypes.float64) if each.dtype == dtypes.float64 else x
    eps = float(np.finfo(dtypes.working(x.dtype)).eps) if eps is None else as_non_negative(eps, "eps")
    return _rms_norm(x, *weights, axes=tuple(range(start, x.ndim)), eps=eps)


@fused
def _rms_norm(x: Tensor, *weight: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
    wide = widened(x)
    y = wide * (1 / (wide.square().mean(axes, keepdims=True) + eps).sqrt())
    return cast(y * widened(weight[0]) if weight else y, x.dtype)


def rotary_embedding(
    x: TensorLike,
    positions: TensorLike | None = None,
    *,
    base: float = 10000.0,
    interleaved: bool = False,
    dim: int | None = None,
) -> Tensor:
    """Rotary position embedding (RoPE) of queries or keys (..., length, depth).

    Pair i of the first `dim` features, or of all, is rotated by the angle `position * base ** (-2 * i / dim)`. It is
    features i and i + dim / 2, as in Hugging Face's Llama, or if `interleaved` 2 * i and 2 * i + 1. `positions`
    broadcasts to (..., length), may have fractions, and counts from 0 unless given.
    """
    x = as_float(x)
    if x.ndim < 2:
        raise ShapeError(f"rotary_embedding needs (..., length, depth), but got shape {x.shape}")
    dim = x.shape[-1] if dim is None else as_count(dim, "dim")
    if dim % 2 or not 0 < dim <= x.shape[-1]:
        raise ShapeError(f"rotary_embedding rotates an even number of the features of shape {x.shape}, not {dim}")
    places = iota(x.shape[-2:-1], x.device) if positions is None else as_tensor(positions, x.device)
    if not broadcasts_to(places.shape, x.shape[:-1]):
        raise ShapeError(f"positions must broadcast to (..., length) = {x.shape[:-1]}, not shape {places.shape}")
    places = cast(places, dtypes.working(x.dtype))
    return _rotary_embedding(x, places, base=as_positive(base, "base"), interleaved=bool(interleaved), dim=dim)


@fused
def _rotary_embedding(x: Tensor, places: Tensor, *, base: float, interleaved: bool, dim: int) -> Tensor:
    half, wide = dim // 2, widened(x)
    angles = places[..., None] * base ** (cast(iota((half,), x.device), places.dtype) / -half)
    cos, sin = Cos()(angles), Sin()(angles)
    a, b = (wide[..., 0:dim:2], wide[..., 1:dim:2]) if interleaved else (wide[..., :half], wide[..., half:dim])
    rotated = [cast(a * cos - b * sin, x.dtype), cast(b * cos + a * sin, x.dtype)]
    parts = [stack(rotated, -1).flatten(-2)] if interleaved else rotated
    return concat([*parts, x[..., dim:]] if dim < x.shape[-1] else parts, -1)
