"""What all transforms share, and how they are chained.

A step holds no random state. It says how many random numbers it needs and is handed them, so any thread may run it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lionet._array import streams
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError, DTypeError, ShapeError
from lionet.data._images import EncodedImage

Picture: TypeAlias = Array | EncodedImage
MOST_CHANNELS = 4


class Transform:
    """A change to an image of shape (height, width, channels): uint8, or float32 once it has been scaled."""

    _draws = 0  # how many random numbers from [0, 1) an image needs
    _takes_batches = False  # whether it has `_apply_to_batch`

    def __call__(self, image: Any, *, rng: np.random.Generator | None = None) -> Array:
        """A new image. Random choices come from `rng`, or else follow `ln.seed`."""
        if rng is None:
            rng = np.random.default_rng(streams.next_seed() if self._draws else 0)
        return np.array(decoded(self._apply(as_image(image), rng.random(self._draws).tolist())), order="C")

    def _apply(self, image: Picture, draws: Sequence[float]) -> Picture:
        """The result may be a view. `image` is never written to."""
        raise NotImplementedError

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        """The same for (samples, channels, height, width) at once, with a row of draws each. May overwrite `batch`."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The arguments that make an equal transform."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        shown = {
            name: f"<array {value.shape}>" if isinstance(value, np.ndarray) else repr(value)
            for name, value in self._settings().items()
        }
        return f"{type(self).__name__}({', '.join(f'{name}={text}' for name, text in shown.items())})"


class Compose(Transform):
    """Steps that are applied in turn. A step is a transform, or any function from an image to an image.

    A function with a parameter named `rng` is given a NumPy generator of the sample's own.
    """

    def __init__(self, *steps: Callable[..., Any]) -> None:
        if len(steps) == 1 and isinstance(steps[0], list | tuple):
            steps = tuple(steps[0])
        flat: list[Transform] = []
        for step in steps:
            if type(step) is Compose:
                flat += step._steps
            elif isinstance(step, Transform) and type(step).__call__ is Transform.__call__:
                flat.append(step)
            else:  # a subclass that brings its own __call__ is a function like any other
                flat.append(Function(step))
        self._steps: tuple[Transform, ...] = tuple(flat)
        self._takes_batches = all(step._takes_batches for step in flat)
        self._shares = []
        for step in flat:
            self._shares.append(slice(self._draws, self._draws + step._draws))
            self._draws += step._draws

    def _apply(self, image: Picture, draws: Sequence[float]) -> Picture:
        for step, share in zip(self._steps, self._shares, strict=True):
            if len(image.shape) == 4:  # several crops
                image = np.stack([decoded(step._apply(crop, draws[share])) for crop in decoded(image)])
                if image.ndim > 4:
                    raise ShapeError(f"{step!r} cannot follow another step that gives several crops")
            else:
                image = step._apply(image, draws[share])
        return image

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        for step, share in zip(self._steps, self._shares, strict=True):
            batch = step._apply_to_batch(batch, draws[:, share])
        return batch

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self._steps))})"


class Function(Transform):
    """A user's own step."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, type):
            raise DTypeError(f"a transform must be an object, not a class: write {function.__name__}(...)")
        if not callable(function):
            raise DTypeError(f"a transform must be callable; got {type(function).__name__}")
        self.function = function
        try:
            self._draws = int("rng" in inspect.signature(function).parameters)
        except (TypeError, ValueError):  # some built-in functions have no signature
            self._draws = 0

    def _apply(self, image: Picture, draws: Sequence[float]) -> Array:
        options = {"rng": np.random.default_rng(int(draws[0] * 2**53))} if draws else {}
        own_copy = np.array(decoded(image), order="C")  # the function may write to it
        return as_image(self.function(own_copy, **options), f"the result of {self!r}")

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def decoded(image: Picture) -> Array:
    return image.decode() if isinstance(image, EncodedImage) else image


def as_image(image: Any, what: str = "an image to transform") -> Array:
    """An array, a tensor or a Pillow image as uint8 or float32 (height, width, channels)."""
    if hasattr(image, "getbands") and image.mode not in ("L", "RGB", "F") and not image.mode.startswith("I"):
        image = image.convert("RGB")  # its array would hold palette entries or inks
    pixels: Array = np.asarray(image)
    if pixels.dtype != np.uint8 and pixels.dtype.kind != "f":
        found = type(image).__name__ if pixels.dtype == object else pixels.dtype
        raise DTypeError(f"{what} must be uint8 from 0 to 255, or floats from 0 to 1; got {found}")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > MOST_CHANNELS or pixels.size == 0:
        raise ShapeError(
            f"{what} must have the shape (height, width, channels), with 1 to {MOST_CHANNELS} channels last; "
            f"got {pixels.shape}"
        )
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32, copy=False)


def as_sequence(value: Any, lengths: tuple[int, ...], what: str) -> tuple[Any, ...]:
    """One value or several, as a tuple of one of the allowed lengths."""
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    values = tuple(value) if several else (value,)
    if len(values) not in lengths:
        raise ArgumentError(f"{what} takes {' or '.join(map(str, lengths))} numbers, not {value!r:.60}")
    return values
