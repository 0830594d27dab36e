"""Optional dependencies, which are imported when they are first used."""

import importlib
from typing import Any

from lionet._host.errors import MissingExtraError

_PACKAGES = {"google": "protobuf", "google.protobuf": "protobuf"}  # where the module's name is another package's


def require(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or say that `purpose` needs it and how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = _PACKAGES.get(error.name or module, error.name)
        raise MissingExtraError(
            f'{purpose} needs the {package} package. In Lionet\'s folder, run: pip install ".[{extra}]"'
        ) from None
