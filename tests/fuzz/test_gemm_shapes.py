"""One generic GEMM on many shapes, so that every remainder of a tile and a block comes up in code made for another."""

import numpy as np
import pytest
from support import cpu, fuzzing
from support.compare import assert_close, assert_same
from support.kernel_cases import TARGETS

import lionet as ln


def product_with_sums(a, b, transposed):
    a, b = (x.T if flag else x for x, flag in zip((a, b), transposed, strict=True))
    y = a @ b
    return y, y.sum(0)


@pytest.mark.parametrize("seed", range(fuzzing.scaled(7)))
def test_each_choice_of_dynamic_lengths(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    is_dynamic = [bool((seed % 7 + 1) >> axis & 1) for axis in range(3)]
    fixed, transposed = rng.integers(100, 400, 3), tuple((rng.random(2) < 0.5).tolist())
    family = TARGETS[seed % len(TARGETS)]
    device = cpu.cpu_device(cpu.with_tiny_caches(family) if seed % 4 == 3 else family)
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    step = ln.compile(product_with_sums)
    for _ in range(24):
        m, n, k = np.where(is_dynamic, rng.integers(30, 100, 3), fixed)
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        given = [ln.tensor(x.T if flag else x, device=device) for x, flag in zip((a, b), transposed, strict=True)]
        found, note = step(*given, transposed), f"{m} x {n} x {k}, {transposed=}"
        exact = a.astype(np.float64) @ b
        assert_close(found[0], exact, tolerance=2e-5, note=note)
        assert_close(found[1], exact.sum(0), tolerance=2e-5, note=note)
    for generic, specialised in zip(found, ln.compile(product_with_sums)(*given, transposed), strict=True):
        assert_same(generic.numpy(), specialised.numpy(), note)
