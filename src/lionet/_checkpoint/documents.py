"""Versioned JSON in the metadata of a safetensors file."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lionet._host import formats
from lionet._host.errors import DataError


def as_text(document: Mapping[str, Any], version: int) -> str:
    return json.dumps({"version": version, **document})


def is_in(metadata: Mapping[str, str], key: str) -> bool:
    """Whether `as_text` wrote what is under `key`. Another program may use the same key."""
    return metadata.get(key, "").startswith('{"version":')


@contextmanager
def reading(path: Path, metadata: Mapping[str, str], key: str, newest: int) -> Iterator[dict[str, Any]]:
    """Yield the document under `key`. A parsing error in the block becomes a `DataError` that names the file."""
    what = f"metadata {key!r}"
    if key not in metadata:
        raise DataError(f"{path} was not written by a training run: it has no {what}")
    with formats.parse_errors(path, what):
        document = json.loads(metadata[key])
        version = document["version"]
    formats.check_version(path, what, version, newest)
    with formats.parse_errors(path, what):
        yield document
