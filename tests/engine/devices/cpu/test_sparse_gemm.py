"""GEMMs that skip zeros, singly or by the row, give what dense ones do."""

from dataclasses import replace

import numpy as np
import pytest
from support import cpu, sparse_cases
from support.compare import assert_close, assert_same
from support.sparse_cases import WIDE

import lionet as ln
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.devices.cpu.kernels.gemm import blocking, macrokernel, zero_rows
from lionet.nn import functional


def forward(x, weight):
    return x.relu() @ weight


def weight_gradient(x, dy):
    return x.relu().T @ dy


def stored(x, weight):
    """The activation is an output too, so the GEMM may read it in place."""
    activation = functional.relu6(x + x.sum(1, keepdims=True) * 0)
    return activation @ weight + activation.sum()


@pytest.fixture
def blockings(monkeypatch):
    chosen, choose = [], blocking.choose
    monkeypatch.setattr(blocking, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    cpu.clear_lowering_cache(monkeypatch)
    return chosen


@pytest.mark.parametrize(
    ("form", "rows", "terms", "columns", "family", "dtype"),
    [
        (forward, 37, 128, 96, target.AVX2, ln.float32),
        (forward, 50, 203, 131, target.AVX2, ln.float32),
        (weight_gradient, 43, 300, 70, target.AVX2, ln.float32),
        (stored, 25, 40, 64, target.AVX2, ln.float32),
        (forward, 30, 97, 150, WIDE, ln.float32),
        (weight_gradient, 64, 129, 45, target.AVX2, ln.float64),
    ],
)
def test_same_bits_as_the_dense_micro_kernel(form, rows, terms, columns, family, dtype, blockings, monkeypatch):
    rng = np.random.default_rng(rows)
    x, other = rng.standard_normal((rows, terms)), rng.standard_normal((terms, columns))
    x[1], x[2] = -1, 1  # a row with no terms, and one with all
    x = np.ascontiguousarray(x.T) if form is weight_gradient else x
    spoilt_x, spoilt_other = x.copy(), other.copy()
    spoilt_x[5, 7], spoilt_other[3, 4], spoilt_other[-1, -1] = np.nan, np.inf, np.nan
    cases = [(x, other), (x, spoilt_other), (x if form is stored else spoilt_x, other)]

    cpu.skip_zeros_at_any_size(monkeypatch)
    device, results = cpu.cpu_device(replace(family, l2_bytes=16 << 10)), []  # so that it prefetches
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    for max_density in (2, 0):  # every block is sparse, or none
        monkeypatch.setattr(macrokernel, "MAX_DENSITY", max_density)
        step = ln.compile(lambda *given: form(*given))
        results.append([step(*(ln.tensor(each, dtype, device) for each in case)).numpy() for case in cases])
    assert blockings and all(each.skips_zeros for each in blockings)
    for case, sparse, dense in zip(cases, *results, strict=True):
        assert_same(sparse, dense)
        expected = form(*(ln.tensor(each, ln.float64, "reference") for each in case))
        assert_close(sparse, expected, tolerance=2e-5 if dtype == ln.float32 else 1e-12)


@pytest.mark.parametrize(
    ("activation", "skips_zeros"),
    [
        (lambda x: functional.dropout(x.relu(), 0.1), True),
        (functional.gelu, False),
        (lambda x: functional.dropout(x, 0.1), False),
    ],
    ids=["dropout after ReLU", "GELU", "dropout"],
)
def test_only_a_relus_zeros_are_skipped(activation, skips_zeros, blockings):
    x, weight = (ln.ones(shape, device=cpu.cpu_device(target.AVX2)) for shape in ((1024, 256), (256, 256)))
    ln.compile(lambda x, weight: activation(x) @ weight)(x, weight)
    assert [each.skips_zeros for each in blockings] == [skips_zeros]


@pytest.mark.parametrize("form", [forward, weight_gradient])
def test_generic_kernels_skip_zeros_too(form, monkeypatch):
    chosen, choose, rng = [], blocking.choose, np.random.default_rng(0)
    monkeypatch.setattr(blocking, "choose", lambda *given: chosen.append(choose(*given)) or chosen[-1])
    cpu.skip_zeros_at_any_size(monkeypatch)
    device, step = cpu.cpu_device(replace(target.AVX2, name="for generic sparse kernels")), ln.compile(form)
    for batch in (131, 140, 149, 183, 200):
        x, other = rng.standard_normal((batch, 48)), rng.standard_normal((48 if form is forward else batch, 80))
        got = step(*(ln.tensor(each, ln.float32, device) for each in (x, other)))
        assert_close(got, form(*(ln.tensor(each, ln.float64, "reference") for each in (x, other))), tolerance=2e-5)
    assert 0 < len(chosen) < 5
    assert all(each.skips_zeros for each in chosen)


@pytest.mark.parametrize("is_transposed", [False, True], ids=["input gradient", "weight gradient"])
@pytest.mark.parametrize(("family", "dtype"), [(target.AVX2, ln.float32), (target.NEON, ln.bfloat16)])
def test_rows_of_zeros_are_skipped(is_transposed, family, dtype, monkeypatch):
    rng = np.random.default_rng(0)
    dy, other = rng.standard_normal((151, 45)), rng.standard_normal((151 if is_transposed else 45, 37))
    dy[:13], dy[20:70], dy[101:] = 0, -0.0, 0
    dy[41, 44], dy[150, 3] = 1, 2  # alone in their rows
    spoilt_dy, spoilt_other = dy.copy(), other.copy()
    spoilt_dy[120, 17], spoilt_other[2, 36], spoilt_other[30, 0] = np.nan, np.inf, np.nan
    cases = [[each.astype(dtype) for each in case] for case in ((dy, other), (spoilt_dy, other), (dy, spoilt_other))]

    cpu.clear_lowering_cache(monkeypatch)
    cpu.set_costs(monkeypatch, lambda problem: -problem.unit.interleave)
    skipping, text = [], zero_rows.ZeroRowSearch.text
    monkeypatch.setattr(zero_rows.ZeroRowSearch, "text", lambda self: skipping.append(1) or text(self))
    device, results = cpu.cpu_device(cpu.with_tiny_caches(family)), []
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    for least in (np.inf, 0):
        monkeypatch.setattr(blocking, "MIN_SPARSE_MACS", least)
        step = ln.compile(lambda dy, other: (dy.T if is_transposed else dy) @ other)
        results.append([step(*(ln.tensor(each, device=device) for each in case)).numpy() for case in cases])
    assert len(skipping) == 1
    for (dy, other), plain, skipped in zip(cases, *results, strict=True):
        assert_same(skipped, plain)
        with np.errstate(invalid="ignore"):
            expected = (dy.T if is_transposed else dy).astype(np.float64) @ other.astype(np.float64)
        assert_close(skipped, expected, tolerance=2e-5 if dtype == ln.float32 else 1e-2)


def test_random_cases_have_the_bits_of_dense_kernels():
    paths = set()
    for seed in range(20):
        with pytest.MonkeyPatch.context() as patch:
            paths |= sparse_cases.check_case(seed, patch)
    traits = "transposed", "batched", "dynamic", "float64", "AVX-512"  # which no random blocking decides
    assert paths >= {f"{kind} {trait}" for kind in ("sparse", "zero rows") for trait in traits}
