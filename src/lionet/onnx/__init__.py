"""ONNX models: `load` gives a layer, `export` writes one, and `backend` is ONNX's standard interface."""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from lionet._host.extras import require as _require

if TYPE_CHECKING:
    from lionet._onnx.exporter import export
    from lionet._onnx.importer.loading import load
    from lionet.onnx import backend

__all__ = ["backend", "export", "load"]

_MODULES = {"backend": "onnx.backend", "export": "_onnx.exporter", "load": "_onnx.importer.loading"}


def __getattr__(name: str) -> Any:
    """Each part is imported at its first use, so this module imports without the onnx package."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require("onnx", "onnx", f"lionet.onnx.{name}")
    module = _importlib.import_module(f"lionet.{_MODULES[name]}")
    return module if name == "backend" else getattr(module, name)
