"""Grid sampling, RoiAlign and non-maximum suppression."""

import math
from typing import Literal

import numpy as np

from lionet._array import shapes
from lionet._array.creation import zeros
from lionet._array.operands import as_tensor
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ShapeError, UnsupportedError
from lionet._layers.grid_sampling import grid_sampled
from lionet._onnx.importer.registry import Elements, Int, Real, operator
from lionet._onnx.importer.values import checked_arange


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Tensor:
    batch, _, *lengths = x.shape
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (batch, len(lengths)):
        raise ShapeError(f"a grid of shape {grid.shape} does not fit shape {x.shape}")
    if len(lengths) > 4:  # each one multiplies the number of neighbours
        raise UnsupportedError(f"it samples along {len(lengths)} axes, and at most 4 are supported")
    return grid_sampled(
        x, grid, mode=mode.removeprefix("bi"), padding_mode=padding_mode, align_corners=bool(align_corners)
    )


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Elements,
    images: Elements,
    *,
    mode: Literal["avg"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Tensor:
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = boxes.astype(np.float32) * np.float32(spatial_scale) - np.float32(0.5 * is_centred)
    pooled = [zeros((0, x.shape[1], output_height, output_width), x.dtype, device=x.device)]
    for (left, top, right, bottom), image in zip(corners, images.tolist(), strict=True):
        height, width = (extent if is_centred else max(extent, 1) for extent in (bottom - top, right - left))
        rows, down = _bins(top, height, output_height, sampling_ratio, x.shape[2])
        columns, across = _bins(left, width, output_width, sampling_ratio, x.shape[3])
        down_weights, across_weights = (as_tensor(weights, x.device, x.dtype) for weights in (down, across))
        pooled.append((down_weights @ x[image, :, rows, columns] @ across_weights.T)[None])
    return shapes.concat(pooled)


def _bins(start: float, extent: float, count: int, samples: int, length: int) -> tuple[slice, Array]:
    """The pixels along one axis that a box touches, and how much of each goes into each of its bins."""
    samples = samples if samples > 0 else max(math.ceil(extent / count), 0)
    places = start + (checked_arange("its samples", count * samples) + 0.5) * extent / max(count * samples, 1)
    counts = (places >= -1) & (places <= length)
    places = places.clip(0, length - 1)
    pixels = slice(int(places.min(initial=length - 1)), min(int(places.max(initial=0)) + 2, length))
    touched = np.arange(length)[pixels]
    weights = np.maximum(1 - np.abs(places[:, None] - touched), 0) * counts[:, None]
    return pixels, weights.reshape(count, samples, len(touched)).sum(1) / max(samples, 1)


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Elements,
    scores: Elements,
    limit: Int = 0,
    iou_threshold: Real = 0.0,
    score_threshold: Real = -math.inf,
    *,
    center_point_box: int,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ShapeError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas, chosen = (highs - lows).prod(-1), []
    for image, label in np.argwhere((scores > score_threshold).any(2)):
        low, high, area, score = lows[image], highs[image], areas[image], scores[image, label]
        waiting = np.argsort(-score, kind="stable")[: np.count_nonzero(score > score_threshold)]
        for _ in range(min(limit, len(waiting))):
            if not waiting.size:
                break
            best, waiting = waiting[0], waiting[1:]
            chosen.append((image, label, best))
            sides = np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])
            shared = np.maximum(sides, 0).prod(-1)
            with np.errstate(invalid="ignore"):
                waiting = waiting[~(shared / (area[best] + area[waiting] - shared) > iou_threshold)]
    return np.array(chosen, np.int64).reshape(-1, 3)
