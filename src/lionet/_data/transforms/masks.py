"""Segmentation masks among a sample's targets, which geometric transforms move with the image."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import ShapeError

Masks: TypeAlias = list[Array]  # each is (height, width, channels), of any type


def is_mask(shape: tuple[int, ...], size: tuple[int, ...]) -> bool:
    """Whether it is (height, width), with or without channels before or after, for an image of that `size`."""
    return len(shape) in (2, 3) and size in (shape[:2], shape[-2:])


def channels_last(mask: Array, size: tuple[int, ...]) -> Array:
    if not is_mask(mask.shape, size):
        raise ShapeError(f"a mask must have the height and width of its image, {size}; got the shape {mask.shape}")
    if mask.ndim == 2:
        return mask[..., None]
    if mask.shape[:2] == mask.shape[1:] and mask.size > 1:
        raise ShapeError(
            f"a mask of shape {mask.shape} may have its channels first or last. Give each channel as a mask of its own."
        )
    return mask if mask.shape[:2] == size else np.moveaxis(mask, 0, -1)


def laid_out_as(mask: Array, moved: Array, size: tuple[int, ...]) -> Array:
    """A copy of `moved`, with its channels where `mask` had them. It may have an axis of crops in front."""
    if mask.ndim == 2:
        return moved[..., 0].copy()
    return (moved if mask.shape[:2] == size else np.moveaxis(moved, -1, -3)).copy()


def map_arrays(change: Callable[[Array], Any], targets: Any) -> Any:
    """The targets, with `change` applied to each array of two or more axes in their tuples and dicts."""
    if isinstance(targets, tuple):
        return tuple(map_arrays(change, part) for part in targets)
    if isinstance(targets, Mapping):
        return {key: map_arrays(change, part) for key, part in targets.items()}
    try:
        array = np.asarray(targets)
    except ValueError:  # a list such as [mask, label]
        return map_arrays(change, tuple(targets))
    return change(array) if array.ndim >= 2 else targets


def is_rearranged(before: Array, after: Array) -> bool:
    """Whether an image has another size, or the same pixels in other places, whatever their scale."""
    if before.shape[:2] != after.shape[:2]:
        return True
    old, new = _standardised(before), _standardised(after)
    return not np.allclose(old, new, atol=1e-4) and np.allclose(np.sort(old), np.sort(new), atol=1e-4)


def _standardised(image: Array) -> Array:
    grey: Array = np.einsum("hwc->hw", image, dtype=np.float64).ravel()
    grey -= grey.mean()
    grey /= grey.std() or 1
    return grey
