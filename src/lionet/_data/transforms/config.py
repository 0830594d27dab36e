"""Transforms as JSON and arrays, which is how model cards store them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lionet._data.transforms.affine import RandomAffine
from lionet._data.transforms.base import Compose, Transform
from lionet._data.transforms.colours import ColorJitter, ColorMode, Normalize, SubtractMean
from lionet._data.transforms.crops import CenterCrop, RandomCrop, RandomFlip, TenCrop
from lionet._data.transforms.degrading import GaussianBlur, RandomErasing
from lionet._data.transforms.rand_augment import RandAugment
from lionet._data.transforms.resampling import PillowResize, RandomResizedCrop, RandomRotation, Resize
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, LionetError

_GEOMETRIC = (CenterCrop, RandomAffine, RandomCrop, RandomFlip, RandomResizedCrop, RandomRotation, Resize, TenCrop)
_PHOTOMETRIC = (ColorJitter, ColorMode, GaussianBlur, Normalize, RandomErasing, SubtractMean)
_CLASSES: dict[str, type[Transform]] = {
    kind.__name__: kind for kind in (*_GEOMETRIC, *_PHOTOMETRIC, PillowResize, RandAugment)
}


def to_config(transform: Callable[..., Any]) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """A transform as data: a list of steps that JSON can hold, and the arrays that they name."""
    config, arrays = [], {}
    for number, step in enumerate(Compose(transform)._steps):
        if type(step) not in _CLASSES.values():
            raise ArgumentError(f"{step!r} is code of your own, and only Lionet's transforms can be stored as data")
        entry: dict[str, Any] = {"name": type(step).__name__}
        for name, value in step._settings().items():
            if isinstance(value, np.ndarray):
                arrays[f"{number}.{name}"] = value.copy()
                entry[name] = {"array": f"{number}.{name}"}
            else:
                entry[name] = list(value) if isinstance(value, tuple) else value
        config.append(entry)
    return config, arrays


def from_config(config: Any, arrays: Mapping[str, Any] | None = None) -> Compose:
    """The transform that `to_config` described. Nothing but the transforms of this module can come of it."""
    if not isinstance(config, list):
        raise DataError(f"a stored transform is a list of steps, not {config!r:.60}")
    return Compose(*(_restore(entry, arrays or {}) for entry in config))


def _restore(entry: Any, arrays: Mapping[str, Any]) -> Transform:
    if not isinstance(entry, dict) or str(entry.get("name")) not in _CLASSES:
        raise DataError(f"the stored step {entry!r:.80} is none of {', '.join(sorted(_CLASSES))}")
    settings = dict(entry)
    kind = _CLASSES[settings.pop("name")]
    for name, value in settings.items():
        if isinstance(value, dict):
            if str(value.get("array")) not in arrays:
                raise DataError(f"the stored {kind.__name__} lacks its array {value.get('array')!r:.60}")
            settings[name] = arrays[value["array"]]
    try:
        return kind(**settings)
    except (TypeError, ValueError) as error:
        cause = error.message if isinstance(error, LionetError) else error
        raise DataError(f"the stored {kind.__name__} cannot be used: {cause}") from None
