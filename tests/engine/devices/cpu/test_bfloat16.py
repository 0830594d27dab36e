"""GEMMs on pairs of bfloat16. The portable unit has the packing and tiles of the real ones, and runs on any host."""

from dataclasses import replace

import numpy as np
import pytest
from support import cpu
from support.compare import assert_same
from support.kernel_cases import KINDS, TARGETS, Case

import lionet as ln
from lionet._engine.devices.cpu.codegen.units import PORTABLE_BF16
from lionet._engine.devices.cpu.kernels.gemm import blocking

GEMM_KINDS = (Case.dense, Case.stem, Case.narrow_groups, Case.long_strides, Case.matmul)


def with_pairs(family):
    return replace(family, bfloat16_unit=PORTABLE_BF16.name)


def in_bfloat16(arrays, device):
    return [ln.tensor(array, ln.bfloat16, device) for array in arrays]


def check_exactly(function, arrays, target, rng, monkeypatch):
    """Between guard pages and without Winograd's algorithm. Sums of small whole numbers are exact in any order."""
    device = cpu.cpu_device(cpu.with_tiny_caches(target) if rng.random() < 0.5 else target)
    expected = function(*in_bfloat16(arrays, "reference"))[0]
    cpu.fence_buffers(monkeypatch, device, at_end=rng.random() < 0.7)
    cpu.choose_blockings_at_random(monkeypatch, rng)
    monkeypatch.setattr(blocking, "cost", lambda problem: problem.planes)
    assert_same(ln.compile(function)(*in_bfloat16(arrays, device))[0], expected)


@pytest.mark.parametrize("seed", [seed for seed in range(3000, 3033) if KINDS[seed % len(KINDS)] in GEMM_KINDS])
def test_convolutions_and_matmul_on_pairs_are_exact(seed, monkeypatch):
    case = Case(seed)
    if seed % 2:
        case.spoil()
    check_exactly(case.__call__, case.arrays, with_pairs(TARGETS[seed % 3]), case.rng, monkeypatch)


@pytest.mark.parametrize("seed", range(12))
def test_the_padding_of_an_odd_k_spreads_no_nan(seed, monkeypatch):
    """An infinity is the last term of a sum and the first of the next row, and x / x is NaN in the lanes beyond K."""
    rng = np.random.default_rng(seed)
    k = (1, 7, 67)[seed % 3]
    a, b = (rng.choice([-2, -1, 1, 2], shape).astype(np.float32) for shape in ((13, k), (k, 37)))
    a[3, -1] = a[5, 0] = b[-1, 4] = b[0, 9] = np.inf
    transposes_a, transposes_b, is_fused = seed & 1, seed & 2, seed >= 8

    def product(a, b):
        a, b = a.T if transposes_a else a, b.T if transposes_b else b
        return [(a / a if is_fused else a) @ b]

    arrays = a.T if transposes_a else a, b.T if transposes_b else b
    check_exactly(product, arrays, with_pairs(TARGETS[seed // 4]), rng, monkeypatch)
