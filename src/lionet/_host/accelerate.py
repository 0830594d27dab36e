"""Lets Hugging Face's `Trainer` take `torch_compile_backend="lionet"`.

Accelerate checks that name against an enumeration of its own, and never asks PyTorch. So the name is added to the
enumeration, now or as soon as Accelerate is imported. Nothing is imported for it, since that would load PyTorch.
No code of Lionet's runs between the import and the check, so only an import hook can do it. The hook is installed only
where Accelerate is, and removes itself once it has served.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_MODULE, _NAME = "accelerate.utils.dataclasses", "LIONET"


def register_backend_name() -> None:
    if _MODULE in sys.modules:
        _add_name(sys.modules[_MODULE])
    elif "accelerate" in sys.modules or find_spec("accelerate"):
        sys.meta_path.insert(0, _ImportWatcher())


def _add_name(module: ModuleType) -> None:
    backends: Any = getattr(module, "DynamoBackend", None)
    if hasattr(backends, "_value2member_map_") and issubclass(backends, str):
        member: Any = str.__new__(backends, _NAME)
        member._name_ = member._value_ = _NAME
        backends._value2member_map_.setdefault(_NAME, member)


class _ImportWatcher:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _MODULE else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_add_name(module: ModuleType) -> None:
                execute(module)
                _add_name(module)
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

            spec.loader.exec_module = execute_and_add_name  # type: ignore[method-assign]
        return spec
