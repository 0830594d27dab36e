"""Fourier transforms, which NumPy computes. The last axis holds the real and imaginary parts."""

from dataclasses import dataclass

import numpy as np

from lionet._array import shapes
from lionet._array.indexing import take
from lionet._array.operands import as_axis
from lionet._checks import as_count
from lionet._engine.core import Array, Grads, Spec, Tensor, dtypes
from lionet._engine.core.op import Op, Saves
from lionet._host.errors import ShapeError
from lionet._onnx.importer.registry import Int, operator
from lionet._onnx.importer.values import checked_arange


@dataclass(frozen=True)
class Fourier(Op):
    """The discrete transform of (..., length, 2)."""

    inverse: bool
    accepts = dtypes.FLOATS
    saves = Saves.NOTHING

    def infer(self, x: Spec) -> Spec:
        self.require(x.ndim >= 2 and x.shape[-2] > 0 and x.shape[-1] == 2, "(..., length, 2)", x)
        return Spec(x.shape, self.common_dtype(x))

    def reference(self, x: Array) -> Array:
        y = (np.fft.ifft if self.inverse else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
        return np.stack([y.real, y.imag], -1)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor) -> Grads:
        length = x.shape[-2]
        return (Fourier(not self.inverse)(dy) * (1 / length if self.inverse else length),)


@operator("DFT")
def dft(x: Tensor, length: Int | None = None, axis: Int = -2, *, inverse: int, onesided: int) -> Tensor:
    axis = as_axis(axis, x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"it cannot transform axis {axis} of shape {x.shape}, whose last axis must have 1 or 2 parts")
    from_half = inverse and onesided  # a real signal, from half of its spectrum
    if length is None:
        length = 2 * (x.shape[axis] - 1) if from_half else x.shape[axis]
    half = as_count(length, "the length of a transform") // 2 + 1
    taken = half if from_half else length
    signal = shapes.moveaxis(x, axis, -2)[..., :taken, :]
    signal = shapes.pad(signal, [(0, 0)] * (x.ndim - 2) + [(0, taken - signal.shape[-2]), (0, 2 - x.shape[-1])])
    if from_half:
        conjugates = shapes.flip(signal[..., 1 : length - half + 1, :], -2) * np.array([1, -1])
        signal = shapes.concat([signal, conjugates], -2)
    y = Fourier(bool(inverse))(signal)
    return shapes.moveaxis(y[..., :1] if from_half else y[..., :half, :] if onesided else y, -2, axis)


@operator("STFT")
def stft(x: Tensor, step: Int, window: Tensor | None = None, length: Int | None = None, *, onesided: int) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x
    if length is None:
        length = x.shape[1] if window is None else len(window)
    count = (x.shape[1] - as_count(length, "a frame's length")) // as_count(step, "its step") + 1
    frame, place = np.divmod(checked_arange("its frames", count * length).reshape(count, length), length)
    frames = take(x, frame * step + place, 1)
    return dft(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)
