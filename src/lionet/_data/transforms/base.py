"""The base class of transforms, and `Compose`.

A step holds no random state. It declares how many random numbers it needs and is given them, so any thread may run it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from lionet._array import streams
from lionet._data.images import EncodedImage, is_pillow_image
from lionet._data.rgb import as_rgb
from lionet._data.transforms.masks import Masks, channels_last, is_rearranged, laid_out_as
from lionet._data.transforms.mixing import Mix
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DTypeError, ShapeError

ImageLike: TypeAlias = Array | EncodedImage
MAX_CHANNELS = 4
_PLAIN_MODES = ("L", "RGB", "I", "F")  # of Pillow


class Transform:
    """A change to an image of shape (height, width, channels): uint8, or float32 once it has been scaled."""

    _draws = 0  # how many random numbers from [0, 1) an image needs
    _takes_batches = False  # whether it has `_apply_to_batch`
    _is_geometric = False  # whether it moves pixels

    @overload
    def __call__(self, image: Any, mask: None = None, *, rng: np.random.Generator | None = None) -> Array: ...

    @overload
    def __call__(
        self, image: Any, mask: ArrayLike, *, rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]: ...

    def __call__(
        self, image: Any, mask: ArrayLike | None = None, *, rng: np.random.Generator | None = None
    ) -> Array | tuple[Array, Array]:
        """A new image, or `(image, mask)` if a mask of its height and width is to move with it.

        Random choices come from `rng`, or else follow `ln.seed`.
        """
        if rng is None:
            rng = np.random.default_rng(streams.next_seed() if self._draws else 0)
        pixels, draws = as_image(image), rng.random(self._draws).tolist()
        if mask is None:
            return np.array(decoded(self._apply(pixels, draws)), order="C")
        labels, size = np.asarray(mask), pixels.shape[:2]
        result, (moved,) = self._apply_with_masks(pixels, [channels_last(labels, size)], draws)
        return np.array(decoded(result), order="C"), laid_out_as(labels, moved, size)

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        """The result may be a view. `image` is never written to."""
        raise NotImplementedError

    def _apply_with_masks(self, image: ImageLike, masks: Masks, draws: Sequence[float]) -> tuple[ImageLike, Masks]:
        result = self._apply(image, draws)
        return result, [self._apply_to_mask(mask, draws) for mask in masks] if self._is_geometric else masks

    def _apply_to_mask(self, mask: Array, draws: Sequence[float]) -> Array:
        """What a geometric step does to a mask. One that mixes pixels must take the nearest instead."""
        return decoded(self._apply(mask, draws))

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        """What `_apply` does, for (samples, channels, height, width), with draws for each. May overwrite `batch`."""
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

    A function with a parameter named `rng` is given a NumPy generator of the sample's own. One with a parameter
    named `mask` is given the image's mask, if it has one, and then returns `(image, mask)`.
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
                flat.append(FunctionTransform(step))
        self._steps: tuple[Transform, ...] = tuple(flat)
        self._takes_batches = all(step._takes_batches for step in flat)
        self._is_geometric = any(step._is_geometric for step in flat)
        self._draw_slices = []
        for step in flat:
            self._draw_slices.append(slice(self._draws, self._draws + step._draws))
            self._draws += step._draws

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> ImageLike:
        return self._apply_with_masks(image, [], draws)[0]

    def _apply_with_masks(self, image: ImageLike, masks: Masks, draws: Sequence[float]) -> tuple[ImageLike, Masks]:
        for step, draw_slice in zip(self._steps, self._draw_slices, strict=True):
            if len(image.shape) == 4:
                image, masks = _apply_to_crops(step, decoded(image), masks, draws[draw_slice])
            else:
                image, masks = step._apply_with_masks(image, masks, draws[draw_slice])
        return image, masks

    def _apply_to_batch(self, batch: Array, draws: Array) -> Array:
        for step, draw_slice in zip(self._steps, self._draw_slices, strict=True):
            batch = step._apply_to_batch(batch, draws[:, draw_slice])
        return batch

    def __repr__(self) -> str:
        return f"Compose({', '.join(map(repr, self._steps))})"


def _apply_to_crops(step: Transform, crops: Array, masks: Masks, draws: Sequence[float]) -> tuple[Array, Masks]:
    results = [step._apply_with_masks(crop, own, draws) for crop, *own in zip(crops, *masks, strict=True)]
    images, moved = zip(*results, strict=True)
    if len(images[0].shape) == 4:
        raise ShapeError(f"{step!r} cannot follow another step that gives several crops")
    return np.stack(list(map(decoded, images))), list(map(np.stack, zip(*moved, strict=True)))


class FunctionTransform(Transform):
    """A user's own step."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, Mix):
            raise DTypeError(f"{type(function).__name__} works on whole batches: give it to the Loader as mix=")
        if isinstance(function, type):
            raise DTypeError(f"a transform must be an object, not a class: write {function.__name__}(...)")
        if not callable(function):
            raise DTypeError(f"a transform must be callable; got {type(function).__name__}")
        self.function = function
        parameters = parameters_of(function)
        self._draws, self._is_geometric = int("rng" in parameters), "mask" in parameters

    def _apply(self, image: ImageLike, draws: Sequence[float]) -> Array:
        return as_image(self._call(image, draws), f"the result of {self!r}")

    def _apply_with_masks(self, image: ImageLike, masks: Masks, draws: Sequence[float]) -> tuple[Array, Masks]:
        pixels = decoded(image)
        if masks and self._is_geometric:
            return self._apply_to_both(pixels, masks, draws)
        result = self._apply(pixels, draws)
        if masks and is_rearranged(pixels, result):
            raise ArgumentError(
                f"{self!r} moves the pixels of an image, and would leave its mask behind. "
                "Give it a parameter named mask, and let it return (image, mask)."
            )
        return result, masks

    def _apply_to_both(self, image: Array, masks: Masks, draws: Sequence[float]) -> tuple[Array, Masks]:
        if len(masks) > 1:
            raise ArgumentError(f"{self!r} takes one mask, not {len(masks)}. Stack them as the channels of one.")
        channels = masks[0].shape[2]
        pair = self._call(image, draws, mask=(masks[0][..., 0] if channels == 1 else masks[0]).copy())
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise DTypeError(f"{self!r} takes a mask, so it must return (image, mask); got {type(pair).__name__}")
        result, mask = as_image(pair[0], f"the result of {self!r}"), np.atleast_3d(pair[1])
        if mask.shape != (*result.shape[:2], channels):
            raise ShapeError(f"{self!r} gave a mask of shape {np.shape(pair[1])} for an image of {result.shape}")
        return result, [mask]

    def _call(self, image: ImageLike, draws: Sequence[float], **options: Any) -> Any:
        if draws:
            options["rng"] = np.random.default_rng(int(draws[0] * 2**53))
        return self.function(np.array(decoded(image), order="C"), **options)  # a copy, since it may write to it

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def parameters_of(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):  # some built-in functions have no signature
        return set()


def steps_of(transform: Compose | None) -> tuple[Transform, ...]:
    return transform._steps if transform else ()


def has_random_steps(transform: Callable[..., Any]) -> bool:
    return Compose(transform)._draws > 0


def apply_deterministic(transform: Transform, image: Array) -> Array:
    """Any random step takes the middle of its range. The result may be a view."""
    return decoded(transform._apply(image, [0.5] * transform._draws))


def decoded(image: ImageLike) -> Array:
    return image.decode() if isinstance(image, EncodedImage) else image


def as_image(image: Any, what: str = "an image to transform") -> Array:
    """An array, a tensor or a Pillow image as uint8 or float32 (height, width, channels)."""
    if is_pillow_image(image) and (image.has_transparency_data or image.mode.partition(";")[0] not in _PLAIN_MODES):
        image = as_rgb(image, what)  # its array would hold hidden colours, palette entries or inks
    pixels: Array = np.asarray(image)
    if pixels.dtype != np.uint8 and pixels.dtype.kind != "f":
        found = type(image).__name__ if pixels.dtype == object else pixels.dtype
        raise DTypeError(f"{what} must be uint8 from 0 to 255, or floats from 0 to 1; got {found}")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > MAX_CHANNELS or pixels.size == 0:
        raise ShapeError(
            f"{what} must have the shape (height, width, channels), with 1 to {MAX_CHANNELS} channels last; "
            f"got {pixels.shape}"
        )
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32, copy=False)


def sample_image(image: Any) -> Array:
    """Like `as_image`, but it also takes (channels, height, width), as a wrapper around an `ImageDataset` gives it.

    Floats that were bytes become those again, so the transform treats them as it does the wrapped data set's.
    """
    if not is_channels_first(getattr(image, "shape", ())):
        return as_image(image)
    pixels = as_image(np.asarray(image).transpose(1, 2, 0))
    if pixels.dtype == np.uint8 or not 0 <= pixels.min() <= pixels.max() <= 1:
        return pixels
    as_bytes: Array = np.rint(pixels * 255).astype(np.uint8)
    return as_bytes if np.array_equal(np.divide(as_bytes, 255, dtype=np.float32), pixels) else pixels


def is_channels_first(shape: Sequence[int]) -> bool:
    """Whether an image of this shape can have its channels nowhere else."""
    return len(shape) == 3 and shape[0] <= MAX_CHANNELS < shape[2]


def as_sequence(value: Any, lengths: tuple[int, ...], what: str) -> tuple[Any, ...]:
    """One value or several, as a tuple of one of the allowed lengths."""
    several = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    values = tuple(value) if several else (value,)
    if len(values) not in lengths:
        raise ArgumentError(f"{what} takes {' or '.join(map(str, lengths))} numbers, not {value!r:.60}")
    return values
