"""The settings of a model's layers as text, and how saved settings differ from present ones."""

import re
from collections.abc import Mapping
from typing import Any

from lionet import nn
from lionet._layers.members import members

_LAYER = re.compile(r"(\w+)\((.*)\)")


def layer_settings(model: nn.Layer) -> dict[str, str]:
    """Each built-in layer's class and settings by name. These can differ between models with compatible weights."""
    found = {}
    for path, layer in members(model):
        if isinstance(layer, nn.Layer) and type(layer).__module__.startswith("lionet.nn."):
            settings = (f"{name}={value!r}" for name, value in vars(layer).items() if _is_setting(name, value))
            found[f"layer {path}".strip()] = f"{type(layer).__name__}({', '.join(settings)})"
    return found


def _is_setting(name: str, value: object) -> bool:
    is_plain = value is None or isinstance(value, int | float | str | tuple)
    return is_plain and name != "training" and not name.startswith("_")


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """Describe how the common entries differ. A lazily created layer may be in only one of the two."""
    return [
        f"{name} was {saved[name]} and is now {value}"
        for name, value in present.items()
        if name in saved and not _agrees(name, saved[name], value)
    ]


def _agrees(name: str, saved: object, present: object) -> bool:
    """A setting that was added in a later release is ignored, or no older file would match."""
    old, new = _LAYER.fullmatch(str(saved)), _LAYER.fullmatch(str(present))
    if name.partition(" ")[0] == "layer" and old and new:
        kinds = sorted((old[1], new[1]))
        is_synchronised = kinds[0].startswith("BatchNorm") and kinds[1] == "SyncBatchNorm"  # alike in one process
        return (kinds[0] == kinds[1] or is_synchronised) and _settings(old[2]) <= _settings(new[2])
    return saved == present


def _settings(text: str) -> set[str]:
    return set(re.split(r", (?=\w+=)", text)) - {""}
