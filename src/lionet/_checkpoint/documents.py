"""Versioned JSON in the metadata of a safetensors file."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lionet._host.errors import DataError, LionetError


def as_text(document: Mapping[str, Any], version: int) -> str:
    return json.dumps({"version": version, **document})


@contextmanager
def reading(path: Path, metadata: Mapping[str, str], key: str, version: int) -> Iterator[dict[str, Any]]:
    """Give the document under `key`. Whatever the block finds amiss in it becomes an error that names the file."""
    if key not in metadata:
        raise DataError(f"{path} was not written by a training run: its metadata has no {key!r}")
    try:
        document = json.loads(metadata[key])
        if (found := document.pop("version")) == version:
            yield document
            return
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = error.message if isinstance(error, LionetError) else repr(error)
        raise DataError(f"{path} is damaged: its {key!r} cannot be read ({cause})") from None
    raise DataError(f"{path} has version {found} of {key!r}, and this Lionet reads only {version}")
