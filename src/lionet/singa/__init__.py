"""Apache SINGA's modules, as adapters over Lionet. After `install()`, `import singa` gives this package."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from lionet.singa._alias import install

__all__ = [
    "agent", "autograd", "converter", "data", "device", "image_tool", "initializer", "install", "layer", "loss",
    "metric", "model", "net", "opt", "optimizer", "proto", "singa_wrap", "snapshot", "sonnx", "tensor", "utils",
]  # fmt: skip

__version__ = 5100  # SINGA's way to write 5.1.0, whose interface this is


def __getattr__(name: str) -> _ModuleType:
    if name in __all__:
        return _importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
