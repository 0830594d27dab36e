"""Stand-ins for cuBLAS and cuDNN, which carry out Lionet's calls in NumPy, as the libraries' headers describe them.

They work on the memory of an emulated CUDA device. They show that the arguments mean what they should, and nothing
about the libraries themselves.
"""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from support import gpu

import lionet as ln
from lionet._engine.devices.gpu.cuda import binding
from lionet._engine.devices.gpu.cuda.cublas import CuBLAS
from lionet._engine.devices.gpu.cuda.cudnn import CuDNN
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvWeightGrad
from lionet._engine.ops.window import Window

CUDA_TYPES = {0: ln.float32, 1: ln.float64, 2: ln.float16, 14: ln.bfloat16}  # cudaDataType
CUDNN_TYPES = {0: ln.float32, 1: ln.float64, 2: ln.float16, 9: ln.bfloat16}  # cudnnDataType_t
MATH_TYPES = {0: "TF32", 1: "tensor op", 3: "FMA"}  # cudnnMathType_t


def array_at(pointer, dtype, shape, strides):
    extent = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_char * (extent * dtype.itemsize)).from_address(pointer.value)
    return np.ndarray(shape, dtype, memory, strides=[stride * dtype.itemsize for stride in strides])


class NumPyNvidia:
    """Both libraries' functions. `calls` has the name and the types of each product."""

    version = ""  # so that no verdict is cached

    def __init__(self):
        self.calls, self._descriptors = [], []

    def create(self, name):
        self._descriptors.append(SimpleNamespace())
        return ctypes.c_void_p(len(self._descriptors))

    def __call__(self, name, *arguments):
        if name == "cublasGemmStridedBatchedEx":
            self._gemm(*arguments[1:])
        elif name.startswith("cudnnConvolution"):
            self._convolve(name.removeprefix("cudnnConvolution"), *arguments[1:])
        elif name.endswith("Algorithm_v7"):
            arguments[-2]._obj.value, arguments[-1][0].is_deterministic = 1, 1
        elif name.startswith("cudnnSet"):
            vars(self._described(arguments[0]))[name.removeprefix("cudnnSet")] = arguments[1:]

    def _described(self, handle):
        return self._descriptors[handle.value - 1]

    def _gemm(self, transposes_a, transposes_b, m, n, k, alpha, *others):
        a, b, beta, c, (count, compute, _) = others[:4], others[4:8], others[8], others[9:13], others[13:]

        def column_major(pointer, kind, leading, stride, rows, columns):
            assert leading >= rows
            return array_at(pointer, CUDA_TYPES[kind], (count, rows, columns), (stride.value, 1, leading))

        a = column_major(*a, k, m).mT if transposes_a else column_major(*a, m, k)
        b = column_major(*b, n, k).mT if transposes_b else column_major(*b, k, n)
        c = column_major(*c, m, n)
        assert (alpha[0], beta[0], compute) == (1, 0, 70 if a.dtype == ln.float64 else 68)
        assert a.dtype == b.dtype and c.dtype in (a.dtype, ln.float32)
        with np.errstate(all="ignore"):
            c[...] = a.astype(float) @ b.astype(float)
        self.calls.append(("gemm", a.dtype, c.dtype, count))

    def _tensor(self, handle, pointer):
        described = self._described(handle)
        if hasattr(described, "Filter4dDescriptor"):
            kind, layout, *shape = described.Filter4dDescriptor
        else:
            layout, kind, *shape = described.Tensor4dDescriptor
        _, channels, height, width = shape
        assert layout == 1  # NHWC
        return array_at(pointer, CUDNN_TYPES[kind], shape, (height * width * channels, 1, width * channels, channels))

    def _convolve(self, direction, alpha, *others):
        a, b, result = self._tensor(*others[:2]), self._tensor(*others[2:4]), self._tensor(*others[-2:])
        settings, beta = self._described(others[4]), others[-3]
        *geometry, mode, compute = settings.Convolution2dDescriptor
        assert (alpha[0], beta[0], mode, CUDNN_TYPES[compute]) == (1, 0, 1, ln.float32)
        assert a.dtype == b.dtype == result.dtype
        padding, stride, dilation = zip(geometry[::2], geometry[1::2], strict=True)
        weight = {"Forward": b, "BackwardData": a, "BackwardFilter": result}[direction]
        window = Window(weight.shape[2:], stride=stride, before=padding, after=padding, dilation=dilation)
        (groups,), math = settings.ConvolutionGroupCount, MATH_TYPES[settings.ConvolutionMathType[0]]
        self.calls.append((direction, a.dtype, math))
        if math == "TF32":
            a, b = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (a, b))
        a, b = a.astype(float), b.astype(float)
        if direction == "BackwardData":
            result[...] = ConvInputGrad(window, groups, result.shape[2:]).reference(b, a)
        else:
            result[...] = (Conv if direction == "Forward" else ConvWeightGrad)(window, groups).reference(a, b)


def device_with_libraries(monkeypatch):
    """An emulated CUDA device on which the stand-ins take even small products, and the list of their calls."""
    device, libraries = gpu.emulated_cuda_device(max_threads=32), NumPyNvidia()
    monkeypatch.setattr(binding, "load", lambda *_: libraries)
    driver = device.driver
    driver.stream, driver.calling = SimpleNamespace(ptr=1), nullcontext
    driver.libraries = [CuBLAS(driver), CuDNN(driver)]
    for library in driver.libraries:
        library.min_flops = 0
    return device, libraries.calls


def calls_of(function, arguments, calls):
    """A compiled function's results, and the calls that it makes once the libraries have been tried."""
    function(*arguments)
    calls.clear()
    return function(*arguments), list(calls)
