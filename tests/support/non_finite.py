"""Convolutions with NaNs and infinities in their operands, against the definition in float64."""

import itertools
from typing import NamedTuple

import numpy as np
from support.compare import assert_close

import lionet as ln
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from lionet._engine.ops.window import Window


class Layer(NamedTuple):
    images: tuple
    outputs: int
    size: tuple
    stride: tuple = (1, 1)
    before: tuple = (1, 1)
    after: tuple = (1, 1)
    dilation: tuple = (1, 1)
    groups: int = 1

    @property
    def window(self):
        return Window(self.size, self.stride, self.before, self.after, self.dilation)

    def drawn(self, rng):
        """x, the weight and dy. The weight has zeros of both signs, which must make a NaN of an infinity."""
        (batch, channels, *_), places = self.images, self.window.output_size(self.images[2:])
        shapes = self.images, (self.outputs, channels // self.groups, *self.size), (batch, self.outputs, *places)
        x, weight, dy = (rng.standard_normal(shape).astype(np.float32) for shape in shapes)
        return [x, weight * (rng.random(weight.shape) > 0.1), dy]

    def three_directions(self, x, weight, dy):
        window, groups = self.window, self.groups
        dx = ConvInputGrad(window, groups, self.images[2:])(dy, weight)
        return Conv(window, groups)(x, weight), dx, ConvWeightGrad(window, groups)(x, dy)

    @np.errstate(invalid="ignore")
    def by_definition(self, *arrays):
        """Without BLAS, which may skip zeros."""
        x, weight, dy = (array.astype(np.float64) for array in arrays)
        x = np.pad(x, [(0, 0), (0, 0), *zip(self.before, self.after, strict=True)])
        y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(weight)
        for output, row, column in itertools.product(range(self.outputs), *map(range, self.size)):
            first = output // (self.outputs // self.groups) * weight.shape[1]
            axes = zip((row, column), self.dilation, self.stride, dy.shape[2:], strict=True)
            pixels = [slice(tap * gap, tap * gap + (count - 1) * step + 1, step) for tap, gap, step, count in axes]
            under = np.s_[:, first : first + weight.shape[1], *pixels]
            tap, gradient = weight[output, :, row, column, None, None], dy[:, output, None]
            y[:, output] += (x[under] * tap).sum(1)
            dx[under] += gradient * tap
            dw[output, :, row, column] = (x[under] * gradient).sum((0, 2, 3))
        (top, left), (height, width) = self.before, self.images[2:]
        return y, dx[..., top : top + height, left : left + width], dw


LAYERS = {
    "3x3": Layer((2, 20, 13, 14), 19, (3, 3)),
    "5x5 without padding": Layer((2, 8, 12, 15), 16, (5, 5), before=(0, 0), after=(0, 0)),
    "strided": Layer((2, 16, 14, 13), 9, (3, 3), (2, 2)),
    "dilated and strided": Layer((2, 9, 11, 12), 10, (3, 3), (2, 1), dilation=(3, 2)),
    "stem": Layer((2, 3, 22, 21), 18, (7, 7), (2, 2), (3, 3), (3, 3)),
    "long stride": Layer((2, 3, 25, 22), 9, (6, 5), (4, 4)),
    "narrow groups": Layer((2, 24, 9, 10), 18, (3, 3), groups=6),
    "narrow groups in a stem": Layer((1, 8, 17, 18), 16, (5, 5), (2, 2), groups=8),
    "narrow groups, 1x1": Layer((2, 24, 5, 6), 24, (1, 1), before=(0, 0), after=(0, 0), groups=6),
    "depthwise": Layer((2, 19, 9, 10), 19, (3, 3), groups=19),
    "depthwise, strided": Layer((2, 19, 11, 10), 19, (5, 5), (2, 2), groups=19),
    "causal": Layer((2, 16, 1, 40), 17, (1, 4), before=(0, 3), after=(0, 0)),
}


def spoilt_operands(layer):
    """For each operand: with a NaN, with infinities inside and at its corners, and with nothing but NaN."""
    rng = np.random.default_rng(0)
    for operand, numbers in itertools.product(range(3), ([np.nan], [np.inf, -np.inf, np.inf], None)):
        arrays = layer.drawn(rng)
        array = arrays[operand]
        if numbers is None:
            array[:] = np.nan
        else:
            array.flat[[rng.integers(array.size), 0, -1][: len(numbers)]] = numbers
        yield arrays


def check_layer(layer, *devices):
    """The results must also have the same bits on all the devices."""
    step = ln.compile(layer.three_directions)
    for arrays in spoilt_operands(layer):
        first, *others = (step(*(ln.tensor(array, device=device) for array in arrays)) for device in devices)
        for got, wanted, *same in zip(first, layer.by_definition(*arrays), *others, strict=True):
            assert_close(got, wanted, tolerance=2e-5)
            for other in same:
                np.testing.assert_array_equal(got, other)
