"""Calling the pixel kernels, which run outside the GIL."""

import ctypes
import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from lionet._data.images import Region
from lionet._engine.core import Array
from lionet._host import settings, system

_UNCHANGED = np.array([1, 0], np.float32).reshape(2, 1, 1, 1)
_compile_lock = threading.Lock()
system.around_fork(_compile_lock.acquire, _compile_lock.release, _compile_lock.release)


class _Kernels:
    def __init__(self) -> None:
        from lionet._data.transforms import pixel_kernels
        from lionet._engine.devices.cpu.codegen.compiler import Compiler  # slow to import
        from lionet._engine.devices.planned.cache import DiskCache

        compiler = Compiler(DiskCache(settings.cache_folder() / "kernels"), threads=1)

        def function(text: str, arguments: int) -> Callable[..., None]:
            return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(compiler.address(compiler.add(text)))

        self.min_width, self.spare = pixel_kernels.LANES, pixel_kernels.PIXEL_LANES
        self.resize = {is_cubic: function(pixel_kernels.resize(is_cubic), 16) for is_cubic in (False, True)}
        self.to_planes = {step: function(pixel_kernels.to_planes(is_mirrored=step < 0), 6) for step in (3, -3)}


_build = functools.cache(_Kernels)


def kernels() -> _Kernels:
    """Compiled at the first call, or taken from the cache folder."""
    with _compile_lock:
        return _build()


def resize(pixels: Array, region: Region, size: tuple[int, int], is_cubic: bool = False) -> Array:
    """A region of a uint8 image at `size`."""
    native = kernels()
    _, width, channels = pixels.shape
    if pixels.strides[1:] != (channels, 1):
        pixels = np.ascontiguousarray(pixels)
    target = np.empty(size[0] * size[1] * channels + native.spare, np.uint8)
    line = np.zeros(width * channels + native.spare, np.float32)
    spans = np.array(region[::2] + region[1::2], np.float64)
    arguments: list[int | Array] = [pixels, pixels.strides[0], channels, target, line, spans]
    for inputs, length, outputs in zip(pixels.shape[:2], region[2:], size, strict=True):
        taps = min(math.ceil((4 if is_cubic else 2) * max(length / outputs, 1)), inputs)
        arguments += [inputs, outputs, taps, np.empty(outputs, np.int64), np.empty(outputs * taps, np.float32)]
    native.resize[is_cubic](*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments))
    return target[: -native.spare].reshape(*size, channels)


def write_scaled(planes: Array, out: Array, terms: Array | None = None) -> None:
    """`planes * terms[0] - terms[1]` into float32 of the same shape. `terms` is float32 (2, channels, 1, 1)."""
    is_packed_rgb = planes.dtype == np.uint8 and planes.ndim == 3 and len(planes) == 3 and planes.strides[0] == 1
    if is_packed_rgb and out.flags.c_contiguous:
        native = kernels()
        if planes.strides[2] in native.to_planes and planes.shape[2] >= native.min_width:
            each = np.empty((2, 3, 1, 1), np.float32)
            each[:] = _UNCHANGED if terms is None else terms
            write = native.to_planes[planes.strides[2]]
            write(planes.ctypes.data, planes.strides[1], out.ctypes.data, *planes.shape[1:], each.ctypes.data)
            return
    np.copyto(out, planes)
    if terms is not None:
        out *= terms[0]
        out -= terms[1]
