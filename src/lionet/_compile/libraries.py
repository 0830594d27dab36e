"""Telling a user's code, which a capture must watch, from the libraries that it calls."""

import functools
import sys
from pathlib import PurePath
from types import FunctionType, ModuleType

_KNOWN = {"lionet", "numpy", "torch", "scipy"}
_PYTHONS_FOLDER = str(PurePath(functools.__file__).parent)
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


def is_library(module: object) -> bool:
    """Whether a module, given by name, is known to hold nothing of the user's."""
    package = str(module).partition(".")[0]
    return package in _KNOWN or (package in sys.stdlib_module_names and not _is_shadowed(package))


def _is_shadowed(package: str) -> bool:
    """Whether a name from Python's library, such as `code`, stands for the user's own files."""
    file = str(getattr(sys.modules.get(package), "__file__", ""))
    return file.endswith(".py") and not file.startswith(_PYTHONS_FOLDER)


def is_foreign(module: object) -> bool:
    """Whether it is that, or part of an installed package that does not use Lionet. Its code is not followed."""
    return is_library(module) or _is_foreign_package(str(module).partition(".")[0], len(sys.modules))


@functools.lru_cache(maxsize=256)
def _is_foreign_package(package: str, _imported_so_far: int) -> bool:
    parts = [
        vars(part)
        for name, part in list(sys.modules.items())
        if name.partition(".")[0] == package and hasattr(part, "__dict__")
    ]
    files = [PurePath(part["__file__"]) for part in parts if isinstance(part.get("__file__"), str)]
    is_installed = bool(files) and all(_INSTALL_FOLDERS.intersection(file.parts) for file in files)
    return is_installed and not any(_is_ours(item) for part in parts for item in list(part.values()))


def _is_ours(item: object) -> bool:
    kind = type(item)  # isinstance would wake lazy proxies
    if kind is ModuleType:
        name = vars(item).get("__name__")
    else:
        name = item.__module__ if issubclass(kind, type | FunctionType) else kind.__module__
    return str(name).partition(".")[0] == "lionet"
