"""Random uses of one heavy op each, with work before and after it for the kernel to fuse.

    python tests/support/kernel_cases.py 0 500     to try many seeds

Inputs are small whole numbers, so that rounding tips no tie.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import lionet as ln
from lionet._engine.core.dispatch import apply
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.ops import conv, pool
from lionet._engine.ops.window import Window

sys.path.append(str(Path(__file__).parents[1]))
from support import cpu
from support.compare import assert_close

TARGETS = (target.AVX2, target.AVX512, target.NEON)
CHANNELS = (1, 2, 3, 5, 8, 9, 16, 20, 31, 32, 50, 64, 75, 130)
LONG_SIDES = (100, 257, 600)  # of matrices
TOLERANCE = {ln.float32: 2e-5, ln.float64: 1e-12}


class Case:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.arrays = []
        self.kind = KINDS[seed % len(KINDS)]
        self.source = "def case(a):\n" + "".join(f"    {line}\n" for line in self.kind(self))

    def __call__(self, *arrays):
        names = {"ln": ln, "apply": apply, "Window": Window, **vars(conv), **vars(pool)}
        exec(self.source, names)
        return names["case"](arrays)

    def spoil(self):
        """Put a few NaNs and infinities in the inputs, rather in those with many axes than in a bias."""
        operands = sorted(self.arrays, key=lambda array: -np.count_nonzero(np.array(array.shape) > 1))[:3]
        for _ in range(self.pick(1, 1, 2, 4)):
            array = self.pick(*operands)
            array.flat[self.rng.integers(array.size)] = self.pick(np.nan, np.inf, -np.inf)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def array(self, shape, orders=None):
        """The text for a new input, which lies in memory in one of `orders`."""
        order = self.pick(*orders or [self.rng.permutation(len(shape))])
        self.arrays.append(self.rng.integers(-3, 4, [shape[axis] for axis in order]).astype(np.float32))
        return f"a[{len(self.arrays) - 1}].transpose({np.argsort(order).tolist()})"

    def plain(self, shape):
        return self.array(shape, [(0, 2, 3, 1)] * 3 + [(0, 1, 2, 3)] if len(shape) == 4 else None)

    def by_channel(self, shape):
        return self.array((shape[1], *[1] * (len(shape) - 2)))

    def operand(self, shape):
        x, form = self.plain(shape), self.pick("plain", "plain", "scaled", "two")
        if form == "scaled":
            return f"({x} * {self.by_channel(shape)} + {self.by_channel(shape)}).relu()"
        return f"({x} - {self.plain(shape)})" if form == "two" else x

    def results(self, shape):
        others = (0, *range(2, len(shape)))
        form = self.pick("plain", "bias", "residual", "sums", "sums")
        if form == "bias":
            return f"return [(y + {self.by_channel(shape)}).relu()]"
        if form == "residual":
            return f"return [y * 0.5 + {self.plain(shape)}]"
        return f"return [y, y.square().sum({others}), y.max({others})]" if form == "sums" else "return [y]"

    def window(self, sizes, strides, dilations=(1, 1, 1, 1, 2)):
        """A window, an image's size and the size of the result."""
        square = self.pick(True, True, False)
        size, stride, dilation = (
            (self.pick(*each),) * 2 if square else (self.pick(*each), self.pick(*each))
            for each in (sizes, strides, dilations)
        )
        before, after = (tuple(int(self.rng.integers(length // 2 + 1)) for length in size) for _ in range(2))
        window = Window(size, stride, before, after, dilation)
        least = [max(window.axes[axis].reach - before[axis] - after[axis], 1) for axis in (0, 1)]
        image = tuple(length + self.pick(0, 1, 2, 5, 8, 13, 20) for length in least)
        return window, image, window.output_size(image)

    def convolution(self, groups, inputs, outputs, sizes=(1, 1, 2, 3, 3, 3, 3, 4, 5, 7), strides=(1, 1, 1, 2, 2, 3)):
        window, image, places = self.window(sizes, strides)
        batch = self.pick(1, 2, 3, 7)
        x, y = (batch, groups * inputs, *image), (batch, groups * outputs, *places)
        w = (groups * outputs, inputs, *window.size)
        weight, direction = self.array(w, [(2, 3, 1, 0), (0, 2, 3, 1), (0, 1, 2, 3)]), self.pick(0, 1, 2)
        if direction == 0:
            return f"y = Conv({window}, {groups})({self.operand(x)}, {weight})", self.results(y)
        if direction == 1:
            return f"y = ConvInputGrad({window}, {groups}, {image})({self.operand(y)}, {weight})", self.results(x)
        gradient = f"y = ConvWeightGrad({window}, {groups})({self.operand(x)}, {self.operand(y)})"
        return gradient, f"return [{self.pick('y', f'{weight} - y * 0.5')}]"

    def dense(self):
        return self.convolution(self.pick(1, 1, 1, 2, 3), self.pick(*CHANNELS), self.pick(*CHANNELS))

    def narrow_groups(self):
        return self.convolution(self.pick(2, 6, 7, 16, 24), self.pick(1, 2, 3, 4), self.pick(1, 2, 3, 4))

    def stem(self):
        return self.convolution(1, self.pick(1, 3, 4), self.pick(*CHANNELS), (3, 5, 6, 7, 11), (1, 2, 2, 4))

    def long_strides(self):
        return self.convolution(self.pick(1, 1, 2), self.pick(1, 3, 9), self.pick(2, 8, 21), (2, 5, 8, 10), (4, 5))

    def depthwise(self):
        return self.convolution(self.pick(*CHANNELS[1:]), 1, 1, sizes=(1, 2, 3, 3, 3, 5, 7, 10))

    def pooling(self):
        window, image, places = self.window((1, 2, 2, 3, 3, 4), (1, 2, 2, 3), (1,))
        x = (self.pick(1, 2, 5), self.pick(*CHANNELS), *image)
        pooled, direction = (*x[:2], *places), self.pick(0, 1, 2)
        yield f"y, argmax = apply(MaxPool({window}), {self.operand(x)})"
        if direction == 1:
            yield f"y = Unpool({window}, {image})({self.operand(pooled)}, argmax)"
        if direction == 2:
            yield f"y = GatherArgmax({window})({self.operand(x)}, argmax)"
        yield self.results(x if direction == 1 else pooled)

    def matmul(self):
        rows, inner, columns = (self.pick(*CHANNELS, *LONG_SIDES) for _ in range(3))
        left, right = self.pick(((), ()), ((), ()), ((3,), ()), ((2,), (2,)), ((2, 1), (3,)))
        yield f"y = {self.operand((*left, rows, inner))} @ {self.operand((*right, inner, columns))}"
        yield self.results((*np.broadcast_shapes(left, right), rows, columns))

    def reduction(self):
        shape = [self.pick(1, 2, 3, 7, 16, 33) for _ in range(self.pick(1, 2, 3))]
        shape.insert(self.pick(0, len(shape)), self.pick(*CHANNELS, 3000 // len(shape) ** 3))
        axes = tuple(axis for axis in range(len(shape)) if self.pick(True, False))
        yield f"y = {self.operand(shape)}"
        yield f"return [y.sum({axes}), y.min({axes}), y[..., ::-2] + 1]"


KINDS = (
    *(Case.dense, Case.dense, Case.dense, Case.stem, Case.narrow_groups, Case.long_strides),
    *(Case.depthwise, Case.pooling, Case.pooling, Case.matmul, Case.reduction),
)


def check_case(seed, family, monkeypatch, *, spoilt=False):
    """Between guard pages, and with blocks, supplies and algorithm chosen at random, against NumPy in float64."""
    case = Case(seed)
    if spoilt:
        case.spoil()
    dtype = case.pick(*[ln.float32] * 5, ln.float64)
    device = cpu.cpu_device(case.pick(family, cpu.with_tiny_caches(family)))
    expected = case(*(ln.tensor(array, ln.float64, "reference") for array in case.arrays))
    cpu.fence_buffers(monkeypatch, device, at_end=case.pick(True, True, False))
    cpu.choose_blockings_at_random(monkeypatch, case.rng)
    results = ln.compile(case.__call__)(*(ln.tensor(array, dtype, device) for array in case.arrays))
    for got, wanted in zip(results, expected, strict=True):
        note = f"{device} {[array.shape for array in case.arrays]}\n{case.source}"
        assert_close(got, wanted, tolerance=TOLERANCE[dtype], note=note)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        with pytest.MonkeyPatch.context() as patch:
            check_case(seed, TARGETS[seed % 3], patch, spoilt=seed % 4 == 0)
