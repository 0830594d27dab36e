"""Lionet: deep learning in pure Python, compiled for the processor that it runs on."""

# isort: skip_file  (which would give each `name as name` a statement of its own)

import importlib as _importlib
import typing as _typing
from math import inf as inf
from math import nan as nan
from math import pi as pi

from lionet import init as init
from lionet import losses as losses
from lionet import metrics as metrics
from lionet import nn as nn
from lionet import optim as optim
from lionet import random as random
from lionet._array import writing as _writing  # noqa: F401  (Tensor's methods need it)
from lionet._array.creation import arange as arange
from lionet._array.creation import asarray as asarray
from lionet._array.creation import astype as astype
from lionet._array.creation import eye as eye
from lionet._array.creation import from_dlpack as from_dlpack
from lionet._array.creation import full as full
from lionet._array.creation import full_like as full_like
from lionet._array.creation import linspace as linspace
from lionet._array.creation import ones as ones
from lionet._array.creation import ones_like as ones_like
from lionet._array.creation import tensor as tensor
from lionet._array.creation import zeros as zeros
from lionet._array.creation import zeros_like as zeros_like
from lionet._array.einsum import einsum as einsum
from lionet._array.elementwise import abs as abs
from lionet._array.elementwise import add as add
from lionet._array.elementwise import atan2 as atan2
from lionet._array.elementwise import bitwise_and as bitwise_and
from lionet._array.elementwise import bitwise_invert as bitwise_invert
from lionet._array.elementwise import bitwise_left_shift as bitwise_left_shift
from lionet._array.elementwise import bitwise_or as bitwise_or
from lionet._array.elementwise import bitwise_right_shift as bitwise_right_shift
from lionet._array.elementwise import bitwise_xor as bitwise_xor
from lionet._array.elementwise import ceil as ceil
from lionet._array.elementwise import clip as clip
from lionet._array.elementwise import copysign as copysign
from lionet._array.elementwise import divide as divide
from lionet._array.elementwise import equal as equal
from lionet._array.elementwise import floor as floor
from lionet._array.elementwise import floor_divide as floor_divide
from lionet._array.elementwise import greater as greater
from lionet._array.elementwise import greater_equal as greater_equal
from lionet._array.elementwise import hypot as hypot
from lionet._array.elementwise import isclose as isclose
from lionet._array.elementwise import isfinite as isfinite
from lionet._array.elementwise import isinf as isinf
from lionet._array.elementwise import isnan as isnan
from lionet._array.elementwise import less as less
from lionet._array.elementwise import less_equal as less_equal
from lionet._array.elementwise import log2 as log2
from lionet._array.elementwise import log10 as log10
from lionet._array.elementwise import logaddexp as logaddexp
from lionet._array.elementwise import logical_and as logical_and
from lionet._array.elementwise import logical_not as logical_not
from lionet._array.elementwise import logical_or as logical_or
from lionet._array.elementwise import logical_xor as logical_xor
from lionet._array.elementwise import maximum as maximum
from lionet._array.elementwise import minimum as minimum
from lionet._array.elementwise import multiply as multiply
from lionet._array.elementwise import nan_to_num as nan_to_num
from lionet._array.elementwise import negative as negative
from lionet._array.elementwise import not_equal as not_equal
from lionet._array.elementwise import positive as positive
from lionet._array.elementwise import pow as pow
from lionet._array.elementwise import reciprocal as reciprocal
from lionet._array.elementwise import relu as relu
from lionet._array.elementwise import remainder as remainder
from lionet._array.elementwise import round as round
from lionet._array.elementwise import sign as sign
from lionet._array.elementwise import square as square
from lionet._array.elementwise import subtract as subtract
from lionet._array.elementwise import trunc as trunc
from lionet._array.elementwise import where as where
from lionet._array.functions import *  # noqa: F403
from lionet._array.indexing import nonzero as nonzero
from lionet._array.indexing import one_hot as one_hot
from lionet._array.indexing import take as take
from lionet._array.indexing import take_along_axis as take_along_axis
from lionet._array.linalg import dot as dot
from lionet._array.linalg import matmul as matmul
from lionet._array.linalg import outer as outer
from lionet._array.linalg import tensordot as tensordot
from lionet._array.linalg import trace as trace
from lionet._array.linalg import vecdot as vecdot
from lionet._array.linalg import vector_norm as vector_norm
from lionet._array.scattering import index_add as index_add
from lionet._array.scattering import scatter_add as scatter_add
from lionet._array.shapes import broadcast_arrays as broadcast_arrays
from lionet._array.shapes import broadcast_to as broadcast_to
from lionet._array.shapes import concat as concat
from lionet._array.shapes import diag as diag
from lionet._array.shapes import diagonal as diagonal
from lionet._array.shapes import expand_dims as expand_dims
from lionet._array.shapes import flatten as flatten
from lionet._array.shapes import flip as flip
from lionet._array.shapes import meshgrid as meshgrid
from lionet._array.shapes import moveaxis as moveaxis
from lionet._array.shapes import pad as pad
from lionet._array.shapes import repeat as repeat
from lionet._array.shapes import reshape as reshape
from lionet._array.shapes import roll as roll
from lionet._array.shapes import split as split
from lionet._array.shapes import squeeze as squeeze
from lionet._array.shapes import stack as stack
from lionet._array.shapes import swapaxes as swapaxes
from lionet._array.shapes import tile as tile
from lionet._array.shapes import transpose as transpose
from lionet._array.shapes import tril as tril
from lionet._array.shapes import triu as triu
from lionet._array.shapes import unstack as unstack
from lionet._array.statistics import all as all
from lionet._array.statistics import allclose as allclose
from lionet._array.statistics import any as any
from lionet._array.statistics import argmax as argmax
from lionet._array.statistics import argmin as argmin
from lionet._array.statistics import argsort as argsort
from lionet._array.statistics import array_equal as array_equal
from lionet._array.statistics import count_nonzero as count_nonzero
from lionet._array.statistics import cumprod as cumprod
from lionet._array.statistics import cumsum as cumsum
from lionet._array.statistics import diff as diff
from lionet._array.statistics import log_softmax as log_softmax
from lionet._array.statistics import logsumexp as logsumexp
from lionet._array.statistics import max as max
from lionet._array.statistics import mean as mean
from lionet._array.statistics import min as min
from lionet._array.statistics import prod as prod
from lionet._array.statistics import softmax as softmax
from lionet._array.statistics import sort as sort
from lionet._array.statistics import std as std
from lionet._array.statistics import sum as sum
from lionet._array.statistics import topk as topk
from lionet._array.statistics import unique as unique
from lionet._array.statistics import var as var
from lionet._autocast import autocast as autocast
from lionet._autograd import custom_grad as custom_grad
from lionet._autograd import grad as grad
from lionet._autograd import no_grad as no_grad
from lionet._compile.function import compile as compile
from lionet._engine import devices as _devices  # noqa: F401  (registers them)
from lionet._engine.core.dtypes import bfloat16 as bfloat16
from lionet._engine.core.dtypes import bool_ as _bool
from lionet._engine.core.dtypes import float16 as float16
from lionet._engine.core.dtypes import float32 as float32
from lionet._engine.core.dtypes import float64 as float64
from lionet._engine.core.dtypes import int32 as int32
from lionet._engine.core.dtypes import int64 as int64
from lionet._engine.core.dtypes import uint8 as uint8
from lionet._engine.core.tensor import Tensor as Tensor
from lionet._host import accelerate as _accelerate
from lionet._host import tracebacks as _tracebacks
from lionet._host.errors import ArgumentError as ArgumentError
from lionet._host.errors import BoundsError as BoundsError
from lionet._host.errors import CaptureError as CaptureError
from lionet._host.errors import DataError as DataError
from lionet._host.errors import DeviceError as DeviceError
from lionet._host.errors import DistributedError as DistributedError
from lionet._host.errors import DTypeError as DTypeError
from lionet._host.errors import GradientError as GradientError
from lionet._host.errors import LionetError as LionetError
from lionet._host.errors import MissingExtraError as MissingExtraError
from lionet._host.errors import OutOfMemoryError as OutOfMemoryError
from lionet._host.errors import RecompileWarning as RecompileWarning
from lionet._host.errors import ShapeError as ShapeError
from lionet._host.errors import UnsupportedError as UnsupportedError
from lionet._profile import Profile as Profile
from lionet._profile import draw as draw
from lionet._profile import profile as profile
from lionet._torch import from_torch as from_torch
from lionet.random import seed as seed

__version__ = "0.2.0"

bool = _bool

_accelerate.register_backend_name()
_tracebacks.install_hook()

# NumPy's other names for the same functions
concatenate = concat
permute_dims = transpose
power = pow

# The larger parts are imported at their first use, which keeps `import lionet` quick.
if _typing.TYPE_CHECKING:
    from lionet import caffe as caffe
    from lionet import data as data
    from lionet import distributed as distributed
    from lionet import onnx as onnx
    from lionet import singa as singa
    from lionet import zoo as zoo
    from lionet._checkpoint.tensors import load as load
    from lionet._checkpoint.tensors import load_metadata as load_metadata
    from lionet._checkpoint.tensors import save as save
    from lionet._inference.saved_model import open_model as open_model
    from lionet._training.callbacks import Callback as Callback
    from lionet._training.callbacks import Run as Run
    from lionet._training.fit import fit as fit
    from lionet._training.progress import Report as Report
else:
    _LAZY_MODULES = ("caffe", "data", "distributed", "onnx", "singa", "zoo")
    _LAZY_MEMBERS = {
        "load": "_checkpoint.tensors",
        "load_metadata": "_checkpoint.tensors",
        "save": "_checkpoint.tensors",
        "open_model": "_inference.saved_model",
        "Callback": "_training.callbacks",
        "Run": "_training.callbacks",
        "fit": "_training.fit",
        "Report": "_training.progress",
    }

    # Type checkers go by `import name as name`.
    __all__ = sorted(name for name in (*globals(), *_LAZY_MEMBERS, "data", "zoo") if not name.startswith("_"))

    def __getattr__(name: str) -> object:
        if name in _LAZY_MODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name in _LAZY_MEMBERS:
            member = getattr(_importlib.import_module(f"{__name__}.{_LAZY_MEMBERS[name]}"), name)
            return globals().setdefault(name, member)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
