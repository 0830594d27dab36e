"""ONNX models: `load` gives a layer, `export` writes one, and `backend` is ONNX's standard interface."""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from lionet._host.extras import require as _require

if TYPE_CHECKING:
    from lionet.onnx import backend
    from lionet.onnx._export import export
    from lionet.onnx._import.loading import load

__all__ = ["backend", "export", "load"]

_HOMES = {"backend": "backend", "export": "_export", "load": "_import.loading"}


def __getattr__(name: str) -> Any:
    """Each part is imported at its first use, so this module imports without the onnx package."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require("onnx", "onnx", f"lionet.onnx.{name}")
    module = _importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return module if name == "backend" else getattr(module, name)
