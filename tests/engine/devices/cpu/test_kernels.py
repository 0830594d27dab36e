"""Every family of kernel, with each processor's tiling, between guard pages."""

import signal

import numpy as np
import pytest
from support import cpu, gemm_cases, kernel_cases, programs, scripts
from support.compare import assert_close

import lionet as ln
from lionet._engine.devices.cpu.codegen import target
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.codegen.machine import Machine
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.runtime.work_stealing import worker_loop
from lionet._engine.ops.conv import ConvWeightGrad
from lionet._engine.ops.window import Window

each_tiling = pytest.mark.parametrize("family", kernel_cases.TARGETS, ids=lambda family: family.name)


@each_tiling
@pytest.mark.parametrize("seed", range(77))
def test_heavy_ops_match_numpy(seed, family, monkeypatch):
    kernel_cases.check_case(seed + 77 * kernel_cases.TARGETS.index(family), family, monkeypatch)


@pytest.mark.parametrize("seed", range(1000, 1066))
def test_heavy_ops_have_nans_and_infinities_where_numpy_has(seed, monkeypatch):
    kernel_cases.check_case(seed, kernel_cases.TARGETS[seed % 3], monkeypatch, spoilt=True)


@pytest.mark.parametrize("seed", range(40))
def test_gemms_match_numpy_with_the_same_bits_on_any_threads(seed, monkeypatch):
    gemm_cases.check_case(seed, monkeypatch)


@each_tiling
@pytest.mark.parametrize("rows", [12, 72])
def test_im2col_blocks_that_begin_within_a_vector(rows, family, monkeypatch):
    monkeypatch.setattr(blocking, "_mc_candidates", lambda problem: [rows])
    monkeypatch.setattr(blocking, "_k_blocking", blocking._k_blocking.__wrapped__)
    cpu.clear_lowering_cache(monkeypatch)
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((1, 16, 7, 7)), rng.standard_normal((1, 4, 3, 3))
    gradient = ln.compile(ConvWeightGrad(Window((3, 3), (1, 1), (0, 0), (0, 0), (2, 2)), 1))
    result = gradient(*(ln.tensor(array, device=cpu.cpu_device(family)) for array in arrays))
    assert_close(result, gradient(*(ln.tensor(array, ln.float64, "reference") for array in arrays)))


@each_tiling
@pytest.mark.parametrize("seed", range(4))
def test_whole_programs_match_eager_ones(seed, family, monkeypatch):
    device = cpu.cpu_device(family)
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    programs.check_program(200 + 4 * kernel_cases.TARGETS.index(family) + seed, device)


def test_the_guard_pages_catch_a_stray_access():
    script = """
        import pytest
        from support import cpu
        from lionet._engine.devices.cpu.codegen.builder import IRBuilder

        patch, device = pytest.MonkeyPatch(), cpu.cpu_device()
        cpu.fence_buffers(patch, device, at_end=True)
        patch.setattr(IRBuilder, "first_lanes", lambda *_: None)
        ln.compile(lambda x: x + 1)(ln.tensor(np.ones(21), device=device))
    """
    process = scripts.start(script, LIONET_CACHE="/dev/null/none")
    process.communicate()
    assert process.returncode in (-signal.SIGSEGV, -signal.SIGBUS)


@pytest.mark.parametrize(
    ("family", "triple", "processor"),
    [
        (target.AVX512, "x86_64-unknown-linux-gnu", "skylake-avx512"),
        (target.AVX2, "x86_64-pc-windows-msvc", "haswell"),
        (target.SSE, "x86_64-unknown-linux-gnu", "nehalem"),
        (target.NEON, "aarch64-unknown-linux-gnu", "generic"),
        (target.NEON, "arm64-apple-darwin", "generic"),
    ],
)
def test_kernels_compile_for_other_processors(family, triple, processor, monkeypatch, tmp_path):
    monkeypatch.setenv("LIONET_CACHE", str(tmp_path))
    device, texts, add = CpuDevice(family), set(), Compiler.add
    device.name = f"cpu for {triple} {processor}"
    monkeypatch.setattr(Compiler, "add", lambda self, text, title="": texts.add(text) or add(self, text, title))
    for seed in range(len(kernel_cases.KINDS)):
        case = kernel_cases.Case(seed)
        ln.compile(case.__call__)(*(ln.tensor(array, device=device) for array in case.arrays))
    machine = Machine(triple, processor)
    for text in (*texts, worker_loop(is_x86=triple.startswith("x86"))):
        code = machine.object_file(text)
        assert b"kernel" in code
        assert not any(helper in code for helper in (b"fmaf", b"expf", b"__trunc", b"__extend", b"chkstk"))
    assert len(texts) >= len(kernel_cases.KINDS)


def test_llvm_does_not_abort_on_a_snapdragon():
    script = """
        import llvmlite.binding as llvm
        from lionet._engine.devices.cpu.codegen.machine import Machine
        from lionet._engine.devices.cpu.runtime.work_stealing import worker_loop

        llvm.get_process_triple = lambda: "aarch64-unknown-linux-gnu"
        llvm.get_host_cpu_name = lambda: "oryon-1"
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        print(b"kernel" in Machine().object_file(worker_loop(is_x86=False)))
    """
    assert scripts.run(script) == "True"


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16], ids=str)
@pytest.mark.parametrize("seed", range(len(kernel_cases.KINDS)))
def test_half_precision_is_summed_in_single(seed, dtype):
    case = kernel_cases.Case(seed)
    case.source = case.source.replace("y.square()", "(y / 64).square()")  # within the range of float16
    expected = case(*(ln.tensor(array, ln.float64, "reference") for array in case.arrays))
    results = ln.compile(case.__call__)(*(ln.tensor(array, dtype, "cpu") for array in case.arrays))
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted)


def test_long_sums_stay_accurate():
    x = np.random.default_rng(0).uniform(1, 2, (1 << 20, 4)).astype(np.float32)
    tensor, exact = ln.tensor(x, device="cpu"), x.astype(np.float64)
    assert_close(tensor.sum(), exact.sum())
    assert_close(tensor.sum(0), exact.sum(0))
    assert_close(tensor.T @ tensor, exact.T @ exact)


def test_a_long_stride_needs_few_kernels():
    rng = np.random.default_rng(0)
    arrays = rng.standard_normal((1, 5, 4, 4)), rng.standard_normal((5, 5, 64, 64))
    upsample = ln.compile(lambda x, weight: ln.nn.functional.conv_transpose2d(x, weight, stride=32, padding=16))
    tensors = [ln.tensor(array, device="cpu") for array in arrays]
    assert_close(upsample(*tensors), upsample(*(ln.tensor(x, ln.float64, "reference") for x in arrays)), tolerance=2e-5)
    assert len(ln.profile(upsample, *tensors, runs=1).kernels) < 12


def test_vast_padding_takes_no_memory():
    x = np.random.default_rng(0).standard_normal((1, 8, 32, 32)).astype(np.float32)
    tensors = (ln.tensor(array, device="cpu") for array in (x, np.ones((8, 1, 3, 3))))
    assert_close(ln.nn.functional.conv2d(*tensors, groups=8, dilation=100_000, padding=100_000), x)


def test_a_vast_pooling_window_is_refused():
    with pytest.raises(ln.OutOfMemoryError, match="scratch"):
        ln.nn.functional.max_pool2d(ln.ones((1, 8, 32, 32), device="cpu"), 1 << 20, padding=1 << 19)


def test_a_generic_gemm_stays_within_its_prefetch_lists_at_a_longer_k(monkeypatch):
    """As the gradient of a large weight has it, when a large batch follows small ones."""
    device, rng = cpu.cpu_device(cpu.with_tiny_caches(target.AVX2), 1), np.random.default_rng(0)
    cpu.clear_lowering_cache(monkeypatch)
    cpu.fence_buffers(monkeypatch, device, at_end=True)
    step = ln.compile(lambda x, dy: x.T @ dy)
    for batch in (5, 6, 120):
        x, dy = (rng.standard_normal((batch, features), np.float32) for features in (48, 80))
        assert_close(step(ln.tensor(x, device=device), ln.tensor(dy, device=device)), x.T @ dy)
