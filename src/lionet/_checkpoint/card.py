"""What a saved model says of itself. It is all metadata, so the file's tensors are just the model's state."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from lionet import nn
from lionet._checkpoint import documents
from lionet._checkpoint.tensors import load_metadata
from lionet._engine.core.dtypes import Array
from lionet.nn._members import members

VERSION = 1
_KEY = "model"


@dataclass(frozen=True)
class Card:
    name: str  # a zoo name, "file.py:factory", or the name of a class
    num_classes: int | None  # for which the model was made
    classes: tuple[str, ...]
    layers: dict[str, str]  # as `layer_settings` gives them
    input_shape: tuple[int, ...] | None  # of one sample, after preprocessing
    preprocessing: Any  # from `transforms.to_config`; NO_PREPROCESSING; or None where it is not known
    arrays: dict[str, Array] = field(default_factory=dict)  # that the preprocessing refers to
    columns: tuple[str, ...] = ()  # the names of a table's inputs

    def as_metadata(self) -> dict[str, str]:
        arrays = {name: _encoded(array) for name, array in self.arrays.items()}
        return {_KEY: documents.as_text(vars(self) | {"arrays": arrays}, VERSION)}

    @classmethod
    def from_metadata(cls, path: Path, metadata: Mapping[str, str]) -> Self:
        with documents.reading(path, metadata, _KEY, VERSION) as found:
            return cls(
                name=str(found["name"]),
                num_classes=None if found["num_classes"] is None else int(found["num_classes"]),
                classes=tuple(map(str, found["classes"])),
                layers=dict(found["layers"]),
                input_shape=None if found["input_shape"] is None else tuple(map(int, found["input_shape"])),
                preprocessing=found["preprocessing"],
                arrays={name: _decoded(array) for name, array in found["arrays"].items()},
                columns=tuple(map(str, found.get("columns", ()))),
            )


NO_PREPROCESSING = "none"


def has_card(path: Path) -> bool:
    """Whether a safetensors file was written by a training run."""
    return in_metadata(load_metadata(path))


def in_metadata(metadata: Mapping[str, str]) -> bool:
    """Another program's metadata may have the same key, for a name."""
    return metadata.get(_KEY, "").startswith('{"version":')


def _encoded(array: Array) -> dict[str, Any]:
    return {"shape": array.shape, "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _decoded(found: Mapping[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(found["float32"]), "<f4").reshape(found["shape"]).astype(np.float32)


def layer_settings(model: nn.Layer) -> dict[str, str]:
    """Each built-in layer's kind and settings by its name: what may differ between models whose weights fit."""
    found = {}
    for path, layer in members(model):
        if isinstance(layer, nn.Layer) and type(layer).__module__.startswith("lionet.nn."):
            settings = (
                f"{name}={value!r}"
                for name, value in vars(layer).items()
                if isinstance(value, int | float | str | tuple) and name != "training" and not name.startswith("_")
            )
            found[f"layer {path}".strip()] = f"{type(layer).__name__}({', '.join(settings)})"
    return found


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """In words, how the entries differ that both have. A layer that is made at the first call may be in only one."""
    return [
        f"{name} was {saved[name]} and is now {value}"
        for name, value in present.items()
        if name in saved and saved[name] != value
    ]
