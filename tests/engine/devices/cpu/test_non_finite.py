"""What lies outside the window of a convolution's output does not reach it."""

import numpy as np
import pytest
from support import cpu
from support.compare import assert_close
from support.kernel_cases import TARGETS
from support.non_finite import LAYERS, Layer, check_layer

import lionet as ln
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.windows import winograd
from lionet.nn import functional


@pytest.fixture
def prefers_winograd(monkeypatch):
    cpu.clear_lowering_cache(monkeypatch)
    cpu.set_costs(monkeypatch, lambda problem: -problem.planes)


def on_cpu(arrays, dtype=None):
    return [ln.tensor(array, dtype, cpu.cpu_device()) for array in arrays]


@pytest.mark.parametrize("algorithm", ["direct", "Winograd"])
@pytest.mark.parametrize("name", LAYERS)
def test_nans_and_infinities_reach_only_their_windows(name, algorithm, monkeypatch):
    cpu.clear_lowering_cache(monkeypatch)
    cpu.set_costs(monkeypatch, lambda problem: problem.planes * (1 if algorithm == "direct" else -1))
    target = cpu.with_tiny_caches(TARGETS[list(LAYERS).index(name) % len(TARGETS)])
    check_layer(LAYERS[name], cpu.cpu_device(target, 1), cpu.cpu_device(target, 3))


@pytest.mark.parametrize("sign", [1, -1], ids=["direct", "Winograd"])
def test_split_k(sign, monkeypatch):
    cpu.clear_lowering_cache(monkeypatch)
    cpu.set_costs(monkeypatch, lambda problem: sign * problem.planes)
    monkeypatch.setattr(blocking, "_k_blocking", lambda problem: (0, 16, 2))
    check_layer(Layer((6, 64, 7, 13), 64, (3, 3)), cpu.cpu_device())  # with more rows than K, there is no split


@pytest.mark.usefixtures("prefers_winograd")
@pytest.mark.parametrize(
    ("name", "size"), [*(("3x3", size) for size in winograd.SIZES), ("strided", 4), ("strided", 5)]
)
def test_a_nan_or_huge_number_at_any_place_in_a_tile(name, size, monkeypatch):
    """Maps mark missing data with the lowest float32, which the transforms would take beyond the range."""
    monkeypatch.setattr(winograd, "SIZES", (size,))
    layer = LAYERS[name]._replace(images=(13 * 14, 8, 13, 14), outputs=3)
    x, weight, dy = layer.drawn(np.random.default_rng(0))
    weight = np.clip(weight, -0.9, 0.9)
    step = ln.compile(lambda *tensors: layer.three_directions(*tensors)[0])
    for number in (np.nan, np.inf, np.finfo(np.float32).min, 1e30):
        x[:, 0][np.eye(len(x), dtype=bool).reshape(x[:, 0].shape)] = number
        got, wanted = step(*on_cpu([x, weight, dy])), layer.by_definition(x, weight, dy)[0]
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-3)
    assert "Winograd" in str(ln.profile(step, *on_cpu([x, weight, dy]), runs=1))


@pytest.mark.usefixtures("prefers_winograd")
@pytest.mark.parametrize("dtype", [ln.float32, ln.float64, ln.bfloat16, ln.float16], ids=str)
def test_fused_work_sees_each_result_once(dtype):
    """The ReLU hides negative infinities, and the statistics and the update would show a result written twice."""
    layer = LAYERS["3x3"]
    arrays = [np.round(array) for array in layer.drawn(np.random.default_rng(0))]
    arrays[0][0, 3, 5, 6], arrays[0][1, 4, 0, 0], arrays[1][:, 3] = np.inf, -np.inf, -1

    def results(device, dtype):
        x, weight, dy = (ln.tensor(array, dtype, device) for array in arrays)

        @ln.compile
        def step(x, dy):
            y, _, dw = layer.three_directions((x * 2).relu(), weight, dy)
            weight.assign(weight - dw / 4)
            return y.relu(), y.relu().mean((0, 2, 3)), ln.isinf(y).astype(dtype).sum((0, 2, 3))

        return *step(x, dy), weight

    for got, wanted in zip(results(cpu.cpu_device(), dtype), results("reference", ln.float64), strict=True):
        assert_close(got, wanted, tolerance=2e-5 if dtype == ln.float32 else None)


LINES = {
    "1 x k": Layer((2, 16, 1, 50), 16, (1, 3), before=(0, 2), after=(0, 0)),
    "1 x k on many rows": Layer((2, 16, 6, 30), 16, (1, 5), before=(0, 4), after=(0, 0)),
    "k x 1": Layer((2, 16, 30, 6), 16, (3, 1), before=(2, 0), after=(0, 0)),
    "as high as the image": Layer((2, 8, 3, 40), 16, (3, 3), before=(0, 2), after=(0, 0)),
    "on a single row": Layer((2, 16, 1, 40), 16, (3, 3), before=(1, 2), after=(1, 0)),
    "strided": Layer((2, 16, 1, 60), 16, (1, 7), (1, 2), (0, 6), (0, 0)),
    "long stride": Layer((2, 8, 1, 200), 16, (1, 25), (1, 10), (0, 15), (0, 0)),
    "narrow groups": Layer((2, 32, 1, 50), 32, (1, 41), before=(0, 40), after=(0, 0), groups=8),
}


@pytest.mark.usefixtures("prefers_winograd")
@pytest.mark.parametrize("name", LINES)
def test_no_bit_of_a_1d_convolution_depends_on_anything_outside_its_window(name):
    layer, rng = LINES[name], np.random.default_rng(0)
    arrays, step = layer.drawn(rng), ln.compile(layer.three_directions)
    before = step(*on_cpu(arrays))
    for operand in (0, 2):
        for position in rng.integers(arrays[operand].size, size=4):
            changed = [array.copy() for array in arrays]
            changed[operand].flat[position] = np.nan
            outside = [~np.isnan(result) for result in layer.by_definition(*changed)]
            for number in (np.nan, -np.inf, 1e30, 1000):
                changed[operand].flat[position] = number
                for old, new, unreached in zip(before, step(*on_cpu(changed)), outside, strict=True):
                    assert old.numpy()[unreached].tobytes() == new.numpy()[unreached].tobytes()


def test_a_causal_convolution_never_sees_later_steps():
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((8, 64, 256)), rng.standard_normal((64, 64, 3))
    whole = functional.conv1d(*on_cpu([x, weight]), padding=(2, 0)).numpy()
    for length in range(106, 99, -1):
        x[..., length:] = np.nan if length % 2 else 0
        cut = functional.conv1d(*on_cpu([x, weight]), padding=(2, 0)).numpy()
        np.testing.assert_array_equal(cut[..., :length], whole[..., :length])
