"""Telling a model's code from PyTorch's and Lionet's, which work with fake tensors and symbolic lengths on purpose."""

import sys
import sysconfig
from types import FrameType

from lionet._compile.purity import Origin, origin_of

INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))

_TRACING_PACKAGES = ("torch", "sympy", "mpmath")


def is_users(module: str) -> bool:
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return origin_of(module) is Origin.USER and not file.startswith(INSTALLED)


def is_models(frame: FrameType) -> bool:
    """Whether it runs the user's code, or that of a library of models."""
    return origin_of(frame.f_globals.get("__name__")) is Origin.USER and _package(frame) not in _TRACING_PACKAGES


def is_called_by_user(frame: FrameType) -> bool:
    """Whether it runs the user's own code, or a function of Python's or NumPy's that such code has called."""
    while frame.f_back and _is_helper(frame):
        frame = frame.f_back
    return is_models(frame) and not frame.f_code.co_filename.startswith(INSTALLED)


def _is_helper(frame: FrameType) -> bool:
    package = _package(frame)
    is_pythons = origin_of(frame.f_globals.get("__name__")) is Origin.LIBRARY
    return package == "numpy" or (is_pythons and package != "logging")  # which reads the clock only to print it


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
