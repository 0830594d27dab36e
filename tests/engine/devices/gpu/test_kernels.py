"""The kernels in awkward shapes, and those with local memory where a missing barrier or a stray access would show."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import attention, gpu, gpu_cases, jobs, non_finite, programs
from support.compare import assert_close

import lionet as ln
from lionet._engine.core.op import RandomInput
from lionet._engine.devices.gpu.kernels import gemm, lowered
from lionet._engine.devices.gpu.kernels.attention import stored
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from lionet._engine.ops.lookup import CheckRange
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.window import Window
from lionet._tools.doctor import op_table
from lionet._tools.doctor.cases import Case

TILINGS = ("LARGE", "MEDIUM", "SMALL", "FOR_CPUS")
WINDOW = Window((3, 2), stride=(2, 1), before=(1, 1), after=(1, 0))


def case(op, *shapes):
    return Case(op, tuple(map(RandomInput, shapes)), ln.float32)


# Each tile has ragged edges, and each K spans several tiles. One case uses split-K.
GEMMS = [
    case(MatMul(), (9, 70), (70, 11)),
    case(Conv(WINDOW, 1), (1, 8, 5, 4), (9, 8, 3, 2)),
    case(ConvInputGrad(WINDOW, 1, (5, 4)), (1, 9, 3, 4), (9, 8, 3, 2)),
    case(ConvWeightGrad(WINDOW, 1), (3, 2, 19, 9), (3, 9, 10, 9)),
]
CHECK = Case(CheckRange(range(9)), (RandomInput((300,), 0, 8, ln.int64),), ln.int64)


def errors_with_tiling(device, name, chosen, monkeypatch):
    monkeypatch.setattr(gemm, "choose_tiling", lambda *_: getattr(gemm, name))
    return [f"{each.case} {each.error}" for each in op_table.check(device, chosen) if each.error]


@gpu.needs_compiler
@pytest.mark.parametrize("name", TILINGS[:3])
def test_tiled_kernels_on_emulated_cuda(name, monkeypatch):
    device = gpu.emulated_cuda_device()
    assert errors_with_tiling(device, name, [*GEMMS, case(MatMul(), (131, 19), (19, 133))], monkeypatch) == []
    assert sum("SYNC()" in source.text for source in device.driver.sources) >= len(GEMMS)


class WithoutBarriers(gpu.EmulatedCuda):
    def compile(self, sources):
        return super().compile([source._replace(text=source.text.replace("SYNC();", "")) for source in sources])


@gpu.needs_compiler
def test_the_emulator_detects_a_missing_barrier(monkeypatch):
    assert errors_with_tiling(gpu.emulated_cuda_device(WithoutBarriers), "SMALL", GEMMS[:1], monkeypatch)


def check_vectors(device, dtype):
    """Whole vectors, broadcasts, a transposed input and rows with gaps, at an aligned address and at an odd one."""

    def mixed(x, row, column, other):
        y = x * row + column - other.T
        return y, y > 0, x[:, :8].astype(ln.float32) * 2, x[:, :7] * 2

    rng, function = np.random.default_rng(0), ln.compile(mixed)
    flat, *others = (rng.integers(-5, 5, shape).astype(dtype) for shape in (49, 16, (3, 1), (16, 3)))
    for start in (0, 1):
        x = ln.tensor(flat, dtype, device)[start : start + 48].reshape(3, 16)
        results = function(x, *(ln.tensor(each, dtype, device) for each in others))
        for got, expected in zip(results, mixed(flat[start : start + 48].reshape(3, 16), *others), strict=True):
            np.testing.assert_array_equal(got.numpy(), expected)


@gpu.needs_compiler
@pytest.mark.parametrize("dtype", [ln.bfloat16, ln.float32, ln.int64], ids=str)
def test_element_wise_kernels_with_vectors(dtype, monkeypatch):
    monkeypatch.setattr(lowered, "GENERIC_BELOW", 0)
    device = gpu.emulated_cuda_device()
    check_vectors(device, dtype)
    assert {"ALIGNED(16)" in source.text for source in device.driver.sources} == {True, False}


def under_oclgrind(statement):
    """What Oclgrind reports. Its status is 0 whatever it finds."""
    gpu.require_opencl()
    script = f"from engine.devices.gpu import test_kernels as here; here.{statement}; print('done')"
    command = ["oclgrind", "--data-races", "--local-mem-size", "65536", sys.executable, "-c", script]
    environment = jobs.environment(PYOPENCL_NO_CACHE=1)
    ended = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=600, cwd=Path(__file__).parent
    )
    assert ended.stdout.strip() == "done", ended.stderr
    return ended.stderr


def run_kernels_with_local_memory(*, damaged=False):
    """Each buffer is one of OpenCL's and no larger than it must be, so that Oclgrind knows its bounds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lionet._engine.devices.planned.memory._size_class", lambda nbytes: max(nbytes, 1))
        device = gpu.opencl_device(is_cpu=False)
        assert "Oclgrind" in device.driver.description
        if damaged:
            compile = device.driver.compile
            device.driver.compile = lambda sources: compile(
                [
                    source._replace(text=source.text.replace("SYNC();", "", 1).replace(" < n", " <= n"))
                    for source in sources
                ]
            )
            errors_with_tiling(device, "SMALL", GEMMS[:1], patch)
            return
        assert errors_with_tiling(device, "SMALL", [*GEMMS, CHECK], patch) == []
        for name in ("LARGE", "MEDIUM", "FOR_CPUS"):
            assert errors_with_tiling(device, name, GEMMS[:1], patch) == []
        patch.setattr(stored, "MANY_KEYS", 0)
        for queries, keys in ((9, 67), (1, 5)):  # flash attention over two tiles, and stored scores
            arrays = attention.drawn(queries, keys, batch=(), depth=3, width=2)
            attention.check(device, *arrays, np.arange(keys) != 1)
        patch.setattr(lowered, "GENERIC_BELOW", 0)
        check_vectors(device, ln.float16)


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")
class TestUnderOclgrind:
    def test_there_is_no_race_and_no_stray_access(self):
        assert under_oclgrind("run_kernels_with_local_memory()") == ""

    def test_both_would_be_found(self):
        report = under_oclgrind("run_kernels_with_local_memory(damaged=True)")
        assert "data race" in report and "Invalid read" in report


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_layouts_and_fusions(seed, monkeypatch):
    monkeypatch.setattr(lowered, "GENERIC_BELOW", (0, 1 << 60)[seed % 2])
    monkeypatch.setattr(lowered, "WIDE_FROM", (0, 1 << 29, 1 << 29)[seed % 3])
    gpu.check_case(seed, gpu.opencl_device(is_cpu=seed % 4 == 0))


@gpu.needs_compiler
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_with_state(seed):
    programs.check_program(seed, gpu.emulated_cuda_device())


@gpu.needs_compiler
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", gpu_cases.CHECKS)
def test_random_attention_vectors_and_library_calls(kind, seed):
    gpu_cases.check(kind, seed)


def test_a_device_with_small_work_groups():
    device = gpu.opencl_device(max_threads=48)
    assert not any(each.error for each in op_table.check(device, [*GEMMS[:2], CHECK]))


def test_more_buffers_than_a_kernel_can_take(opencl):
    rng = np.random.default_rng(0)
    arrays, weight = rng.standard_normal((150, 3, 4), np.float32), rng.standard_normal((4, 4), np.float32)

    def sums(weight, xs):
        return sum(xs), sum(xs[1:45], xs[0] @ weight).sum(0)

    results = ln.compile(sums)(ln.tensor(weight, device=opencl), [ln.tensor(x, device=opencl) for x in arrays])
    for got, expected in zip(results, sums(weight.astype(float), list(arrays.astype(float))), strict=True):
        assert_close(got, expected, tolerance=1e-5)


@gpu.needs_compiler
def test_more_scalars_than_a_kernel_can_take(monkeypatch):
    monkeypatch.setattr("lionet._engine.devices.gpu.kernels.builder.MAX_SCALARS", 1)
    device = gpu.emulated_cuda_device()
    assert not any(each.error for each in op_table.check(device, [GEMMS[1], CHECK]))
    assert not any(" n1" in source.text for source in device.driver.sources)


def test_small_kernels_serve_other_shapes():
    device = gpu.emulated_cuda_device(gpu.NullDriver)
    for rows, columns in ((100, 77), (130, 51), (205, 33)):
        x = ln.tensor(np.ones((rows, columns)), device=device)
        (x * x[0]).sum(1)
    assert len(device.driver.sources) <= 3


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", ["3x3", "strided", "dilated and strided", "narrow groups", "depthwise, strided"])
def test_nans_and_infinities_reach_only_their_windows(name, opencl):
    non_finite.check_layer(non_finite.LAYERS[name], opencl)
