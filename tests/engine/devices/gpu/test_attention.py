"""The GPU's attention kernels against NumPy in float64, on emulated CUDA and on PoCL."""

from dataclasses import replace

import numpy as np
import pytest
from support import gpu, nvidia
from support.attention import (
    MASKS,
    assert_all_close,
    bias,
    check,
    computed,
    drawn,
    expected,
    padding,
    with_gradients,
)
from support.compare import assert_same
from support.drawing import exact

import lionet as ln
from lionet._engine.devices.gpu import backend
from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.kernels.attention import stored, tiles
from lionet._engine.devices.gpu.kernels.lowered import GpuTarget
from lionet._tools.doctor import attention as doctor
from lionet.nn import functional as F

pytestmark = [gpu.needs_compiler, pytest.mark.filterwarnings("error::RuntimeWarning")]


@pytest.fixture(scope="module")
def small():
    """Its tiles are 2 x 32, so that short sequences span several, and few threads have to be emulated."""
    return gpu.emulated_cuda_device(max_threads=32)


def kernels_of(device, *arrays, **settings):
    leaves = [exact(x, device=device, requires_grad=n < 3) for n, x in enumerate(arrays)]
    step = ln.compile(lambda *xs: with_gradients(*xs, **settings))
    return [each.name for each in ln.profile(step, *leaves, runs=1).kernels]


@pytest.mark.parametrize("kind", MASKS)
def test_each_kind_of_mask(kind, small):
    queries, keys, batch = {"padding": (9, 70, (2, 1)), "causal with a bias": (9, 40, (2,))}.get(kind, (61, 35, ()))
    mask, is_causal = MASKS[kind](queries, keys)
    check(small, *drawn(queries, keys, batch=batch), mask, is_causal=is_causal)


def test_masked_tiles_are_skipped(small, monkeypatch):
    """Each tile that is computed passes the same number of barriers. The keys span four, and the queries two."""

    def barriers(mask=None, **settings):
        before = gpu.barriers_passed()
        computed(small, *drawn(32, 64, batch=()), mask, **settings)
        return gpu.barriers_passed() - before

    monkeypatch.setattr(tiles, "choose_tile", lambda *_: tiles.ScoreTile(1, 4, 8, lanes=2))  # few threads to emulate
    none, quarter, whole = (barriers(np.arange(64) < seen) for seen in (0, 16, 64))
    assert whole - none == 4 * (quarter - none) > 0
    assert barriers(is_causal=True) < 0.45 * barriers()  # it leaves three tiles in eight


@pytest.mark.parametrize("tile", [*tiles.TILES[:-1], tiles.FOR_CPUS], ids=lambda tile: tile.summary)
def test_each_tile_with_ragged_edges_and_several_slices(tile, monkeypatch):
    monkeypatch.setattr(tiles, "choose_tile", lambda *_: tile)
    arrays = drawn(tile.rows + 3, tile.columns + 5, batch=(), depth=tile.columns + 2, width=19)
    check(device := gpu.emulated_cuda_device(), *arrays, is_causal=True)
    assert any("SYNC()" in source.text for source in device.driver.sources) == (tile.threads > 1)


@pytest.mark.usefixtures("unoptimised")
def test_on_opencl():
    check(gpu.opencl_device(is_cpu=False), *drawn(70, 75, batch=(2,)), bias(70, 75), is_causal=True)


def test_on_opencl_with_its_optimiser(opencl):
    """With a GPU's tile, PoCL gives NaNs here."""
    q, k, v, dy = drawn(70, 70, depth=16, width=16)
    y = F.scaled_dot_product_attention(*(exact(x, device=opencl) for x in (q, k, v)))
    assert_all_close([y.numpy()], expected(q, k, v, dy))


@pytest.mark.parametrize("dtype", [ln.bfloat16, ln.float16, ln.float64], ids=str)
def test_other_types(dtype, small):
    check(small, *drawn(9, 40, dtype, batch=(2,), depth=16, width=37), bias(9, 40).astype(dtype))


@pytest.mark.parametrize("dtype", [ln.float32, ln.float64], ids=str)
@pytest.mark.parametrize("target", [GpuTarget(), GpuTarget(local_bytes=48 << 10), GpuTarget(max_threads=64)], ids=str)
def test_some_tile_fits_at_every_depth(target, dtype):
    for depth in (1, 64, 128, 256, 1024):
        assert tiles.choose_tile(target, dtype, 500, [depth, depth], 2).fits(target, dtype)


def test_a_device_with_too_little_local_memory_gets_the_decomposition():
    assert "attention" not in kernels_of(gpu.emulated_cuda_device(gpu.NullDriver, local_bytes=1024), *drawn(9, 9))


def test_grouped_heads_with_the_dropout_of_the_function_dropout(small):
    q, k, v, dy = drawn(9, 35)
    k, v = k[:, :1], v[:, :1]
    ln.seed(3)
    factors = F.dropout(ln.ones((2, 2, 9, 35), ln.float64, device="reference"), 0.3).numpy()
    ln.seed(3)
    got = computed(small, q, k, v, dy, dropout_p=0.3, enable_gqa=True)
    assert_all_close(got, expected(q, k, v, dy, factors=factors))


@pytest.mark.parametrize("spoilt", [np.nan, np.inf])
def test_a_masked_key_or_value_changes_no_bit(spoilt, small):
    (q, k, v, dy), seen = drawn(9, 70, batch=(2, 1)), padding(70) & (np.arange(70) % 5 > 0)
    clean = computed(small, q, k, v, dy, seen)
    k, v = (np.where(seen.mT, x, spoilt) for x in (k, v))
    for got, wanted in zip(computed(small, q, k, v, dy, seen), clean, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("operand", [1, 2], ids=["key", "value"])
def test_a_nan_reaches_just_the_queries_that_see_it(operand, small):
    arrays = drawn(12, 12, batch=())
    clean = computed(small, *arrays, is_causal=True)
    arrays[operand][7] = np.nan
    for got, wanted in zip(computed(small, *arrays, is_causal=True)[:2], clean, strict=False):
        assert_same(got[:7], wanted[:7])
        assert np.isnan(got[7:]).all()


@pytest.mark.skipif(not gpu.is_importable("cuda.bindings"), reason="needs cuda-bindings and NVRTC")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_gradients_compile_under_nvrtc(architecture):
    device = gpu.emulated_cuda_device(gpu.NullDriver, local_bytes=48 << 10)
    for queries in (1, 70):
        computed(device, *drawn(queries, 300, ln.float16), padding(300), dropout_p=0.1)
    compiler = nvrtc.NvrtcCompiler(architecture)
    compiler._options.append(b"--Ofast-compile=max")
    assert compiler.cubin(device.driver.sources).startswith(b"\x7fELF")


def test_more_buffers_than_a_kernel_can_take(small, monkeypatch):
    monkeypatch.setattr(backend, "MAX_BUFFERS", 0)
    check(small, *drawn(9, 9, batch=()), np.arange(9) > 1)


def test_memory_is_linear_in_the_length():
    device = gpu.emulated_cuda_device(gpu.NullDriver)
    arrays = [exact(x, device=device, requires_grad=True) for x in drawn(2048, 2048)]
    step = ln.compile(lambda *xs: with_gradients(*xs, is_causal=True), memory_limit=4 << 20)  # the scores have 64 MiB
    names = {each.name for each in ln.profile(step, *arrays, runs=1).kernels}
    assert names >= {"attention", "attention gradient, queries", "attention gradient, keys"}


# With stored scores


def test_one_query_against_a_long_cache_with_nans_in_its_unused_part(small):
    keys = stored.MANY_KEYS + 9
    (q, k, v, dy), seen = drawn(1, keys, batch=(2, 1)), padding(keys)
    assert "attention, softmax" in kernels_of(small, q, k, v, dy, seen)
    spoilt = (np.where(seen.mT, x, np.nan) for x in (k, v))
    for arrays in ((k, v), spoilt):
        assert_all_close(computed(small, q, *arrays, dy, seen), expected(q, k, v, dy, seen))


@pytest.mark.parametrize("dtype", [ln.bfloat16, ln.float16], ids=str)
def test_short_half_precision_sequences_go_to_cublas(dtype, monkeypatch):
    """The heads are cut from one projection, so their axis does not merge with the batch's."""

    def step(joined, dy):
        q, k, v = (joined[:, :, part].swapaxes(1, 2) for part in range(3))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.3)
        return y, *ln.grad((y * dy).sum(), [q, k, v])

    device, calls = nvidia.device_with_libraries(monkeypatch)
    q, k, v, dy = drawn(11, 11, dtype, depth=8, width=8)
    arguments = exact(np.stack([q, k, v]).transpose(1, 3, 0, 2, 4), device=device, requires_grad=True)
    step = ln.compile(step)
    _, made = nvidia.calls_of(step, [arguments, exact(dy, device=device)], calls)
    assert sorted(made, key=str) == sorted(
        [("gemm", dtype, ln.float32, 4)] * 3 + [("gemm", dtype, dtype, 4)] * 4, key=str
    )
    ln.seed(3)
    factors = F.dropout(ln.ones((2, 2, 11, 11), ln.float64, device="reference"), 0.3).numpy()
    ln.seed(3)
    got = [x.numpy() for x in step(arguments, exact(dy, device=device))]
    assert_all_close(got, expected(q, k, v, dy, is_causal=True, factors=factors))


def test_float32_and_long_sequences_stay_with_flash_attention(monkeypatch):
    device, calls = nvidia.device_with_libraries(monkeypatch)
    for dtype, keys in ((ln.float32, 9), (ln.bfloat16, 2 * stored.MAX_KEYS_PER_DEPTH + 1)):
        check(device, *drawn(9, keys, dtype, batch=(), depth=2))
    assert calls == []


def test_the_doctor_finds_a_wrong_gradient(monkeypatch):
    def with_a_work_group_less(kernel, work, addresses):
        launch(kernel, replace(work, tasks=work.tasks - work.name.endswith("gradient, keys")), addresses)

    monkeypatch.setattr(doctor, "_SHAPE", (doctor._LENGTH, 8))
    device = gpu.emulated_cuda_device(is_cpu=True)  # whose one thread is quick to emulate
    launch, device.driver.launch = device.driver.launch, with_a_work_group_less
    assert doctor.check(device).startswith("dk in float32 differs")
    device.driver.launch = launch
    assert doctor.check(device) == ""
