"""The card of a model that is being trained."""

from typing import Any

from lionet import nn
from lionet._checkpoint.card import NO_PREPROCESSING, Card
from lionet._checkpoint.layer_settings import layer_settings
from lionet._engine.core.dtypes import Array
from lionet._host.errors import ArgumentError
from lionet._training.scoring import Loss
from lionet.data import Loader, transforms


def card_of(model: nn.Layer, train: Loader, test: Loader | None, loss: Loss) -> Card:
    """The preprocessing is that of the test, since training's is random."""
    name, num_classes = getattr(model, "_origin", (type(model).__name__, None))
    classes = tuple(map(str, getattr(train.dataset, "classes", ())))
    is_known = test is not None or train.transform is None
    config, arrays = stored_form(test and test.transform) if is_known else (None, {})
    return Card(name, num_classes or len(classes) or None, classes, layer_settings(model), None, config, arrays)


def stored_form(transform: Any) -> tuple[Any, dict[str, Array]]:
    """A transform as a card holds it."""
    if transform is None:
        return NO_PREPROCESSING, {}
    try:
        return transforms.to_config(transform)
    except ArgumentError:  # code of the user's
        return None, {}
