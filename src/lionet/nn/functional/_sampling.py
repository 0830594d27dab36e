"""Sampling at the places of a grid, as in spatial transformers and optical flow."""

from collections.abc import Sequence

from lionet._array.creation import positions
from lionet._array.operands import as_float, as_shape, beside, cast
from lionet._checks import as_choice
from lionet._engine.core import Spec, Tensor, TensorLike
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.elementwise import widened
from lionet._host.errors import ShapeError
from lionet._layers.grid_sampling import grid_sampled


def grid_sample(
    x: TensorLike,
    grid: TensorLike,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Sample images at the (x, y) of a grid (batch, height, width, 2), or volumes at the (x, y, z) of one with a depth.

    Coordinates run from -1 to 1: between the centres of the corner pixels with `align_corners`, and between their
    outer edges without. `mode` is "bilinear", "nearest" or "bicubic". `padding_mode` says what lies outside:
    "zeros", "border" or "reflection".
    """
    x, grid = as_float(beside(x, grid)), as_float(beside(grid, x))
    if x.ndim not in (4, 5) or 0 in x.shape[2:]:
        raise ShapeError(f"grid_sample needs images or volumes (batch, channels, ...) with pixels, not shape {x.shape}")
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        lengths = "height, width, 2" if x.ndim == 4 else "depth, height, width, 3"
        raise ShapeError(f"shape {x.shape} needs a grid ({len(x)}, {lengths}), but got {grid.shape}")
    settings = {
        "mode": as_choice(mode, "mode", ("bilinear", "nearest", "bicubic")).removeprefix("bi"),
        "padding_mode": as_choice(padding_mode, "padding_mode", ("zeros", "border", "reflection")),
        "align_corners": bool(align_corners),
    }
    return _GridSampling(grid_sampled, tuple(settings.items()))(x, grid)


class _GridSampling(Fused):
    def infer(self, *inputs: Spec) -> Spec:
        """Not traced, so that symbolic lengths meet no guards."""
        x, grid = inputs
        return Spec((*x.shape[:2], *grid.shape[1:-1]), x.dtype)


def affine_grid(theta: TensorLike, size: Sequence[int], *, align_corners: bool = False) -> Tensor:
    """The grid with which `grid_sample` applies affine maps (batch, 2, 3), or (batch, 3, 4) for volumes.

    `size` is the shape of the result of `grid_sample`. The maps take its coordinates to those of the input.
    """
    theta, shape = as_float(theta), as_shape(size)
    lengths = shape[2:]
    if len(lengths) not in (2, 3):
        raise ShapeError(f"the size is (batch, channels, height, width), or that with a depth, not {shape}")
    if theta.shape != (wanted := (shape[0], len(lengths), len(lengths) + 1)):
        raise ShapeError(f"the size {shape} needs a theta of shape {wanted}, but got {theta.shape}")
    maps = widened(theta).reshape(len(theta), *(1,) * len(lengths), *theta.shape[1:])
    grid = maps[..., -1]
    for column, length in enumerate(reversed(lengths)):
        pixels = cast(positions((length,) + (1,) * (column + 1), theta.device), maps.dtype)
        grid = grid + maps[..., column] * (
            (2 * pixels + 1 - length) / (max(length - 1, 1) if align_corners else length)
        )
    return cast(grid, theta.dtype)
