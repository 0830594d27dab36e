"""GPU devices for tests: OpenCL ones with another target, and CUDA emulated on the CPU's threads."""

import ctypes
import functools
import importlib.util
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import kernel_cases
from support.compare import assert_close

import lionet as ln
from lionet._engine.core.device import count_devices
from lionet._engine.devices.gpu.cuda import nvrtc
from lionet._engine.devices.gpu.device import GpuDevice
from lionet._engine.devices.gpu.driver import Driver, ForkGuard
from lionet._engine.devices.gpu.kernels import dialects, elementwise
from lionet._engine.devices.gpu.kernels.lowered import GpuTarget
from lionet._engine.devices.gpu.opencl import discovery
from lionet._engine.devices.planned.memory import new_chunk

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
_numbers = itertools.count(1000)


def is_importable(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def require_opencl():
    if not count_devices("opencl"):
        pytest.skip("needs the opencl extra and an OpenCL driver")


def opencl_device(**target):
    """A device of its own on the first OpenCL driver. With any `target`, it gets the kernels of a real GPU."""
    require_opencl()
    driver = discovery.open_driver(0)
    if target:
        driver.target = GpuTarget(**target)
    return GpuDevice(f"opencl:{next(_numbers)}", driver)


def check_case(seed, device):
    """One heavy op in a random shape and layout, with work fused before and after it."""
    case = kernel_cases.Case(seed)
    expected = case(*(ln.tensor(array, ln.float64, "reference") for array in case.arrays))
    results = ln.compile(case.__call__)(*(ln.tensor(array, device=device) for array in case.arrays))
    for got, wanted in zip(results, expected, strict=True):
        assert_close(got, wanted, tolerance=2e-5, note=f"{[array.shape for array in case.arrays]}\n{case.source}")


class NullDriver(Driver):
    """Keeps the kernels' sources, and runs none of them."""

    description, recordings, libraries, total_bytes = "the processor", "recordings", (), 1 << 34
    version, fork_guard = "1", ForkGuard("the emulation")

    def __init__(self, **target):
        self.target, self.sources = GpuTarget(**target), []

    def allocate(self, nbytes):
        return new_chunk(nbytes)

    def free_bytes(self):
        return self.total_bytes

    def start_write(self, address, source):
        self.copy(address, source.ctypes.data, source.nbytes)

    def start_read(self, address, target):
        self.copy(target.ctypes.data, address, target.nbytes)

    def copy(self, target, source, nbytes):
        ctypes.memmove(target, source, nbytes)

    def is_done(self, event):
        return True

    def wait_for(self, event):
        pass

    def compile(self, sources):
        self.sources += sources
        return sources

    def launch(self, kernel, launch, addresses):
        if launch.make_error:  # a check's status, which is its last buffer: no bad index
            self.write(addresses[-1], np.array([-1, 0]))

    def record(self, action):
        return action

    def synchronize(self):
        pass


# Groups run in turn, so that static variables can be their shared memory. Without barriers, so can their threads.
_LAUNCHER = """
#include <barrier>
#include <thread>
#include <vector>
struct Index { unsigned x; };
thread_local Index threadIdx, blockIdx;
static std::barrier<>* block_barrier;
long barriers_passed;
void __syncthreads() {
  if (threadIdx.x == 0) barriers_passed++;
  block_barrier->arrive_and_wait();
}
extern "C" void launch(void (*kernel)(void**), void** parameters, unsigned groups, unsigned threads, bool syncs) {
  std::barrier<> barrier(threads);
  block_barrier = &barrier;
  auto run = [&](unsigned thread) {
    for (threadIdx.x = thread, blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++) {
      kernel(parameters);
      if (syncs) __syncthreads();
    }
  };
  std::vector<std::jthread> running;
  for (unsigned thread = 0; thread < threads; thread++)
    if (syncs) running.emplace_back(run, thread);
    else run(thread);
}
"""

_C_FUNCTIONS = {"copysign", "fmod", "fma", "pow"} | {
    name for code in elementwise._EMITTERS.values() if isinstance(code, str) for name in re.findall(r"(\w+)\(", code)
}
# It includes no header, since reading <math.h> takes g++ longer than compiling a few kernels.
_CUDA_IN_CPP = """
#define FOR(T, name, builtin) template <class... A> static T name(T x, A... others) { return builtin(x, others...); }
#define MATH(name) FOR(float, name, __builtin_##name##f) FOR(double, name, __builtin_##name)
MATH_FUNCTIONS
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
struct Index { unsigned x; };
extern thread_local Index threadIdx, blockIdx;
void __syncthreads();
// A GPU faults on a misaligned vector. Here it misses its memory, so that the result is wrong.
template <class V> struct Aligned {
  Aligned(void* address) : address(address) {}
  V& operator*() { static V lost; return (unsigned long)address % alignof(V) ? lost : *(V*)address; }
  void* address;
};
template <class... A> static void call(void (*kernel)(A...), void** p) {
  struct InOrder { InOrder(void (*kernel)(A...), A... arguments) { kernel(arguments...); } };
  InOrder{kernel, *(A*)*p++...};
}
""".replace("MATH_FUNCTIONS", " ".join(f"MATH({name})" for name in sorted(_C_FUNCTIONS)))

# In the place of the dialect's two lines of PTX.
_HALVES = """
FUNCTION f32 from_float16(u16 bits) { return __builtin_bit_cast(_Float16, bits); }
FUNCTION u16 to_float16(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }
"""


def _library(source, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernels.so"
        options = ["-std=c++20", "-pthread", "-shared", "-fPIC", "-ffp-contract=off", "-w", "-x", "c++", "-"]
        compiled = subprocess.run(["g++", *options, "-o", path], input=source, capture_output=True, text=True)
        assert compiled.returncode == 0, compiled.stderr
        return ctypes.CDLL(str(path), mode)


@functools.cache
def _launcher():
    return _library(_LAUNCHER, ctypes.RTLD_GLOBAL)


def barriers_passed():
    """By all emulated blocks so far."""
    return ctypes.c_long.in_dll(_launcher(), "barriers_passed").value


class EmulatedCuda(NullDriver):
    """Runs CUDA source as C++, with a thread for each of a block's, and arguments laid out as for cuLaunchKernel."""

    def compile(self, sources):
        _launcher()
        entries = [f'extern "C" void run_{source.name}(void** p) {{ call({source.name}, p); }}' for source in sources]
        dialect = dialects.CUDA.replace(dialects.CUDA_HALVES, _HALVES)
        kernels = (re.sub(r"\*\(GLOBAL (\w+)\*\)&", r"*(Aligned<\1>)&", source.text) for source in sources)
        library = _library("\n".join([_CUDA_IN_CPP, dialect, *kernels, *entries]))
        return [library[f"run_{source.name}"] for source in super().compile(sources)]

    def launch(self, kernel, launch, addresses):
        parameters, syncs = nvrtc.parameters(launch, addresses), "SYNC()" in launch.source.text
        _launcher().launch(kernel, ctypes.c_void_p(parameters.ctypes.data), launch.tasks, launch.threads, syncs)


def emulated_cuda_device(driver=EmulatedCuda, **target):
    return GpuDevice(f"cuda:{next(_numbers)}", driver(**target))
