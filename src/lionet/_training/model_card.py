"""The card of a model that is being trained."""

import contextlib
from typing import Any

import numpy as np

from lionet import nn
from lionet._checkpoint.card import NO_PREPROCESSING, Activation, Card, origin_of
from lionet._checkpoint.layer_settings import layer_settings
from lionet._data.datasets import Dataset, ImageDataset, Table, is_on_white, resizing_of
from lionet._data.images import is_pillow_image
from lionet._data.transforms.base import has_random_steps, is_channels_first
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ArgumentError, DataError
from lionet._training.activation import activation_of
from lionet._training.evaluation import Loss
from lionet.data import Loader, transforms

_PROBES = 16  # samples that stand for a data set


def card_of(model: nn.Layer, train: Loader, test: Loader | None, loss: Loss) -> Card:
    """The preprocessing is that of the test, since training's is often random."""
    name, num_classes = origin_of(model)
    classes = tuple(map(str, getattr(train.dataset, "classes", ())))
    loader = train if test is None else test
    inputs, targets = _probe(loader.dataset)
    is_random = loader.transform is not None and has_random_steps(loader.transform)
    is_scaled = not isinstance(loader.dataset, ImageDataset) and any(_is_scaled(x, loader.transform) for x in inputs)
    has_own_batches = type(loader).__iter__ is not Loader.__iter__ or loader.collate_fn is not None
    is_known = not (is_scaled or has_own_batches) and not (test is None and is_random)
    config, arrays = stored_preprocessing(loader.transform, train.dataset) if is_known else (None, {})
    sizes = {x.shape[1:] if is_channels_first(x.shape) else x.shape[:2] for x in inputs if loader.transform is not None}
    activation, ends_in_activation = model_activation(model, loss, targets)
    return Card(
        name,
        num_classes or len(classes) or None,
        classes,
        layer_settings(model),
        None,
        config,
        arrays,
        columns=train.dataset.columns if isinstance(train.dataset, Table) else (),
        image_size=sizes.pop() if len(sizes) == 1 else None,
        activation=activation,
        ends_in_activation=ends_in_activation,
        on_white=is_on_white(train.dataset),
    )


def stored_preprocessing(transform: Any, dataset: Dataset) -> tuple[Any, dict[str, Array]]:
    """All steps from an image file to the model's input: those that made the data set's images, then `transform`."""
    steps = [*resizing_of(dataset), *([] if transform is None else [transform])]
    return stored_form(transforms.Compose(*steps) if steps else None)


def stored_form(transform: Any) -> tuple[Any, dict[str, Array]]:
    """A transform as a card holds it."""
    if transform is None:
        return NO_PREPROCESSING, {}
    try:
        return transforms.to_config(transform)
    except ArgumentError:  # code of the user's
        return None, {}


def _probe(dataset: Dataset) -> tuple[list[Array], list[Any]]:
    """Some inputs that may be images, as a transform would get them, and some targets."""
    inputs, targets = [], []
    for index in range(0, len(dataset), -(-len(dataset) // _PROBES) or 1):
        with contextlib.suppress(DataError, OSError):  # which the loader reports or skips
            sample = (dataset.image(index), 0) if isinstance(dataset, ImageDataset) else dataset[index]
            if isinstance(sample, tuple | list) and len(sample) == 2:
                x, target = sample
                targets.append(target)
                if (isinstance(x, np.ndarray | Tensor) and x.ndim in (2, 3)) or is_pillow_image(x):
                    inputs.append(np.asarray(x))
    return inputs, targets


def _is_scaled(x: Array, transform: Any) -> bool:
    """Whether code of the user's has made an input, whose numbers an image file would not give."""
    if x.dtype == np.uint8 and transform is not None:
        return False
    return x.dtype.kind not in "biuf" or not ((x >= 0) & (x <= 1)).all()


def model_activation(model: nn.Layer, loss: Loss, targets: list[Any]) -> tuple[Activation | None, bool]:
    """Where the loss does not tell, the model's last layer may. Failing that, class numbers are for a softmax."""
    activation, is_applied = activation_of(loss)
    if activation is not None:
        return activation, is_applied
    last = [model, *model.sublayers().values()][-1]
    if isinstance(model, nn.Sequential) and isinstance(last, nn.Softmax | nn.Sigmoid):
        return "softmax" if isinstance(last, nn.Softmax) else "sigmoid", True
    return "softmax" if targets and all(isinstance(each, int | np.integer) for each in targets) else None, False
