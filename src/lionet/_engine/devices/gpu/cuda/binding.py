"""NVIDIA's libraries through ctypes. CuPy has no cuDNN, and refuses to call cuBLAS while a graph is captured."""

import ctypes
import functools
from collections.abc import Collection
from ctypes import c_double, c_float, c_void_p
from typing import Any

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.library import NotSupportedError
from lionet._host.errors import DeviceError
from lionet._host.extras import require


class Binding:
    """A library whose functions give a status. Pointers and 64-bit numbers must be passed in their ctypes."""

    def __init__(self, library: ctypes.CDLL, explain: str, unsupported: Collection[int]) -> None:
        """`explain` names the function that gives a status's message. `unsupported` ones raise NotSupportedError."""
        self._library, self._unsupported = library, unsupported
        self._explain = library[explain]
        self._explain.restype = ctypes.c_char_p

    def __call__(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            kind = NotSupportedError if status in self._unsupported else DeviceError
            raise kind(f"{name} failed with {self._explain(status).decode()}")

    def create(self, name: str) -> c_void_p:
        handle = c_void_p()
        self(name, ctypes.byref(handle))
        return handle


@functools.cache
def load(name: str, explain: str, unsupported: Collection[int]) -> Binding | None:
    """A library from NVIDIA's wheels or from the system."""
    pathfinder = require("cuda.pathfinder", "cuda", "a CUDA device")
    try:
        return Binding(ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib(name).abs_path), explain, unsupported)
    except (RuntimeError, OSError, AttributeError):
        return None


def one_and_zero(dtype: DType) -> tuple[Any, Any]:
    """BLAS's alpha and beta, in the type in which both libraries accumulate."""
    number = c_double if dtype == dtypes.float64 else c_float
    return ctypes.pointer(number(1)), ctypes.pointer(number(0))
