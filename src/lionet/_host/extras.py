"""Optional dependencies, which are imported when they are first used."""

import importlib
from typing import Any

from lionet._host.errors import MissingExtraError


def install_hint(extra: str) -> str:
    """The sentence that tells how to install an extra."""
    return f'In Lionet\'s folder, run: pip install ".[{extra}]"'


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say that `purpose` needs it and how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{purpose} needs the {error.name or module} package. {install_hint(extra)}") from None
    except ImportError as error:  # as when a shared library of its own is missing
        raise MissingExtraError(f"{purpose} needs {module}, which is installed but does not load: {error}") from error
