"""Vendor paths are verified before use, and disabled when they fail. Here they are CLBlast and OpenCL's replay."""

import sys
import types
import warnings

import numpy as np
import pytest
from support import deferred_cuda, gpu
from support.compare import assert_close

import lionet as ln
from lionet import nn
from lionet._engine.core.value import Spec
from lionet._engine.devices.gpu.cuda import cublas, cudnn, nccl
from lionet._engine.devices.gpu.library import BlasGemm, Library, NotSupportedError, Routine
from lionet._engine.devices.gpu.opencl.clblast import CLBlast
from lionet._engine.ops.matmul import MatMul
from lionet._tools.doctor import machine

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.usefixtures("unoptimised")]
RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((2, 12, 20)).astype(np.float32), RNG.standard_normal((9, 20)).astype(np.float32)


@pytest.fixture(scope="module")
def _shared():
    return gpu.opencl_device()  # one context, for which CLBlast compiles once


@pytest.fixture
def blas(_shared, monkeypatch):
    """A device on which CLBlast takes even small matmuls, and has not been verified yet."""
    if not _shared.driver.libraries[0].is_installed():
        pytest.skip("needs CLBlast")
    monkeypatch.setattr(_shared.driver.libraries[0], "min_flops", 0)
    _shared.vendors.__init__(_shared.context)
    return _shared


def layer(a, b):
    return (ln.maximum(a, 0) @ b.T + 1) * 2


def kernels_of_layer(device):
    function, arguments = ln.compile(layer), [ln.tensor(x, device=device) for x in (A, B)]
    assert_close(function(*arguments), (np.maximum(A, 0).astype(float) @ B.T + 1) * 2)
    return [kernel.name for kernel in ln.profile(function, *arguments, runs=1).kernels]


def test_a_library_that_agrees_is_used(blas):
    assert kernels_of_layer(blas) == ["element-wise", "matmul, CLBlast", "element-wise"]
    assert blas.vendors.verified == {"CLBlast"}


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda gemm: gemm._replace(k=gemm.k - 1), "differs from that of the generated kernels"),
        (lambda gemm: gemm._replace(m=gemm.m - 1), "by nan"),
        (lambda gemm: gemm._replace(a=gemm.a._replace(leading=1)), "CLBlastSgemm failed with status -1016"),
    ],
)
def test_a_library_that_disagrees_or_fails_is_disabled(blas, damage, reason, monkeypatch):
    multiply = CLBlast.multiply
    monkeypatch.setattr(CLBlast, "multiply", lambda self, gemm, *places: multiply(self, damage(gemm), *places))
    with pytest.warns(RuntimeWarning, match=f"has disabled CLBlast.*{reason}"):
        assert kernels_of_layer(blas) == ["matmul, tiled"]
    assert kernels_of_layer(blas) == ["matmul, tiled"]  # and warns only once


def test_a_library_that_fails_later_is_disabled_within_the_step(blas, monkeypatch):
    function, arguments = ln.compile(layer), [ln.tensor(x, device=blas) for x in (A, B)]
    expected = function(*arguments).numpy()
    multiply = CLBlast.multiply
    monkeypatch.setattr(CLBlast, "multiply", lambda self, gemm, *places: multiply(self, gemm._replace(m=0), *places))
    with pytest.warns(RuntimeWarning, match="has disabled CLBlast"):
        assert_close(function(arguments[0], -arguments[1]), 4 - expected)


def test_a_library_in_a_replayed_step_and_at_an_odd_address(blas):
    weight = nn.State(ln.tensor(np.eye(20)[::-1], device=blas))
    state = nn.State(ln.tensor(A[0], device=blas))
    step = ln.compile(lambda: state.assign((state * 2) @ weight + 1))
    odd = ln.compile(lambda x: (x + 1)[1:].reshape(12, 20) @ weight)
    expected = A[0]
    for _ in range(4):
        step()
        expected = (expected * 2)[:, ::-1] + 1
    assert_close(state, expected)
    assert blas.vendors.verified == {"CLBlast", "recorded launches"}
    assert_close(odd(np.append(np.float32(0), A[0])), A[0][:, ::-1] + 1)


def test_vendor_paths_can_be_turned_off(blas, monkeypatch):
    monkeypatch.setenv("LIONET_VENDOR", "0")
    assert kernels_of_layer(blas) == ["matmul, tiled"]


@pytest.mark.parametrize("damage", ["drops all", "runs at once", "raises"])
def test_faulty_recordings_are_disabled(damage):
    device = gpu.opencl_device()
    record = device.driver.record
    device.driver.record = {
        "drops all": lambda action: record(lambda: None),
        "runs at once": lambda action: action() or record(action),
        "raises": lambda action: record(lambda: device.driver.read(0, np.empty(1, np.uint8))),
    }[damage]
    state = nn.State(ln.tensor(np.zeros((70, 70)), device=device))
    step = ln.compile(lambda: state.assign(state + (state.sum(0) * 0).sum() + 1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(4):
            step()
    assert ["has disabled recorded launches" in str(each.message) for each in caught] == [True]
    assert (state.numpy() == 4).all()


@gpu.needs_compiler
def test_a_library_that_cannot_be_captured_costs_the_graphs_and_not_the_library():
    class Uncapturable(NumPyLibrary):
        def multiply(self, gemm, *places):
            if self.device.driver.stream.captured is not None:
                raise ln.DeviceError("operation not permitted when stream is capturing")
            super().multiply(gemm, *places)

    device = deferred_cuda.device()
    device.driver.libraries = [Uncapturable(device, MatMul)]
    state, weight = (nn.State(ln.tensor(x, device=device)) for x in (np.zeros((3, 3)), np.eye(3)))
    step = ln.compile(lambda: state.assign((state * 2) @ weight + 1))
    with pytest.warns(RuntimeWarning, match="has disabled CUDA graphs.*when stream is capturing"):
        for _ in range(4):
            step()
    assert (state.numpy() == 15).all() and device.vendors.verified == {"NumPy"}


class NumPyLibrary(Library):
    """Follows a problem's description to the letter, as cuBLAS would."""

    name, min_flops = "NumPy", 0

    def __init__(self, device, op):
        self.device, self.op = device, op

    def is_installed(self):
        return True

    def read(self, address, shape, strides, dtype=ln.float32):
        return self.device.context.read(address, Spec(shape, dtype), strides)

    def prepare(self, problem):
        gemm = BlasGemm.of(problem)
        return Routine(lambda a, b, result, _: self.multiply(gemm, a, b, result))

    def multiply(self, gemm, a, b, result):
        def matrices(address, layout, *shape):
            assert layout.leading >= shape[0 if layout.is_transposed else 1]
            strides = (1, layout.leading) if layout.is_transposed else (layout.leading, 1)
            return self.read(address, (gemm.batch, *shape), (layout.batch_stride, *strides), gemm.dtype)

        assert gemm.result.leading == gemm.n and (gemm.batch == 1 or gemm.result.batch_stride == gemm.m * gemm.n)
        product = matrices(a, gemm.a, gemm.m, gemm.k) @ matrices(b, gemm.b, gemm.k, gemm.n)
        self.device.driver.write(result, product.ravel().view(np.uint8))


def test_a_library_without_support_for_one_problem_keeps_the_others():
    class WithoutHalves(NumPyLibrary):
        def multiply(self, gemm, *places):
            if gemm.dtype == ln.bfloat16:
                raise NotSupportedError("this GPU is too old")
            super().multiply(gemm, *places)

    device = gpu.opencl_device()
    device.driver.libraries = [WithoutHalves(device, MatMul)]
    for dtype, kernel in ((ln.bfloat16, "matmul"), (ln.float32, "matmul, NumPy")):
        function, x = ln.compile(ln.matmul), ln.tensor(np.ones((3, 3)), dtype, device)
        assert (function(x, x).numpy() == 3).all()
        assert [each.name for each in ln.profile(function, x, x, runs=1).kernels] == [kernel]


class Versioned(NumPyLibrary):
    version, calls, error = "1.0", 0, 0

    def multiply(self, gemm, *places):
        self.calls += 1
        super().multiply(gemm._replace(k=gemm.k - self.error), *places)


def test_agreement_is_cached_by_driver_library_and_problem(tmp_path, monkeypatch):
    def trials_at_a_start(rows=3):
        device.vendors.__init__(device.context)
        library.calls, x = 0, np.ones((rows, 3), np.float32)
        assert_close(ln.compile(lambda x: x @ x.T)(ln.tensor(x, device=device)), x @ x.T)
        return library.calls - len(device.vendors.verified)

    monkeypatch.setenv("LIONET_CACHE", str(tmp_path))
    device = gpu.opencl_device()
    device.driver.libraries = [library := Versioned(device, MatMul)]
    assert [trials_at_a_start(), trials_at_a_start(), trials_at_a_start(rows=4)] == [1, 0, 1]
    for owner, name in ((device.driver, "description"), (device.driver, "version"), (library, "version")):
        setattr(owner, name, "another")
        assert [trials_at_a_start(), trials_at_a_start()] == [1, 0]
    library.version, library.error = "faulty", 1
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="has disabled NumPy.*differs"):
            assert trials_at_a_start() == 1


@gpu.needs_compiler
@pytest.mark.parametrize(("dtype", "nbytes"), [(ln.bfloat16, 8), (ln.float64, 16)], ids=str)
def test_a_trial_stays_on_the_device_and_finds_one_wrong_element(dtype, nbytes):
    class WrongAtTheEnd(NumPyLibrary):
        def multiply(self, gemm, a, b, result):
            works = self.device.vendors._untried.copy().popitem()[1].generated.works
            self.device.context.launch_all(works, [a, b, result])
            self.device.driver.copy(result + (gemm.m * gemm.n - 1) * dtype.itemsize, result, dtype.itemsize)

    device = deferred_cuda.device()
    device.driver.libraries = [WrongAtTheEnd(device, MatMul)]
    x = ln.tensor(np.ones((70, 3)), dtype, device)
    with pytest.warns(RuntimeWarning, match=r"has disabled NumPy.*differs .* by (0\.\d+|1|1\.\d) of the largest"):
        y = x @ x.T
    counts = device.driver.cuda.counts
    assert counts[deferred_cuda.UP] <= 2 * 70 * 3 * dtype.itemsize and counts[deferred_cuda.DOWN] == nbytes
    assert (y.numpy() == 3).all()


@pytest.mark.parametrize("kind", [cublas.CuBLAS, cudnn.CuDNN, nccl.Nccl])
def test_a_library_that_does_not_load_says_why_once_and_in_the_doctor(kind, monkeypatch):
    def refuse(name):
        raise RuntimeError("libz.so.1: cannot open shared object file\nlistdir: ...")

    for module in ("cuda.pathfinder", "cupy.cuda.nccl"):
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
        sys.modules[module].__getattr__ = lambda name: refuse(name) if name[0] != "_" else getattr(None, name)
    cudnn.binding.load.cache_clear()
    device = deferred_cuda.device()
    device.driver.libraries = [library := kind(device.driver)]
    cause = "it does not load: libz.so.1: cannot open shared object file. In Lionet's folder"
    with pytest.warns(RuntimeWarning, match=f"has disabled {library.name}.*{cause}"):
        assert not device.vendors.is_available(library)
    assert not device.vendors.is_available(library)
    assert f"\nno {library.name}, as {cause}" in machine._gpu(device)


def test_a_missing_part_of_cudnn_is_found_before_cudnn_aborts(tmp_path, monkeypatch):
    found = types.SimpleNamespace(abs_path=str(tmp_path / "libcudnn.so.9"))
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", types.SimpleNamespace(load_nvidia_dynamic_lib=lambda _: found))
    cudnn.binding.load.cache_clear()
    with pytest.raises(ln.DeviceError, match=r"it does not load: .*libcudnn_graph\.so\.9"):
        cudnn.load()


@pytest.mark.parametrize(
    ("direction", "transforms"),
    [("Forward", [7, 6, 5, 4]), ("BackwardData", [5, 4, 3, 2]), ("BackwardFilter", [6, 5, 4, 2])],
)
def test_cudnn_is_not_asked_for_winograd_or_the_fft(direction, transforms):
    def call(name, *arguments):
        if name.endswith("Algorithm_v7"):
            _, count, candidates = arguments
            count._obj.value = len(transforms) + 1
            for candidate, algorithm in zip(candidates, [*transforms, 1], strict=False):
                candidate.algorithm, candidate.is_deterministic = algorithm, 1

    assert cudnn.choose_algorithm(call, direction, ()) == (1, 0)
