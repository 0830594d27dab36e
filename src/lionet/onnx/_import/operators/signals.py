"""Fourier transforms, as products with the matrix of the transform. The last axis holds real and imaginary parts."""

import numpy as np

from lionet._array import shapes
from lionet._array.indexing import take
from lionet._array.operands import as_axis, as_tensor, cast
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ShapeError
from lionet.onnx._import.table import Fixed, Int, operator
from lionet.onnx._import.values import counting


@operator("DFT")
def dft(x: Tensor, length: Int | None = None, axis: Int = -2, *, inverse: int, onesided: int) -> Tensor:
    axis = as_axis(axis, x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"it cannot transform axis {axis} of shape {x.shape}, whose last axis must have 1 or 2 parts")
    from_half = bool(inverse and onesided)  # a real signal, from half of its spectrum
    if length is None:
        length = 2 * (x.shape[axis] - 1) if from_half else x.shape[axis]
    half = length // 2 + 1
    taken, given = min(x.shape[axis], half if from_half else length), half if onesided and not inverse else length
    inputs, outputs = np.divmod(counting("its matrix", taken * given).reshape(taken, given), given)
    waves = np.exp((2j if inverse else -2j) * np.pi * (inputs * outputs % length) / length) / (length if inverse else 1)
    if from_half:
        waves *= np.where((inputs == 0) | (2 * inputs == length), 1, 2)
    by_part = np.stack([waves, 1j * waves][: x.shape[-1]], 1)
    matrix = np.stack([by_part.real] if from_half else [by_part.real, by_part.imag], -1)
    signal = cast(shapes.moveaxis(x, axis, -2)[..., :taken, :], dtypes.working(x.dtype)).flatten(-2)
    y = signal @ as_tensor(matrix.reshape(signal.shape[-1], -1), x.device, signal.dtype)
    return shapes.moveaxis(y.reshape(*y.shape[:-1], given, matrix.shape[-1]), -2, axis)


@operator("STFT")
def stft(x: Tensor, step: Int, window: Fixed | None = None, length: Int | None = None, *, onesided: int) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x
    if length is None:
        length = x.shape[1] if window is None else len(window)
    count = (x.shape[1] - length) // step + 1
    frame, place = np.divmod(counting("its frames", count * length).reshape(count, length), length)
    frames = take(x, frame * step + place, 1)
    return dft(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)
