"""The windows of Caffe's convolutions and pools."""

from typing import Any

from lionet._caffe.schema import choice
from lionet._engine.ops.window import Pair, Window
from lionet._host.errors import ArgumentError, ShapeError, UnsupportedError

MAX_PADDING = 128  # on each side, unless the image is longer: no weights bound a pool's window, and so its work


def _pair(settings: Any, field: str, default: int) -> Pair:
    """A setting that is given once for both axes, once for each, or with _h and _w."""
    given = getattr(settings, field)
    if isinstance(given, int):  # in a pool's settings
        given = [given] if settings.HasField(field) else []
    numbers = list(given)
    sides = [field.removesuffix("_size") + side for side in ("_h", "_w")]
    if field != "dilation" and any(map(settings.HasField, sides)):
        if numbers:
            raise ArgumentError(f"it has both {field} and {sides[0]} or {sides[1]}")
        numbers = [getattr(settings, side) for side in sides]
    if len(numbers) > 2:
        raise UnsupportedError(f"its {field} has {len(numbers)} axes, and only images with two are supported")
    return (numbers[0], numbers[-1]) if numbers else (default, default)


def convolution(settings: Any) -> Window:
    padding = _pair(settings, "pad", 0)
    size, stride = _pair(settings, "kernel_size", 0), _pair(settings, "stride", 1)
    return Window(size, stride, padding, padding, _pair(settings, "dilation", 1))


def pooling(settings: Any, image: Pair) -> Window:
    """The window over an image of this size, with the padding at its end that Caffe's rounding amounts to."""
    if settings.global_pooling:
        return Window(image)
    padding = _pair(settings, "pad", 0)
    window = Window(_pair(settings, "kernel_size", 0), _pair(settings, "stride", 1), padding, padding)
    if padding[0] >= window.size[0] or padding[1] >= window.size[1]:
        raise ArgumentError(f"its pad {padding} must be less than its kernel {window.size}")
    if any(window.size[axis] - image[axis] > 2 * max(image[axis], MAX_PADDING) for axis in (0, 1)):
        raise ShapeError(f"its kernel {window.size} reaches too far beyond an image of {image}")
    if choice(settings, "round_mode") == "FLOOR" or not settings.ceil_mode:
        return window
    return window.with_ceil_mode(image, may_start_outside=not any(padding))
