"""Running a user's script or module."""

import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from importlib.abc import InspectLoader
from pathlib import Path

from lionet import singa
from lionet._host.errors import ArgumentError, MissingExtraError


def run_program(name: str, arguments: Sequence[str], *, is_module: bool, cuda_as: str | None) -> None:
    """Run a script or a module as Python would, in a process where `import singa` gives Lionet's."""
    if cuda_as is not None:
        os.environ["LIONET_CUDA_AS"] = cuda_as
    singa.install()
    sys.argv = [name, *arguments]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(name).resolve().parent))
    # Never undone, unlike in runpy: multiprocessing looks there at any time.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if code := _load_module(name, main) if is_module else _load_script(Path(name), main):
            exec(code, vars(main))
    except MissingExtraError:
        raise  # no fault of the program's, so it is reported without a traceback
    except Exception as error:
        error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)  # from the program's own first frame
        sys.excepthook(type(error), error, error.__traceback__)  # which in a job of several ranks ends it
        sys.exit(1)
    if code is None:
        raise ArgumentError(f"there is no module {name!r} to run, nor a package of that name with a __main__")


def _load_script(script: Path, main: types.ModuleType) -> types.CodeType:
    main.__file__ = str(script.absolute())
    return compile(script.read_bytes(), main.__file__, "exec")


def _load_module(name: str, main: types.ModuleType) -> types.CodeType | None:
    """The code of a module, or of a package's `__main__`. The packages above it are imported."""
    try:
        spec = importlib.util.find_spec(name) if all(name.split(".")) else None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # one that a package imports
            raise
        return None
    if spec is not None and spec.submodule_search_locations is not None:
        return _load_module(f"{name}.__main__", main)
    if spec is None or not isinstance(spec.loader, InspectLoader):
        return None
    main.__spec__, main.__loader__, main.__package__ = spec, spec.loader, spec.parent
    main.__file__ = sys.argv[0] = spec.origin or name
    return spec.loader.get_code(name)
