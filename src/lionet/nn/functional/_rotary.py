"""Rotary position embeddings."""

from lionet._array.creation import positions as iota
from lionet._array.operands import as_float, as_tensor, cast
from lionet._array.shapes import concat, stack
from lionet._checks import as_count, as_positive
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.functions import Cos, Sin
from lionet._engine.ops.views import broadcasts_to
from lionet._host.errors import ShapeError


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
    broadcasts to (..., length), as (length,) and (batch, 1, length) do. It may have fractions, and counts from 0
    unless given.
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
    if 1 < places.ndim < x.ndim - 1 and len(places) != 1:  # it would fit where the batch is as long as the heads
        raise ShapeError(
            f"positions {places.shape} lack an axis of shape {x.shape}; write positions[:, None] for the heads"
        )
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
