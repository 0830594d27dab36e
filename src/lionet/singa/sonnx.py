"""ONNX models in and out of SINGA's programs, through `lionet.onnx`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lionet.singa._onnx.backend import SingaRep
    from lionet.singa._onnx.interface import (
        SingaBackend,
        SingaFrontend,
        SONNXModel,
        export,
        load,
        prepare,
        run_node,
        save,
        to_onnx,
        to_onnx_model,
    )

__all__ = [
    "SONNXModel", "SingaBackend", "SingaFrontend", "SingaRep", "export", "load", "prepare", "run_node", "save",
    "to_onnx", "to_onnx_model",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """The names are imported at their first use, so this module imports without the onnx package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("lionet.singa._onnx.interface"), name)
