"""The op table, as `lionet doctor` runs it: on OpenCL, on emulated CUDA, and through NVRTC."""

import math
import threading

import numpy as np
import pytest
from engine.ops import test_special_values as special
from support import gpu
from support.compare import TOLERANCE, assert_same, widened
from support.drawing import exact

import lionet as ln
from lionet._engine.core import Spec, dtypes
from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.kernels import gemm, lowered
from lionet._engine.devices.gpu.trials import Trial
from lionet._engine.ops import reductions
from lionet._engine.ops.composite import Composite
from lionet._tools.doctor import cases, op_table

TABLE = list(cases.table_cases(everything=False))
needs_nvrtc = pytest.mark.skipif(not gpu.is_importable("cuda.bindings"), reason="needs cuda-bindings and NVRTC")


def assert_agrees(device, chosen):
    outcomes = list(op_table.check(device, chosen, TOLERANCE))
    assert [f"{each.case} {each.error}" for each in outcomes if each.error] == []
    has_elements = (each for each in outcomes if all(0 not in x.shape for x in each.case.inputs))
    assert {each.case.op.name for each in has_elements if each.ran_in_numpy} <= {"ArgSort"}


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_on_opencl(opencl, dtype):
    """PoCL takes long over each kernel, so composites run in float32 alone. On emulated CUDA they run in every type."""
    chosen = [case for case in TABLE if case.dtype == dtype]
    assert_agrees(opencl, [case for case in chosen if dtype != ln.float16 or not isinstance(case.op, Composite)])


def test_large_cases_on_opencl_with_the_kernels_of_a_gpu():
    large = [case for case in cases.large_cases() if case.dtype not in dtypes.FLOATS or case.dtype == ln.float32]
    half = next(case for case in cases.large_cases() if case.dtype == ln.float16)
    assert_agrees(gpu.opencl_device(is_cpu=False), [*large, half])


@gpu.needs_compiler
def test_on_emulated_cuda():
    assert_agrees(gpu.emulated_cuda_device(), list(cases.table_cases(everything=True)))


@needs_nvrtc
@pytest.mark.parametrize(("architecture", "advice"), [("sm_61", 'device "opencl"'), ("sm_990", "pip install -U")])
def test_a_gpu_that_nvrtc_does_not_know(architecture, advice):
    with pytest.raises(ln.DeviceError, match=f"this GPU is {architecture}.*{advice}"):
        nvrtc.NvrtcCompiler(architecture)


@pytest.fixture(scope="module")
def sources():
    """The kernels of the op table and of the large cases, and the latter's with 64-bit indices too."""
    device = gpu.emulated_cuda_device(gpu.NullDriver)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(op_table, "_mismatch", lambda *_: "")  # nothing runs, so the references would be wasted
        list(op_table.check(device, [*TABLE, *cases.large_cases()]))
        patch.setattr(lowered, "WIDE_FROM", 0)
        list(op_table.check(device, [case for case in cases.large_cases() if case.dtype == ln.float32]))
    return device.driver.sources


@needs_nvrtc
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_under_nvrtc(architecture, sources):
    def assert_compiles(chosen):
        cubin = compiler.cubin(chosen)
        assert cubin.startswith(b"\x7fELF") and all(f".text.{source.name}".encode() in cubin for source in chosen)

    compiler, tilings = nvrtc.NvrtcCompiler(architecture), (gemm.LARGE, gemm.MEDIUM, gemm.SMALL)
    tiles = [f"[{tiling.k}][{tiling.rows.length + gemm.PADDING}]" for tiling in tilings]
    assert_compiles([next(source for source in sources if tile in source.text) for tile in tiles])
    compiler._options.append(b"--Ofast-compile=max")  # optimising them all would take four times as long
    assert_compiles(sources)


@needs_nvrtc
def test_nvrtc_compiles_on_several_threads_and_caches_each_kernel(tmp_path, monkeypatch):
    def compiled_for(chosen):
        compiler, texts = nvrtc.NvrtcCompiler("sm_90"), []
        compile = compiler._compile
        compiler._compile = lambda text: (texts.append(text), both_running.wait(60), compile(text))[-1]
        for source, cubin in zip(chosen, compiler.cubins(chosen), strict=True):
            assert f".text.{source.name}".encode() in cubin
        return sorted(sum(source.text in text for source in chosen) for text in texts)

    monkeypatch.setenv("LIONET_CACHE", str(tmp_path))
    monkeypatch.setenv("LIONET_THREADS", "2")
    trials = (Trial(lowered.GpuTarget(), [spec], spec) for spec in (Spec((99,), dtype) for dtype in dtypes.FLOATS))
    both_running, kernels = threading.Barrier(2), sorted({work.source for trial in trials for work in trial.works})
    assert compiled_for(kernels[2:]) == [len(kernels) // 2 - 1, (len(kernels) + 1) // 2 - 1]
    assert compiled_for(kernels[3::-1]) == [1, 1]
    assert compiled_for(kernels) == []


@pytest.mark.parametrize("dtype", [ln.float32, ln.float16, ln.int32], ids=str)
def test_special_values_on_opencl(opencl, dtype):
    assert_special_values(opencl, dtype)


@gpu.needs_compiler
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_special_values_on_emulated_cuda(dtype):
    assert_special_values(gpu.emulated_cuda_device(), dtype)


def assert_special_values(device, dtype):
    values, ops = special.special_values(dtype), [cls for cls in special.PLAIN_OPS if dtype in cls.accepts]
    grids = [grid.ravel() for grid in np.meshgrid(values, values)]

    @ln.compile
    def everything(*xs):
        return [cls()(*xs[: len(cls.samples[0].inputs)]) for cls in ops], [xs[0].astype(each) for each in dtypes.ALL]

    results, casts = everything(*(exact(grid, device=device) for grid in grids))
    for cls, got in zip(ops, results, strict=True):
        inputs = grids[: len(cls.samples[0].inputs)]
        with np.errstate(all="ignore"):
            expected = cls().reference(*map(widened, inputs))
        special.assert_each_close(got, expected, inputs, signed_zeros=cls not in special.EITHER_ZERO)
    for got in casts:
        assert_same(got, exact(grids[0], device="reference").astype(got.dtype))


def test_reductions_keep_nan_infinities_and_digits(opencl):
    rows = np.ones((5, 20_000), np.float32)
    rows[0, 77], rows[1, -1], rows[2, [3, 9000]], rows[3] = math.nan, math.inf, (math.inf, -math.inf), -math.inf
    ops = [cls((1,)) for cls in (reductions.Sum, reductions.Product, reductions.Max, reductions.Min)]
    results = ln.compile(lambda x: [op(x) for op in ops])(exact(rows, device=opencl))
    for op, got in zip(ops, results, strict=True):
        with np.errstate(all="ignore"):
            assert_same(got, op.reference(rows).astype(np.float32))
    tenths = np.full((300_000, 3), 0.1, np.float32)
    np.testing.assert_allclose(exact(tenths, device=opencl).sum(0), widened(tenths).sum(0), rtol=1e-5)


def test_a_device_without_float64_leaves_it_to_numpy():
    device = gpu.opencl_device(is_cpu=True, has_float64=False)
    chosen = [case for case in TABLE if case.op.name in ("Copy", "Cast", "Sum", "BatchNorm", "CumulativeSum")]
    outcomes = list(op_table.check(device, [case for case in chosen if case.dtype in (ln.float32, ln.float64)]))
    assert not any(each.error for each in outcomes)
    in_numpy = {(each.case.op.name, each.case.dtype.name) for each in outcomes if each.ran_in_numpy}
    assert in_numpy == {("Cast", "float32"), *((name, "float64") for name in ("Cast", "Sum", "CumulativeSum"))}
