"""MixUp and CutMix, which blend each image of a batch with the one before it, and their labels in proportion."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lionet._array import streams
from lionet._checks import as_count, as_positive
from lionet._data.datasets import Dataset
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError, ShapeError


class Mix:
    """An image's own share is drawn from Beta(alpha, alpha), once for the batch."""

    def __init__(self, *, alpha: float = 1.0, num_classes: int | None = None) -> None:
        self.alpha = as_positive(alpha, "alpha")
        self.num_classes = None if num_classes is None else as_count(num_classes, "num_classes")

    def __call__(
        self, images: ArrayLike, labels: ArrayLike, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """New images, and float32 (batch, classes) targets. `labels` are class indices, or such targets already."""
        return self._mix(np.array(images), np.asarray(labels), rng or np.random.default_rng(streams.next_seed()))

    def _mix(
        self, images: Array, labels: Array, rng: np.random.Generator, classes: int | None = None
    ) -> tuple[Array, Array]:
        """Overwrites `images`."""
        if images.dtype.kind != "f":
            raise DTypeError(f"{type(self).__name__} takes a batch of floats, not of {images.dtype}")
        targets = self._as_targets(labels, len(images), self.num_classes or classes)
        share = self._blend(images, float(rng.beta(self.alpha, self.alpha)), rng)
        return images, share * targets + (1 - share) * np.roll(targets, 1, axis=0)

    def _blend(self, images: Array, share: float, rng: np.random.Generator) -> float:
        """Returns the share that each image really keeps."""
        raise NotImplementedError

    def _as_targets(self, labels: Array, samples: int, classes: int | None) -> Array:
        name = type(self).__name__
        if labels.ndim not in (1, 2) or len(labels) != samples:
            raise ShapeError(f"{name} takes labels of shape ({samples},) or ({samples}, classes), not {labels.shape}")
        if labels.ndim == 2:
            return labels.astype(np.float32)
        if labels.dtype.kind not in "iu":
            raise DTypeError(f"{name} takes class indices, not {labels.dtype}; give other targets as (batch, 1)")
        if classes is None:
            raise ArgumentError(f"{name} needs num_classes, to turn class indices into probabilities")
        if (outside := labels[(labels < 0) | (labels >= classes)]).size:
            raise DataError(f"{name} got the label {outside[0]}, which is not one of {classes} classes")
        one_hot: Array = labels[:, None] == np.arange(classes)
        return one_hot.astype(np.float32)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(alpha={self.alpha}, num_classes={self.num_classes})"


class MixUp(Mix):
    """A weighted mean of each image and the one before it in the batch, and of their one-hot labels."""

    def _blend(self, images: Array, share: float, rng: np.random.Generator) -> float:
        for own, other in _pairs(images.reshape(len(images), 1) if images.ndim == 1 else images):
            own *= share
            own += (1 - share) * other
        return share


class CutMix(Mix):
    """Pastes a random box from the image before it in the batch into each image, and mixes the labels by area."""

    def _blend(self, images: Array, share: float, rng: np.random.Generator) -> float:
        if images.ndim != 4:
            raise ShapeError(f"CutMix takes images of shape (batch, channels, height, width), not {images.shape}")
        spans = []
        for side in images.shape[2:]:
            centre, half = rng.integers(side), int(0.5 * math.sqrt(1 - share) * side)
            spans.append(slice(max(centre - half, 0), centre + half))
        boxes = images[:, :, spans[0], spans[1]]
        for own, other in _pairs(boxes):
            own[...] = other
        return 1 - boxes.size / images.size


def _pairs(images: Array) -> Iterator[tuple[Array, Array]]:
    """Each image with the one before it, in an order that lets it be overwritten. A batch's copy would be slower."""
    last = images[-1].copy()
    for index in reversed(range(len(images))):
        yield images[index], images[index - 1] if index else last


def as_mixes(mix: object) -> tuple[Mix, ...]:
    mixes = () if mix is None else tuple(mix) if isinstance(mix, list | tuple) else (mix,)
    if not all(isinstance(each, Mix) for each in mixes):
        raise DTypeError(f"mix is a MixUp, a CutMix, or a list of them to choose from; got {mix!r:.60}")
    return mixes


def mixed_batch(mixes: tuple[Mix, ...], batch: Any, dataset: Dataset, rng: np.random.Generator) -> tuple[Array, Array]:
    """Apply one of `mixes` to a batch that the loader has just made."""
    if not (isinstance(batch, tuple) and len(batch) == 2 and all(isinstance(part, np.ndarray) for part in batch)):
        raise DataError("mix needs batches that are two arrays, (images, labels)")
    classes = len(getattr(dataset, "classes", ())) or None
    return mixes[rng.integers(len(mixes))]._mix(batch[0], batch[1], rng, classes)
