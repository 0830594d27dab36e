"""Convolution and its two gradients. Each of the three is differentiated by the other two.

Images are (batch, channels, height, width); weights are (out, in / groups, height, width).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lionet._engine.core import Array, Grads, Shape, Spec, Tensor, dtypes
from lionet._engine.core.op import Sample, primitive
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.matmul import numpy_matmul
from lionet._engine.ops.precision import Gemm, as_mixed_gemm
from lionet._engine.ops.window import Pair, Window

_SAME = Window((3, 3), before=(1, 1), after=(1, 1))
_UNEVEN = Window((3, 2), stride=(2, 3), before=(2, 0), after=(0, 1), dilation=(1, 2))
_CASES = (  # images, weight, result, window, groups
    ((2, 3, 6, 5), (5, 3, 3, 3), (2, 5, 6, 5), _SAME, 1),
    ((2, 4, 7, 9), (6, 2, 3, 2), (2, 6, 4, 3), _UNEVEN, 2),
    ((2, 5, 7, 9), (5, 1, 3, 2), (2, 5, 4, 3), _UNEVEN, 5),
    ((1, 17, 3, 4), (18, 17, 1, 1), (1, 18, 3, 4), Window((1, 1)), 1),
)


@dataclass(frozen=True)
class ConvOp(Gemm):
    window: Window
    groups: int
    accepts = dtypes.FLOATS

    def result_shape(self, images: Spec, weight: Spec) -> Shape:
        wanted = "images (batch, channels, height, width) and a weight (out, channels / groups, height, width)"
        self.require(
            images.ndim == 4 and weight.ndim == 4 and weight.shape[2:] == self.window.size,
            wanted,
            images,
            weight,
        )
        channels = weight.shape[1] * self.groups
        self.require(images.shape[1] == channels, f"images with {channels} channels for this weight", images, weight)
        self.require(weight.shape[0] % self.groups == 0, f"outputs that divide into {self.groups} groups", weight)
        return (images.shape[0], weight.shape[0], *self.window.output_size(images.shape[2:]))

    def check_result(self, dy: Spec, images: Spec, weight: Spec) -> None:
        shape = self.result_shape(images, weight)
        self.require(dy.shape == shape, f"shape {shape} to match images {images.shape} and weight {weight.shape}", dy)

    def grouped(self, array: Array, axis: int = 1) -> Array:
        """The array with its channels split into (groups, channels of a group)."""
        shape = array.shape
        return array.reshape(*shape[:axis], self.groups, shape[axis] // self.groups, *shape[axis + 1 :])


@primitive
class Conv(ConvOp):
    samples = tuple(Sample(x, w, window=window, groups=groups) for x, w, _, window, groups in _CASES)

    def infer(self, x: Spec, weight: Spec) -> Spec:
        return Spec(self.result_shape(x, weight), self.result_dtype(x, weight))

    def reference(self, x: Array, weight: Array) -> Array:
        y = np.zeros((len(x), len(weight), *self.window.output_size(x.shape[2:])), x.dtype)
        for (row, column), pixels in self.window.tap_views(self.window.pad(x)):
            tap = self.grouped(np.ascontiguousarray(weight[..., row, column]), axis=0)  # or BLAS is slow
            y += (tap @ _flat_pixels(self.grouped(pixels))).reshape(y.shape)
        return y

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, weight: Tensor) -> Grads:
        return (
            lambda: ConvInputGrad(self.window, self.groups, (x.shape[2], x.shape[3]))(dy, weight),
            lambda: ConvWeightGrad(self.window, self.groups)(x, dy),
        )

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * results[0].size * inputs[1].shape[1] * self.window.taps


@primitive
class ConvInputGrad(ConvOp):
    """The gradient for images of `size`, which is also the transposed convolution."""

    size: Pair
    samples = tuple(Sample(y, w, window=window, groups=g, size=x[2:]) for x, w, y, window, g in _CASES)

    def infer(self, dy: Spec, weight: Spec) -> Spec:
        self.require(dy.ndim == 4 and weight.ndim == 4, "images and a weight with four axes", dy, weight)
        x = Spec((dy.shape[0], weight.shape[1] * self.groups, *self.size), self.result_dtype(dy, weight))
        self.check_result(dy, x, weight)
        return x

    def reference(self, dy: Array, weight: Array) -> Array:
        padded = self.window.pad(np.zeros((len(dy), weight.shape[1] * self.groups, *self.size), dy.dtype))
        for (row, column), pixels in self.window.tap_views(padded):
            tap = self.grouped(weight[..., row, column], axis=0)
            pixels += (tap.mT @ _flat_pixels(self.grouped(dy))).reshape(pixels.shape)
        return self.window.unpad(padded)

    def grad(self, ddx: Tensor, dx: Tensor, dy: Tensor, weight: Tensor) -> Grads:
        return (
            lambda: Conv(self.window, self.groups)(ddx, weight),
            lambda: ConvWeightGrad(self.window, self.groups)(ddx, dy),
        )

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * inputs[0].size * inputs[1].shape[1] * self.window.taps


@primitive
class ConvWeightGrad(ConvOp):
    samples = tuple(Sample(x, y, window=window, groups=groups) for x, _, y, window, groups in _CASES)

    def infer(self, x: Spec, dy: Spec) -> Spec:
        self.require(x.ndim == 4 and dy.ndim == 4, "two batches of images", x, dy)
        weight = Spec((dy.shape[1], x.shape[1] // self.groups, *self.window.size), self.result_dtype(x, dy))
        self.check_result(dy, x, weight)
        return weight

    def reference(self, x: Array, dy: Array) -> Array:
        dw = np.empty((dy.shape[1], x.shape[1] // self.groups, *self.window.size), x.dtype)
        for (row, column), pixels in self.window.tap_views(self.window.pad(x)):
            by_image = numpy_matmul(_flat_pixels(self.grouped(dy)), _flat_pixels(self.grouped(pixels)).mT)
            dw[..., row, column] = by_image.sum(0, np.float64).reshape(dw.shape[:2])
        return dw

    def grad(self, ddw: Tensor, dw: Tensor, x: Tensor, dy: Tensor) -> Grads:
        return (
            lambda: ConvInputGrad(self.window, self.groups, (x.shape[2], x.shape[3]))(dy, ddw),
            lambda: Conv(self.window, self.groups)(x, ddw),
        )

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return 2 * inputs[1].size * results[0].shape[1] * self.window.taps


@primitive
class BiasedConv(Composite):
    """A convolution plus a bias for each output channel."""

    conv: Conv
    autocast = as_mixed_gemm
    samples = tuple(Sample(x, w, w[:1], conv=Conv(window, groups)) for x, w, _, window, groups in _CASES[:2])

    def infer(self, x: Spec, weight: Spec, bias: Spec) -> Spec:
        self.require(bias.shape == weight.shape[:1], "a bias for each output channel", weight, bias)
        self.common_dtype(x, weight, bias)
        return self.conv.infer(x, weight)

    def reference(self, x: Array, weight: Array, bias: Array) -> Array:
        return np.asarray(self.conv.reference(x, weight) + bias[:, None, None])

    def decompose(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.conv(x, weight) + bias.reshape(len(bias), 1, 1)

    def grad(self, dy: Tensor, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Grads:
        return *self.conv.grad(dy, y, x, weight), lambda: dy.sum((0, 2, 3))

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        return self.conv.flops(inputs, results)


def _flat_pixels(images: Array) -> Array:
    return images.reshape(*images.shape[:-2], images.shape[-2] * images.shape[-1])
