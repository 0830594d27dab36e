"""What SINGA has in C++: the flags of its build, and the raw tensor with its functions."""

import importlib.util
from collections.abc import Callable, Sequence

import lionet as ln
from lionet._array.operands import as_integer
from lionet._engine.core import device as engine
from lionet.singa import _formulas, _types, device
from lionet.singa._checks import listed
from lionet.singa._errors import ShapeAssertionError
from lionet.singa._handles import BatchNormHandle, ConvHandle, PoolingHandle
from lionet.singa._raw import Operand, Raw, operand, require_raw
from lionet.singa._types import Native

__all__ = [
    "SINGA_VERSION", "USE_CUDA", "USE_CUDNN", "USE_DIST", "USE_DNNL", "USE_OPENCL", "Abs", "AddFloat", "Axpy",
    "BatchNormHandle", "Bernoulli", "Ceil", "ConcatOn", "ConvHandle", "CudnnBatchNormHandle", "CudnnConvHandle",
    "CudnnPoolingHandle", "DefaultTranspose", "DivFloat", "Erf", "Exp", "Floor", "GEFloat", "GTFloat", "Gaussian",
    "LEFloat", "LTFloat", "Log", "Mult", "MultFloat", "NcclIdHolder", "PoolingHandle", "Pow", "PowFloat", "ReLU",
    "Reshape", "Round", "RoundE", "Sigmoid", "Sign", "SliceOn", "SoftMax", "Sqrt", "Square", "SubFloat", "SumAll",
    "Tanh", "Tensor", "Transpose", "Uniform", "VecTensor", "__add__", "__div__", "__mul__", "__sub__", "kFloat16",
    "kFloat32", "kInt",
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


def __getattr__(name: str) -> int:
    if name not in _FLAGS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return int(bool(_FLAGS[name]()))


class NcclIdHolder:
    """Made in a parent, and passed to each `multiprocessing.Process`, whose `DistOpt` finds the others by it."""

    def __init__(self) -> None:
        from lionet._distributed.rendezvous import Rendezvous

        self._rendezvous = Rendezvous()


def _read(x: Raw) -> Native:
    return require_raw(x)._read()


def _unary(function: Callable[[Native], Native]) -> Callable[[Raw], Raw]:
    return lambda x: Raw._of(function(_read(x)), x.device())


def _binary(function: Callable[..., Native]) -> Callable[[Raw, Operand], Raw]:
    return lambda a, b: Raw._of(_types.combine(function, _read(a), operand(b)), a.device())


Abs, Ceil, Erf, Exp, Floor, Log, ReLU = map(_unary, (ln.abs, ln.ceil, ln.erf, ln.exp, ln.floor, ln.log, ln.relu))
Sigmoid, Sign, Sqrt, Square, Tanh = map(_unary, (ln.sigmoid, ln.sign, ln.sqrt, ln.square, ln.tanh))
Round, RoundE, SumAll = map(_unary, (_formulas.round_half_away, ln.round, ln.sum))

__add__, __sub__, __mul__, __div__ = map(_binary, (ln.add, ln.subtract, ln.multiply, ln.divide))
Pow, Mult = _binary(ln.pow), _binary(ln.matmul)
AddFloat, SubFloat, MultFloat, DivFloat, PowFloat = __add__, __sub__, __mul__, __div__, Pow
LTFloat, LEFloat, GTFloat, GEFloat = map(_binary, (ln.less, ln.less_equal, ln.greater, ln.greater_equal))


def Reshape(x: Raw, shape: Sequence[int]) -> Raw:
    return require_raw(x)._reshaped(shape)


def Transpose(x: Raw, perm: Sequence[int]) -> Raw:
    return require_raw(x)._transposed(perm)


def DefaultTranspose(x: Raw) -> Raw:
    return require_raw(x)._transposed()


def SoftMax(x: Raw, axis: int | None = None) -> Raw:
    return Raw._of(_formulas.softmax(_read(x), axis), x.device())


def SliceOn(x: Raw, start: int, end: int, axis: int) -> Raw:
    whole = ln.moveaxis(_read(x), axis, 0)
    if not 0 <= as_integer(start, "the start") < as_integer(end, "the end") <= len(whole):
        raise ShapeAssertionError(f"cannot take {start} to {end} along axis {axis} of shape {x.shape()}")
    return Raw._of(ln.moveaxis(whole[start:end], 0, axis), x.device())


def ConcatOn(xs: Sequence[Raw], axis: int) -> Raw:
    parts = listed(xs)
    return Raw._of(ln.concat([_read(x) for x in parts], axis), parts[0].device())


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
