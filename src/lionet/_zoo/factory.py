"""Creating a model by name, with random or pretrained weights."""

import os
from pathlib import Path
from typing import NamedTuple

from lionet import nn
from lionet._array.creation import tensor
from lionet._array.operands import as_integer, cast
from lionet._checkpoint import singa
from lionet._checkpoint.card import set_zoo_origin
from lionet._checkpoint.tensors import load
from lionet._engine.core import dtypes
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._optim.hyperparameters import set_training_defaults
from lionet._zoo import hub, singa_layouts
from lionet._zoo.pretrained import PretrainedConfig, StateDict
from lionet._zoo.registry import look_up
from lionet.data.transforms import Compose

_KEYS_SHOWN = 3


class PretrainedWeights(NamedTuple):
    """A file's state dict with the model's own keys, split into the backbone and the classification head."""

    path: Path
    backbone: StateDict
    head: StateDict  # empty if the file has none
    config: PretrainedConfig  # with the input that they expect

    @property
    def num_classes(self) -> int | None:
        """The number of outputs of the head, if there is one."""
        return next((len(value) for value in self.head.values() if value.ndim), None)


def create(name: str, num_classes: int | None = None, *, pretrained: bool | str | os.PathLike[str] = False) -> nn.Layer:
    """Create a model that maps images (batch, channels, height, width) to logits (batch, num_classes).

    The channels and the image size are inferred at the first call. `num_classes` defaults to that of the weights, or
    else to that of the data set for which the model was designed.

    `pretrained` is True for ImageNet weights from the Hugging Face hub, or the path of a safetensors or `.pth` file or
    a SINGA snapshot. If `num_classes` differs from the file's, the last layer is newly initialised. Call `.eval()`
    before inference.
    """
    entry = look_up(name)
    if isinstance(num_classes, bool):
        raise DTypeError(f"the second argument is the number of classes; write pretrained={num_classes}")
    classes = None if num_classes is None else as_integer(num_classes, "num_classes")
    if classes is not None and classes < 1:
        raise ArgumentError(f"num_classes must be 1 or more, not {classes}")
    if not isinstance(pretrained, bool | str | os.PathLike):
        raise DTypeError(f"pretrained is True, False or the path of a weights file, not {pretrained!r:.60}")
    if pretrained is not False:
        return with_weights(name, read_weights(name, None if pretrained is True else Path(pretrained)), classes)
    classes = classes or entry.default_classes
    model = entry.make(classes)
    set_zoo_origin(model, name, classes)
    set_training_defaults(model, entry.defaults)
    return model


def preprocessing(name: str) -> Compose:
    """The transform that the model's pretrained weights expect: resize, centre crop and normalise."""
    entry = look_up(name)
    return entry.pretrained.preprocessing(entry.image_size)


def read_weights(name: str, path: Path | None) -> PretrainedWeights:
    """Read the file at `path`, or download the weights from the hub if that is None."""
    entry = look_up(name)
    if path is None:
        if entry.pretrained.repository is None:
            raise ArgumentError(
                f"Lionet knows of no pretrained weights for {name}. Give a file of your own, with "
                "pretrained=PATH in Python or --weights PATH in a command."
            )
        hub.check_input_config(entry.pretrained.repository, entry.pretrained.pixels, entry.image_size)
        path = hub.fetch(entry.pretrained.repository, "model.safetensors")
    return _read_snapshot(name, path) if singa.is_snapshot(path) else split_weights(name, path, load(path))


def _read_snapshot(name: str, path: Path) -> PretrainedWeights:
    arrays = singa_layouts.from_singa(create(name), singa.read_weights(path) or {})
    weights = split_weights(name, path, {key: tensor(array) for key, array in arrays.items()})
    config = weights.config
    return weights._replace(config=config._replace(pixels=config.snapshot_pixels or config.pixels))


def split_weights(name: str, path: Path, state: StateDict) -> PretrainedWeights:
    """Convert `state`, which was read from `path`, to float32 and to the model's own keys."""
    entry = look_up(name)
    if empty := [key for key, value in state.items() if not value.size]:
        raise DataError(f"{path} does not hold the weights of {name}: its {empty[0]} is empty")
    state = state | {key: cast(value, dtypes.float32) for key, value in state.items() if dtypes.is_float(value.dtype)}
    if entry.pretrained.convert_keys is not None:
        state = entry.pretrained.convert_keys(state)
    head = {key: state.pop(key) for key in list(state) if key.startswith(f"{entry.head}.")}
    return PretrainedWeights(path, state, head, entry.pretrained)


def with_weights(name: str, weights: PretrainedWeights, num_classes: int | None) -> nn.Layer:
    """Create the model and load `weights`. Their head is kept if it has `num_classes` outputs, or if that is None."""
    keeps_head = num_classes in (None, weights.num_classes)
    model = create(name, num_classes or weights.num_classes)
    state = weights.backbone | weights.head if keeps_head else weights.backbone
    missing, unexpected = model.load_state_dict(state, strict=False)
    if not keeps_head:
        missing = [key for key in missing if not key.startswith(f"{look_up(name).head}.")]
    problems = [
        f"{kind} {', '.join(keys[:_KEYS_SHOWN])}" + (f" and {rest} more" if (rest := len(keys[_KEYS_SHOWN:])) else "")
        for kind, keys in (("it lacks", missing), ("it also has", unexpected))
        if keys
    ]
    if problems:
        raise DataError(f"{weights.path} does not hold the weights of {name}: {'; '.join(problems)}")
    return model
