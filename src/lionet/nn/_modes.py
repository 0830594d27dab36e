"""Switching a model's mode on its owner's behalf, so that a part which they hold in eval mode stays there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from lionet._engine.core.state import Tag
from lionet.nn._layer import Layer, has_own_train, keeping_eval_groups, layers_among
from lionet.nn._members import members
from lionet.nn._norms import _BatchNorm


class _Mode(NamedTuple):
    training: bool
    eval_group: Tag | None
    frozen_in_eval: bool

    @classmethod
    def of(cls, layer: Layer) -> Self:
        return cls(layer.training, layer._eval_group, layer._frozen_in_eval)


_TRAINING = _Mode(True, None, False)


def start_training(model: Layer) -> None:
    """`model.train()`, but for parts that were put in eval mode by themselves, and batch norms frozen while in it."""
    layers = layers_among(members(model))
    held = {id(layer): _Mode.of(layer) for layer in layers if _is_held(layer, model)}
    if any(not layer.training and id(layer) not in held for layer in layers):
        model.train()
        _set_modes(layers, [held.get(id(layer), _Mode.of(layer)) for layer in layers])


def _is_held(layer: Layer, model: Layer) -> bool:
    is_frozen_norm = isinstance(layer, _BatchNorm) and layer._frozen_in_eval
    return layer is not model and (is_frozen_norm or layer._eval_group not in (None, model._eval_group))


def stop_training(model: Layer) -> None:
    """`model.eval()`, which `start_training` undoes, also where the model has become a part of another."""
    with keeping_eval_groups(layers_among(members(model))):
        model.eval()


@contextmanager
def in_eval_mode(root: object) -> Iterator[None]:
    """Afterwards each layer has its own mode back. One that was made meanwhile gets that of the layer around it."""
    layers = layers_among(members(root))
    before = {id(layer): _Mode.of(layer) for layer in layers}
    try:
        if layers:
            stop_training(layers[0])
        yield
    finally:
        around: dict[str, _Mode] = {}  # by path
        for path, item in members(root):
            mode = around.get(path.rpartition(".")[0], _TRAINING)
            if isinstance(item, Layer):
                has_own_mode = item._eval_group not in (None, mode.eval_group)
                mode = before.setdefault(id(item), _Mode.of(item) if has_own_mode else mode)
            around[path] = mode
        layers = layers_among(members(root))
        _set_modes(layers, [before[id(layer)] for layer in layers])


def _set_modes(layers: Iterable[Layer], modes: Iterable[_Mode]) -> None:
    """Outer layers must come first, so that each has the last word on itself."""
    for layer, mode in zip(layers, modes, strict=True):
        if has_own_train(layer) and layer.training != mode.training:
            layer.train(mode.training)  # which may do more than set the mode
        layer.training, layer._eval_group, layer._frozen_in_eval = mode
