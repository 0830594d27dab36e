"""The model card: a saved model's classes and preprocessing. It is metadata, so the tensors are just the state dict."""

import base64
import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from lionet._checkpoint import documents
from lionet._checkpoint.singa import is_snapshot
from lionet._checkpoint.tensors import load_metadata
from lionet._engine.core import Array
from lionet._host import formats
from lionet._host.errors import DataError

VERSION = 2
NO_PREPROCESSING = "none"
MAX_INPUT_AXES, MAX_INPUT_ELEMENTS = 8, 1 << 26

_KEY = "model"

Activation: TypeAlias = Literal["softmax", "sigmoid", "none"]


@dataclass(frozen=True)
class Card:
    name: str  # a zoo name, "file.py:factory", or the name of a class
    num_classes: int | None  # that the model was created with
    classes: tuple[str, ...]
    layers: dict[str, str]  # as `layer_settings` gives them
    input_shape: tuple[int, ...] | None  # of one sample, after preprocessing
    preprocessing: Any  # of an image file, from `transforms.to_config`; NO_PREPROCESSING; or None if it is not known
    arrays: dict[str, Array] = field(default_factory=dict)  # that the preprocessing refers to
    columns: tuple[str, ...] = ()  # the names of a table's inputs
    label: str | None = None  # the run's `--label`
    image_size: tuple[int, ...] | None = None  # height and width before preprocessing, where all images had the same
    activation: Activation | None = None  # from outputs to probabilities. "none" is for regression, None for not known
    ends_in_activation: bool = False  # whether the model applies it itself
    on_white: bool = False  # whether all transparent images were composited on white, as in every card of version 1
    transformers_config: dict[str, Any] | None = None  # the `config.json` of a Hugging Face model
    version: int = VERSION  # of the file that it was read from. Version 1 lacks the six fields above

    def __post_init__(self) -> None:
        if self.image_size is not None and len(self.image_size) != 2:
            raise ValueError(f"'image_size' has {self.image_size!r:.40} in place of a height and a width")

    def as_metadata(self) -> dict[str, str]:
        arrays = {name: _encoded(array) for name, array in self.arrays.items()}
        return {_KEY: documents.as_text(vars(self) | {"arrays": arrays}, self.version)}

    @classmethod
    def from_metadata(cls, path: Path, metadata: Mapping[str, str]) -> Self:
        with documents.reading(path, metadata, _KEY, VERSION) as found:
            arrays = {name: _decoded(array) for name, array in found.pop("arrays").items()}
            return dataclasses.replace(formats.decode(cls, found), arrays=arrays)

    def check_sizes(self, path: Path) -> None:
        """Reject sizes too large to allocate a model or an input for. Resuming allocates neither, so it skips this."""
        minimum = 1 if len(self.classes) == 2 else len(self.classes)  # one output can tell two classes apart
        if self.num_classes is not None and not minimum <= self.num_classes <= formats.MAX_CLASSES:
            raise DataError(
                f"{path} names {len(self.classes):,} classes for a model of {self.num_classes:,}, which must have "
                f"at least as many and at most {formats.MAX_CLASSES:,}"
            )
        shape = self.input_shape or ()
        if len(shape) > MAX_INPUT_AXES or not 0 < math.prod(shape) <= MAX_INPUT_ELEMENTS:
            raise DataError(
                f"{path} asks for inputs of shape {shape!r:.80}, and the limits are {MAX_INPUT_AXES} axes and from 1 "
                f"to {MAX_INPUT_ELEMENTS:,} numbers"
            )


def has_card(path: Path) -> bool:
    """Whether a file of weights was written by a training run."""
    return not is_snapshot(path) and in_metadata(load_metadata(path))


def in_metadata(metadata: Mapping[str, str]) -> bool:
    return documents.is_in(metadata, _KEY)


def _encoded(array: Array) -> dict[str, Any]:
    return {"shape": array.shape, "float32": base64.b64encode(array.astype("<f4").tobytes()).decode()}


def _decoded(found: Mapping[str, Any]) -> Array:
    content = base64.b64decode(found["float32"], validate=True)
    return np.frombuffer(content, "<f4").reshape(found["shape"]).astype(np.float32)


def set_zoo_origin(model: object, name: str, num_classes: int | None) -> None:
    vars(model)["_zoo_origin"] = name, num_classes


def origin_of(model: object) -> tuple[str, int | None]:
    """The name and the number of classes for a model's card."""
    return getattr(model, "_zoo_origin", (type(model).__name__, None))
