"""A model's state as the layers of SINGA's `FeedForwardNet` hold it, named as in its C++ programs: `conv1_weight`."""

import math
from collections.abc import Mapping

import numpy as np

from lionet import nn
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError
from lionet._layers.modes import is_batch_norm
from lionet._layers.windows import as_pair
from lionet._zoo.classic import AlexNet

_NAMES = {"weight": "weight", "bias": "bias"}
_NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "var"}
KINDS = (*_NAMES.values(), *_NORM_NAMES.values())  # the ends of SINGA's names


def to_singa(model: nn.Layer) -> dict[str, Array]:
    layers, names, state = model.sublayers(), _singa_names(model), {}
    for key, value in model.state_dict().items():
        path, _, kind = key.rpartition(".")
        name, array = "_".join(names.get(key, [key])), value.numpy()
        if kind == "weight" and isinstance(layers.get(path), nn.Conv2d):
            array = _swap_colours(model, key, array).reshape(len(array), -1)
        elif isinstance(layers.get(path), nn.Linear):
            array = array.T
        if name in state:
            raise ArgumentError(f"two tensors would be named {name} in a snapshot; rename one in the model")
        state[name] = np.ascontiguousarray(array)  # SINGA's loader copies memory, whatever the strides say
    return state


def from_singa(model: nn.Layer, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse, which also takes `conv1/weight`. The model needs no weights yet. Other names stay as they are."""
    layers, state = model.sublayers(), {}
    keys = {separator.join(parts): key for key, parts in _singa_names(model).items() for separator in "_/"}
    for name, array in arrays.items():
        layer = layers[keys[name].rpartition(".")[0]] if name in keys else None
        if isinstance(layer, nn.Conv2d) and array.ndim == 2:
            kernel = as_pair(layer.kernel, "kernel")
            channels, rest = divmod(array.shape[1], math.prod(kernel))
            array = array if rest else array.reshape(len(array), channels, *kernel)  # a misfit is reported on loading
        elif isinstance(layer, nn.Linear):
            array = array.T
        key = keys.get(name, name)
        state[key] = np.ascontiguousarray(_swap_colours(model, key, array))
    return state


def _singa_names(model: nn.Layer) -> dict[str, tuple[str, str]]:
    """By key of the state dict, the layer's name and the tensor's, for the layers that SINGA has."""
    return {
        f"{path}.{ours}": (path, theirs)
        for path, layer in model.sublayers().items()
        if is_batch_norm(layer) or isinstance(layer, nn.Conv2d | nn.Linear)
        for ours, theirs in (_NORM_NAMES if is_batch_norm(layer) else _NAMES).items()
    }


def _swap_colours(model: nn.Layer, key: str, array: Array) -> Array:
    """SINGA's AlexNet trainer decodes images as blue, green, red."""
    return array[:, ::-1] if isinstance(model, AlexNet) and key == "conv1.weight" and array.ndim == 4 else array
