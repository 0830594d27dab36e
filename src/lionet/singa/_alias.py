"""Making `singa` another name of `lionet.singa`, in this process and in those that it starts."""

import importlib
import importlib.util
import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from lionet._host.errors import ArgumentError
from lionet.singa import _old_numpy, _warning_filters

_FOLDER = str(Path(__file__).absolute().parent / "_path")  # holds `rafiki`, and a singa.py for new processes


class _AliasImporter(MetaPathFinder, Loader):
    """Resolves `import singa.x` to the same module object as `lionet.singa.x`, and not to a second copy."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "singa" or importlib.util.find_spec(f"lionet.{name}") is None:
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        _old_numpy.restore()  # here and not in install(), which `lionet run` calls for any script
        _warning_filters.install()
        sys.modules[module.__name__] = importlib.import_module(f"lionet.{module.__name__}")


_ALIAS = _AliasImporter()


def install() -> None:
    """Make `import singa` give Lionet's modules, here and in every process that is started from now on."""
    package = sys.modules["lionet.singa"]
    if (other := sys.modules.get("singa", package)) is not package:
        raise ArgumentError(f"another `singa` is imported already, {other!r}; call install() before importing it")
    if _ALIAS not in sys.meta_path:
        sys.meta_path.insert(0, _ALIAS)
    if _FOLDER not in sys.path:
        # Spawned children get this list in the place of PYTHONPATH. Its first entry stays the script's folder.
        sys.path.insert(1, _FOLDER)
    others = os.environ.get("PYTHONPATH", "")
    if _FOLDER not in others.split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_FOLDER, others]))
