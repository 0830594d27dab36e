"""Random GEMMs and convolutions whose A has zeros, singly and in runs of rows, for the kernels that skip them.

    python tests/support/sparse_cases.py 0 500     to try many seeds

Small GEMMs skip zeros here too, and their blockings are random.
"""

import functools
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lionet as ln
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.devices.cpu.kernels.gemm import blocking, driver, macrokernel
from lionet._engine.ops.conv import ConvWeightGrad
from lionet._engine.ops.window import Window
from lionet.nn import functional

sys.path.append(str(Path(__file__).parents[1]))
from support import cpu
from support.compare import assert_close, assert_same
from support.gemm_cases import TOLERANCE

WIDE = replace(target.AVX512, l1_bytes=48 << 10)  # with less, the sparse micro-kernel's slices do not fit


def forward(x, weight):
    return x @ weight


def with_column_sums(x, weight):
    y = x @ weight + 1
    return ln.concat([y, y.mean(-2, keepdims=True)], -2)


def weight_gradient(x, dy):
    return x.mT @ dy


def convolution(x, weight):
    return functional.conv2d(x, weight, padding=weight.shape[-1] // 2)


def convolution_gradient(x, dy):
    return ConvWeightGrad(Window((3, 3), before=(1, 1), after=(1, 1)), 1)(x, dy)


class Case:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        pick = self.pick
        self.form = pick(*[forward, weight_gradient] * 3, with_column_sums, convolution, convolution_gradient)
        self.dtype = pick(*TOLERANCE, ln.bfloat16, ln.float32, ln.float32, ln.float32)
        family = pick(target.AVX2, target.AVX2, WIDE, WIDE, target.NEON)
        self.target = pick(family, replace(family, l2_bytes=16 << 10))  # then it prefetches
        self.has_relu, self.is_relu_stored = pick(True, True, False), pick(True, False)
        self.is_transposed = [pick(False, False, True) for _ in range(2)]
        self.has_weight = self.form in (forward, with_column_sums, convolution)
        self.is_state, self.is_dynamic = self.has_weight and pick(True, False), pick(True, False, False)

        self.rows = int(rng.integers(2, pick(30, 200, 700)))
        self.features, self.columns = int(rng.integers(1, pick(20, 70, 300))), int(rng.integers(64, pick(150, 420)))
        self.columns -= self.columns % pick(1, 1, 16)
        self.batch, self.window = pick((), (), (2,)), pick(1, 3)
        self.weight_batch = pick((), self.batch)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def shapes(self, rows):
        if self.form in (convolution, convolution_gradient):
            channels, image = min(self.features, 50), (rows // 10 + 1, 5)
            weight = self.columns, channels, self.window, self.window
            return (2, channels, *image), weight if self.has_weight else (2, self.columns, *image)
        other = (*self.weight_batch, self.features) if self.has_weight else (*self.batch, rows)
        return (*self.batch, rows, self.features), (*other, self.columns)

    def arrays(self, rows):
        """A and B, and then the same with a few NaNs and infinities in each."""
        rng = self.rng
        x, other = (rng.standard_normal(shape) for shape in self.shapes(rows))
        as_stored = x.swapaxes(-1, -2) if self.is_transposed[0] else x
        for start in rng.integers(as_stored.shape[-2], size=self.pick(0, 1, 3)):
            as_stored[..., start : start + rng.integers(1, 100), :] = self.pick(0.0, -0.0)
        x.flat[rng.integers(x.size, size=3)] = 1  # perhaps alone in a run
        spoilt = x.copy(), other.copy()
        for array in spoilt:
            array.flat[rng.integers(array.size, size=2)] = self.pick(np.nan, np.inf, -np.inf)
        return [[each.astype(self.dtype) for each in pair] for pair in ((x, other), (spoilt[0], other), (x, spoilt[1]))]

    def results(self, inputs, device, dtype):
        def stored(array, is_transposed):
            return ln.tensor(np.ascontiguousarray(array.swapaxes(-1, -2) if is_transposed else array), dtype, device)

        weight = stored(inputs[0][1], self.is_transposed[1])

        @ln.compile
        def step(x, other):
            x = x.relu() if self.has_relu else x
            pairs = zip((x, weight if other is None else other), self.is_transposed, strict=True)
            return self.form(*(each.mT if flag else each for each, flag in pairs)), x if self.is_relu_stored else None

        for arrays in inputs:
            x, other = map(stored, arrays, self.is_transposed)
            if self.is_state:
                weight.assign(other)
            yield step(x, None if self.is_state else other)[0].numpy()


def check_case(seed, monkeypatch):
    """Between guard pages, against float64, and with the bits of the dense kernel on other threads.

    Gives the names of the paths that the case's kernels have.
    """
    case, paths = Case(seed), set()
    rng, pick = case.rng, case.pick
    inputs = case.arrays(case.rows)
    earlier = case.arrays(pick(case.rows + 37, case.rows // 16 + 6))[:1] if case.is_dynamic else []
    expected = list(case.results(inputs, "reference", ln.float64))

    cpu.choose_blockings_at_random(monkeypatch, rng)
    cpu.set_costs(monkeypatch, functools.cache(lambda problem: problem.planes + rng.random()))  # not Winograd
    threads, other_threads = pick((1, 2), (1, 3), (2, 1), (7, 1))
    emit = driver._GemmKernel.emit
    with monkeypatch.context() as patch:
        patch.setattr(driver._GemmKernel, "emit", lambda self, flops: paths.update(_paths(self)) or emit(self, flops))
        patch.setattr(macrokernel, "MAX_DENSITY", pick(macrokernel.MAX_DENSITY, 0.5, 2))
        if case.is_dynamic:  # the kernels are made for the earlier shape
            fixed = {0, 1, 2, 3, 5, case.features, min(case.features, 50), case.columns}
            patch.setattr(ShapeHistory, "static_lengths", lambda _, __, lengths: lengths & fixed)
        device = cpu.cpu_device(case.target, threads)
        cpu.fence_buffers(patch, device, at_end=pick(True, True, False))
        skipping = list(case.results(earlier + inputs, device, case.dtype))[len(earlier) :]
    monkeypatch.setattr(macrokernel.SparseMacroKernel, "multiply", lambda self, k, product: None)
    monkeypatch.setattr(macrokernel, "MAX_DENSITY", 0)
    choose = blocking.choose
    monkeypatch.setattr(blocking, "choose", lambda *given: replace(choose(*given), skips_zero_rows=False))
    dense = case.results(inputs, cpu.cpu_device(case.target, other_threads), case.dtype)

    note = f"{vars(case)} {sorted(paths)}"
    for found, same, close in zip(skipping, dense, expected, strict=True):
        assert_same(found, same, note)
        assert_close(found, close, tolerance=TOLERANCE[case.dtype], note=note)
    return paths


def _paths(kernel):
    problem, blocks = kernel.problem, kernel.blocks
    traits = {
        "": True,
        "transposed": problem.trans_a,
        "batched": problem.batches > 1,
        "A in place": blocks.a.name == "IN_PLACE",
        "B prepacked": blocks.b.name == "PREPACKED",
        "split-K": blocks.split_k > 1,
        "dynamic": not isinstance(problem.macs, int),
        "pairs": problem.unit.interleave > 1,
        "float64": problem.unit.operand == ln.float64,
        "AVX-512": problem.target.vector_bytes == 64,
        "convolution": kernel.gemm.name != "matmul",
    }
    kinds = {"sparse": kernel.sparse, "zero rows": blocks.skips_zero_rows}
    return {f"{kind} {trait}".strip() for kind in kinds if kinds[kind] for trait in traits if traits[trait]}


if __name__ == "__main__":
    reached = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        print(seed, end=" ", flush=True)
        with pytest.MonkeyPatch.context() as patch:
            reached.update(check_case(seed, patch))
    print(*(f"\n{count} {path}" for path, count in sorted(reached.items())))
