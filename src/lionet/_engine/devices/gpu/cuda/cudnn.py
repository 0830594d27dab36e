"""Convolution by cuDNN 9. The constants are from cudnn_graph.h and cudnn_cnn.h."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_float, c_int, c_size_t, c_void_p
from functools import cached_property
from typing import NamedTuple

from lionet._engine.core import DType, Shape, dtypes
from lionet._engine.devices.gpu.cuda import binding
from lionet._engine.devices.gpu.cuda.driver import CudaDriver
from lionet._engine.devices.gpu.library import Library, NotSupportedError, Routine
from lionet._engine.graph.loop_body import Fusion
from lionet._engine.ops.conv import Conv, ConvInputGrad, ConvOp, ConvWeightGrad

_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 9}
_NHWC, _CROSS_CORRELATION, _DEFAULT_MATH, _TENSOR_OP_MATH, _FMA_MATH = 1, 1, 0, 1, 3
# The kinds of NOT_SUPPORTED, except those of a broken installation.
_UNSUPPORTED = 3000, 3001, 3002, 3003, 3004, 3007, 3010, 3011, 3012
# The other algorithms are Winograd's and the FFT, which carry NaNs and rounding errors out of their windows.
_GEMM_ALGORITHMS = {"Forward": (0, 1, 2, 3), "BackwardData": (0, 1), "BackwardFilter": (0, 1, 3)}
MAX_WORKSPACE_BYTES = 256 << 20
CANDIDATES = 16


class _Direction(NamedTuple):
    name: str  # as in cuDNN's functions
    order: tuple[int, int]  # of our two operands among its arguments
    weight: int  # which of our operands and result is the weight


_DIRECTIONS = {
    Conv: _Direction("Forward", (0, 1), 1),
    ConvInputGrad: _Direction("BackwardData", (1, 0), 1),
    ConvWeightGrad: _Direction("BackwardFilter", (0, 1), 2),
}


class AlgorithmPerf(ctypes.Structure):
    """cudnnConvolutionFwdAlgoPerf_t, whose layout the backward directions share."""

    _fields_ = (
        *(("algorithm", c_int), ("status", c_int), ("time", c_float), ("memory", c_size_t)),
        *(("is_deterministic", c_int), ("math", c_int), ("reserved", c_int * 3)),
    )


def load() -> binding.Binding:
    return binding.load("cudnn", "cudnnGetErrorString", _UNSUPPORTED, ("graph", "ops", "cnn"))


def describe_tensor(call: binding.Binding, shape: Shape, dtype: DType, *, is_weight: bool) -> c_void_p:
    descriptor = call.create("cudnnCreateFilterDescriptor" if is_weight else "cudnnCreateTensorDescriptor")
    if is_weight:
        call("cudnnSetFilter4dDescriptor", descriptor, _TYPES[dtype], _NHWC, *shape)
    else:
        call("cudnnSetTensor4dDescriptor", descriptor, _NHWC, _TYPES[dtype], *shape)
    return descriptor


def describe_convolution(call: binding.Binding, op: ConvOp, dtype: DType) -> c_void_p:
    descriptor, window = call.create("cudnnCreateConvolutionDescriptor"), op.window
    geometry = *window.before, *window.stride, *window.dilation
    call("cudnnSetConvolution2dDescriptor", descriptor, *geometry, _CROSS_CORRELATION, _TYPES[dtypes.working(dtype)])
    call("cudnnSetConvolutionGroupCount", descriptor, op.groups)
    # The default rounds float32 to TF32 for the tensor cores, which is exact only for a wide op's widened operands.
    math = _TENSOR_OP_MATH if dtype in dtypes.HALVES else _DEFAULT_MATH if op.wide else _FMA_MATH
    call("cudnnSetConvolutionMathType", descriptor, math)
    return descriptor


def choose_algorithm(call: binding.Binding, direction: str, described: Sequence[c_void_p]) -> tuple[int, int]:
    """The best that uses no transform, is deterministic and fits, with the bytes of its workspace.

    Candidates may be meant for another math type than ours, so each is asked about again.
    """
    name = f"cudnnGetConvolution{direction}"
    candidates, count, nbytes = (AlgorithmPerf * CANDIDATES)(), c_int(), c_size_t()
    call(f"{name}Algorithm_v7", *described, CANDIDATES, ctypes.byref(count), candidates)
    for each in candidates[: count.value]:
        if not each.status and each.is_deterministic and each.algorithm in _GEMM_ALGORITHMS[direction]:
            with suppress(NotSupportedError):
                call(f"{name}WorkspaceSize", *described, each.algorithm, ctypes.byref(nbytes))
                if nbytes.value <= MAX_WORKSPACE_BYTES:
                    return each.algorithm, nbytes.value
    raise NotSupportedError("cuDNN has no deterministic, direct algorithm whose workspace fits")


class CuDNN(Library):
    name = "cuDNN"
    op = ConvOp

    def __init__(self, driver: CudaDriver) -> None:
        self.driver = driver

    def is_installed(self) -> bool:
        return bool(load())

    @property
    def version(self) -> str:
        return load().version

    @cached_property
    def _handle(self) -> c_void_p:
        call = load()
        with self.driver.calling("opening cuDNN"):
            handle = call.create("cudnnCreate")
            call("cudnnSetStream", handle, c_void_p(self.driver.stream.ptr))
        return handle

    def prepare(self, problem: Fusion) -> Routine | None:
        op, call, dtype = problem.op, load(), problem.epilogue.dtype
        assert isinstance(op, ConvOp)
        bodies = (*problem.operands, problem.epilogue)
        if op.window.before != op.window.after or any(each.size >> 31 for each in bodies):
            return None
        direction, handle, convolution = _DIRECTIONS[type(op)], self._handle, describe_convolution(call, op, dtype)
        tensors = [describe_tensor(call, x.shape, dtype, is_weight=n == direction.weight) for n, x in enumerate(bodies)]
        first, second = direction.order
        described = handle, tensors[first], tensors[second], convolution, tensors[2]
        with self.driver.calling("cuDNN"):
            algorithm, nbytes = choose_algorithm(call, direction.name, described)
        one, zero = binding.one_and_zero(dtype)

        def convolve(a: int, b: int, result: int, workspace: int) -> None:
            operands = [each for n in direction.order for each in (tensors[n], c_void_p((a, b)[n]))]
            method = convolution, algorithm, c_void_p(workspace), c_size_t(nbytes)
            output = tensors[2], c_void_p(result)
            with self.driver.calling("cuDNN"):
                call(f"cudnnConvolution{direction.name}", handle, one, *operands, *method, zero, *output)

        return Routine(convolve, nbytes)
