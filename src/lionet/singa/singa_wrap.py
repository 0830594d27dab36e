"""What SINGA has in C++: the flags of its build, and the raw tensor with its functions."""

import importlib.util
import re
from collections.abc import Callable, Sequence

import lionet as ln
from lionet._array.operands import as_integer
from lionet._engine.core import device as engine
from lionet.singa import _formulas, _types, device
from lionet.singa._checks import listed, require_shapes
from lionet.singa._errors import MissingAttributeError, ShapeAssertionError
from lionet.singa._handles import BatchNormHandle, ConvHandle, PoolingHandle
from lionet.singa._raw import Operand, Raw, moved, number, operand, require_raw
from lionet.singa._types import Native

__all__ = [
    "SINGA_VERSION", "USE_CUDA", "USE_CUDNN", "USE_DIST", "USE_DNNL", "USE_OPENCL", "Abs", "Acos", "Acosh", "AddColumn",
    "AddColumnWithScale", "AddFloat", "AddRow", "AddRowWithScale", "Asin", "Asinh", "Atan", "Atanh", "Average", "Axpy",
    "BatchNormHandle", "Bernoulli", "Ceil", "ConcatOn", "Contiguous", "ConvHandle", "CopyDataToFrom", "Cos", "Cosh",
    "CudnnBatchNormHandle", "CudnnConvHandle", "CudnnPoolingHandle", "DefaultTranspose", "DivColumn", "DivFloat",
    "DivRow", "EQFloat", "Erf", "Exp", "Floor", "GEFloat", "GTFloat", "Gaussian", "LEFloat", "LTFloat", "Log", "Mult",
    "MultColumn", "MultFloat", "MultRow", "MultWithRet", "MultWithScale", "NcclIdHolder", "Platform", "PoolingHandle",
    "Pow", "PowFloat", "ReLU", "ReLUBackward", "Reshape", "Round", "RoundE", "Sigmoid", "Sign", "Sin", "Sinh",
    "SliceOn", "SoftMax", "SoftMaxBackward", "Sqrt", "Square", "SubColumn", "SubFloat", "SubRow", "Sum", "SumAll",
    "SumAsFloat", "SumColumns", "SumRows", "Tan", "Tanh", "Tensor", "Transpose", "Uniform", "VecTensor", "__add__",
    "__div__", "__eq__", "__ge__", "__gt__", "__le__", "__lt__", "__mul__", "__sub__", "kFloat16", "kFloat32", "kInt",
]  # fmt: skip

SINGA_VERSION = 5100
USE_CUDA: int
USE_CUDNN: int
USE_DIST: int
USE_OPENCL: int
USE_DNNL = 1  # which tells programs that the CPU has convolutions
kFloat32, kFloat16, kInt = _types.float32, _types.float16, _types.int32

Tensor = Raw
VecTensor = list
CudnnBatchNormHandle, CudnnConvHandle, CudnnPoolingHandle = BatchNormHandle, ConvHandle, PoolingHandle

# Found when they are asked for, since looking for a GPU takes time.
_FLAGS: dict[str, Callable[[], object]] = {
    "USE_CUDA": device._count_gpus,
    "USE_CUDNN": device._count_gpus,
    "USE_OPENCL": lambda: engine.count_devices("opencl"),
    "USE_DIST": lambda: device._count_gpus() and importlib.util.find_spec("mpi4py"),  # programs take it to imply CUDA
}
_INTERNALS = re.compile(r"(Cpu|Gpu)(Conv|Pooling|BatchNorm|RNN)\w+|CudnnRNNHandle")


def __getattr__(name: str) -> int:
    if _INTERNALS.fullmatch(name):
        raise MissingAttributeError(
            f"Lionet leaves out SINGA's kernels such as singa_wrap.{name}. Call autograd.conv2d, pooling_2d, "
            "batchnorm_2d or layer.CudnnRNN, and for their gradients the result's creator.backward"
        )
    if name not in _FLAGS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return int(bool(_FLAGS[name]()))


class NcclIdHolder:
    """Made in a parent, and passed to each `multiprocessing.Process`, whose `DistOpt` finds the others by it."""

    def __init__(self) -> None:
        from lionet._distributed.rendezvous import Rendezvous

        self._rendezvous = Rendezvous()


class Platform:
    """The functions of `device`, by their names in C++."""

    GetDefaultDevice = staticmethod(device.get_default_device)
    GetNumGPUs = staticmethod(device._count_gpus)
    GetGPUIDs = staticmethod(device.get_gpu_ids)
    GetGPUMemSize = staticmethod(device.get_gpu_mem_size)
    DeviceQuery = staticmethod(device.device_query)
    CreateCudaGPUs = staticmethod(device.create_cuda_gpus)
    CreateCudaGPUsOn = staticmethod(device.create_cuda_gpus_on)
    GetNumOpenclPlatforms = staticmethod(device.get_num_opencl_platforms)
    GetNumOpenclDevices = staticmethod(device.get_num_opencl_devices)
    GetDefaultOpenclDevice = staticmethod(device.create_opencl_device)


def _read(x: Raw) -> Native:
    return require_raw(x)._read()


def _unary(function: Callable[[Native], Native]) -> Callable[[Raw], Raw]:
    return lambda x: Raw._of(function(_read(x)), x.device())


def _binary(function: Callable[..., Native]) -> Callable[[Raw, Operand], Raw]:
    return lambda a, b: Raw._of(_types.combine(function, _read(a), operand(b)), a.device())


Abs, Ceil, Erf, Exp, Floor, Log, ReLU = map(_unary, (ln.abs, ln.ceil, ln.erf, ln.exp, ln.floor, ln.log, ln.relu))
Sigmoid, Sign, Sqrt, Square, Tanh = map(_unary, (ln.sigmoid, ln.sign, ln.sqrt, ln.square, ln.tanh))
Round, RoundE, SumAll = map(_unary, (_formulas.round_half_away, ln.round, ln.sum))
Sin, Cos, Tan, Asin, Acos, Atan = map(_unary, (ln.sin, ln.cos, ln.tan, ln.asin, ln.acos, ln.atan))
Sinh, Cosh, Asinh, Acosh, Atanh = map(_unary, (ln.sinh, ln.cosh, ln.asinh, ln.acosh, ln.atanh))

__add__, __sub__, __mul__, __div__ = map(_binary, (ln.add, ln.subtract, ln.multiply, ln.divide))
Pow, Mult = _binary(ln.pow), _binary(ln.matmul)
AddFloat, SubFloat, MultFloat, DivFloat, PowFloat = __add__, __sub__, __mul__, __div__, Pow
__lt__, __le__, __gt__, __ge__, __eq__ = map(_binary, (ln.less, ln.less_equal, ln.greater, ln.greater_equal, ln.equal))
LTFloat, LEFloat, GTFloat, GEFloat, EQFloat = __lt__, __le__, __gt__, __ge__, __eq__


def ReLUBackward(dy: Raw, x: Raw) -> Raw:
    return Raw._of(ln.where(_read(x) > 0, _read(dy), 0), dy.device())


def Sum(x: Raw, axis: int) -> Raw:
    return Raw._of(_read(x).sum(axis), x.device())


def Average(x: Raw, axis: int) -> Raw:
    return Raw._of(_read(x).mean(axis), x.device())


def SumAsFloat(x: Raw) -> float:
    return float(_read(x).astype(ln.float32).sum())


def Contiguous(x: Raw) -> Raw:
    return Reshape(x, require_raw(x).shape())


def Reshape(x: Raw, shape: Sequence[int]) -> Raw:
    return require_raw(x)._reshaped(shape)


def Transpose(x: Raw, perm: Sequence[int]) -> Raw:
    return require_raw(x)._transposed(perm)


def DefaultTranspose(x: Raw) -> Raw:
    return require_raw(x)._transposed()


def SoftMax(x: Raw, axis: int | None = None) -> Raw:
    return Raw._of(_formulas.softmax(_read(x), axis), x.device())


def SoftMaxBackward(dy: Raw, axis: int, y: Raw) -> Raw:
    """The gradient for x, given y = SoftMax(x, axis)."""
    grad, probabilities = _read(dy), _read(y)
    require_shapes(grad.size == probabilities.size, "a gradient must be like its softmax", grad, probabilities)
    return Raw._of(_formulas.softmax_gradient(grad.reshape(y.shape()), probabilities, axis), y.device())


def SliceOn(x: Raw, start: int, end: int, axis: int) -> Raw:
    whole = ln.moveaxis(_read(x), axis, 0)
    if not 0 <= as_integer(start, "the start") < as_integer(end, "the end") <= len(whole):
        raise ShapeAssertionError(f"cannot take {start} to {end} along axis {axis} of shape {x.shape()}")
    return Raw._of(ln.moveaxis(whole[start:end], 0, axis), x.device())


def ConcatOn(xs: Sequence[Raw], axis: int) -> Raw:
    parts = listed(xs)
    return Raw._of(ln.concat([_read(x) for x in parts], axis), parts[0].device())


# In place


def CopyDataToFrom(dst: Raw, src: Raw, count: int, dst_offset: int = 0, src_offset: int = 0) -> None:
    """Copy `count` elements, counted as if both tensors were flat."""
    for x, offset in ((dst, dst_offset), (src, src_offset)):
        if not 0 <= as_integer(offset, "an offset") <= offset + as_integer(count, "the size") <= require_raw(x).Size():
            raise ShapeAssertionError(f"shape {x.shape()} has no {count} elements from {offset} on")
    flat = _read(dst).flatten()
    flat[dst_offset : dst_offset + count] = moved(_read(src).flatten()[src_offset : src_offset + count], flat.device)
    dst._write(flat)


def MultWithScale(alpha: float, A: Raw, B: Raw, beta: float, C: Raw) -> None:
    """C = alpha * AB + beta * C."""
    result = number(alpha) * (_read(A) @ _read(B))
    if number(beta):
        result += number(beta) * _read(C).reshape(result.shape)
    require_raw(C)._write(result)


def MultWithRet(A: Raw, B: Raw, C: Raw) -> None:
    require_raw(C).CopyData(Mult(A, B))


def _along(v: Raw, M: Raw, axis: int) -> Native:
    """The elements of `v`, laid along one axis of a matrix: 1 for a row, and 0 for a column."""
    shape = require_raw(M).shape()
    if len(shape) != 2 or require_raw(v).Size() != shape[axis]:
        raise ShapeAssertionError(f"shape {_read(v).shape} is no {'row' if axis else 'column'} of shape {shape}")
    return _read(v).reshape((1, -1) if axis else (-1, 1))


def _for_rows_and_columns(function: Callable[..., Native]) -> list[Callable[[Raw, Raw], None]]:
    """Two functions of (v, M), which combine each row, or each column, of the matrix M with v."""

    def along(axis: int) -> Callable[[Raw, Raw], None]:
        return lambda v, M: require_raw(M)._write(_types.combine(function, _read(M), _along(v, M, axis)))

    return [along(1), along(0)]


AddRow, AddColumn = _for_rows_and_columns(ln.add)
SubRow, SubColumn = _for_rows_and_columns(ln.subtract)
MultRow, MultColumn = _for_rows_and_columns(ln.multiply)
DivRow, DivColumn = _for_rows_and_columns(ln.divide)


def AddRowWithScale(alpha: float, beta: float, v: Raw, M: Raw) -> None:
    """Make each row of `M` alpha * v + beta * itself."""
    require_raw(M)._write(number(alpha) * _along(v, M, 1) + number(beta) * _read(M))


def AddColumnWithScale(alpha: float, beta: float, v: Raw, M: Raw) -> None:
    require_raw(M)._write(number(alpha) * _along(v, M, 0) + number(beta) * _read(M))


def SumRows(M: Raw, v: Raw) -> None:
    """Write the sum of the rows to `v`."""
    require_raw(v).CopyData(Sum(M, 0))


def SumColumns(M: Raw, v: Raw) -> None:
    require_raw(v).CopyData(Sum(M, 1))


def Gaussian(mean: float, std: float, x: Raw) -> None:
    require_raw(x)._fill(ln.random.normal, mean=mean, std=std)


def Uniform(low: float, high: float, x: Raw) -> None:
    require_raw(x)._fill(ln.random.uniform, low=low, high=high)


def Bernoulli(p: float, x: Raw) -> None:
    require_raw(x)._fill(ln.random.bernoulli, p=p)


def Axpy(alpha: Operand, x: Raw, y: Raw) -> None:
    """y += alpha * x, where `alpha` is a number or a raw tensor of one element."""
    y = require_raw(y)
    y += __mul__(x, alpha)
