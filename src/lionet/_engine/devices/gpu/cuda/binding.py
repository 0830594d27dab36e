"""NVIDIA's libraries through ctypes. CuPy has no cuDNN, and refuses to call cuBLAS while a graph is captured."""

import ctypes
import functools
import importlib
from collections.abc import Collection
from ctypes import c_double, c_float, c_int, c_void_p
from pathlib import Path
from typing import Any

from lionet._engine.core import DType, dtypes
from lionet._engine.devices.gpu.library import NotSupportedError
from lionet._host.errors import DeviceError
from lionet._host.extras import install_hint


class Binding:
    """A library whose functions give a status. Pointers and 64-bit numbers must be passed in their ctypes."""

    def __init__(self, name: str, library: ctypes.CDLL, explain: str, unsupported: Collection[int]) -> None:
        """`explain` names the function that gives a status's message. `unsupported` ones raise NotSupportedError."""
        self._library, self._unsupported = library, unsupported
        self._explain = library[explain]
        self._explain.restype = ctypes.c_char_p
        numbers = [c_int() for _ in range(3)]
        for kind, number in enumerate(numbers):  # the major version, the minor one and the patch level
            self(f"{name}GetProperty", kind, ctypes.byref(number))
        self.version = ".".join(str(number.value) for number in numbers)

    def __call__(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            kind = NotSupportedError if status in self._unsupported else DeviceError
            raise kind(f"{name} failed with {self._explain(status).decode()}")

    def create(self, name: str) -> c_void_p:
        handle = c_void_p()
        self(name, ctypes.byref(handle))
        return handle


@functools.cache
def load(name: str, explain: str, unsupported: Collection[int], parts: Collection[str] = ()) -> Binding:
    """A library from NVIDIA's wheels or from the system.

    Its `parts` are libraries beside it, which it would load at their first use, and abort the process if it could not.
    """
    try:
        path = Path(importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name).abs_path)
        for part in parts:
            ctypes.CDLL(str(path.with_name(path.name.replace(name, f"{name}_{part}"))))
        return Binding(name, ctypes.CDLL(str(path)), explain, unsupported)
    except Exception as error:  # whose type depends on the pathfinder's version
        raise not_loaded(error) from None


def not_loaded(error: Exception) -> DeviceError:
    cause = str(error).strip().partition("\n")[0]  # the pathfinder goes on with listings of folders
    return DeviceError(f"it does not load: {cause}. {install_hint('cuda')}")


def one_and_zero(dtype: DType) -> tuple[Any, Any]:
    """BLAS's alpha and beta, in the type in which both libraries accumulate."""
    number = c_double if dtype == dtypes.float64 else c_float
    return ctypes.pointer(number(1)), ctypes.pointer(number(0))
