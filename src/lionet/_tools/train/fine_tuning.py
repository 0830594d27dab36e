"""Fine-tuning in `lionet train`: a pretrained backbone with a new head, or with a run's head for the same classes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lionet import init, nn, zoo
from lionet._checkpoint.card import Card, has_card
from lionet._data.datasets import ImageDataset
from lionet._data.transforms.base import steps_of
from lionet._host.errors import ArgumentError, DataError
from lionet._inference import models
from lionet._inference.pixels import CROP_RATIO, scaling_steps
from lionet._layers.modes import is_batch_norm
from lionet._optim.hyperparameters import TrainingDefaults, set_training_defaults
from lionet._tools.class_matching import is_numbered
from lionet._tools.sources import Labelled
from lionet._tools.train import preprocessing
from lionet._tools.train.preprocessing import AugmentPolicy, Preprocessing
from lionet._training.checkpoint import read_model
from lionet._training.fingerprints import checksum_of
from lionet._zoo.factory import PretrainedWeights, read_weights, split_weights, with_weights
from lionet._zoo.registry import look_up
from lionet.data import transforms

FULL_MODEL = TrainingDefaults(rate_factor=0.1, sgd_rate=0.003, sgd_decay=1e-4)
_HEAD_ONLY = TrainingDefaults(rate_factor=10 / 3)
_HEAD_LR_MULT = 30.0  # relative to the learning rate of the backbone


class FineTuning:
    """The weights are the hub's, or those at `path`: published ones, or a run's."""

    transformers_config = None

    def __init__(self, name: str, path: Path | None, freeze: bool, classes: Sequence[str] | None) -> None:
        """A run's head stays if it is for these `classes`."""
        if name not in zoo.names():
            raise ArgumentError(f"--pretrained and --weights are for the zoo's models. Let {name} load its own weights")
        self.name, self._freeze = name, freeze
        self._card: Card | None = None
        path = path and models.model_file(path)
        if path is not None and has_card(path):
            self._card, state = read_model(path, None)
            weights = split_weights(name, path, state)
        else:
            weights = read_weights(name, path)
        rows = _rows_in_run(classes, self._card, weights) if classes and self._card else None
        self.keeps_head = rows is not None
        head = {} if rows is None else {key: value[np.array(rows)] for key, value in weights.head.items()}
        self._weights = weights._replace(head=head)
        self.entry = look_up(name)._replace(make=self._make, initialize=self._initialize_head)
        self.checksum = checksum_of(value.numpy() for _, value in sorted((weights.backbone | head).items()))

    def prepare(self, dataset: Labelled, image_size: int | None, augment: AugmentPolicy) -> Preprocessing:
        """Give images the size and the scaling that the weights were trained on."""
        if not isinstance(dataset, ImageDataset):
            raise DataError("fine-tuning is for images, but the data set holds rows of numbers")
        card, published = self._card, self._weights.config
        if card is None:
            side, scaling = image_size or self.entry.image_size, steps_of(published.pixels.scaling())
            return preprocessing.for_pretrained(dataset, scaling, side, published.crop_ratio, augment)
        if card.preprocessing is None or card.input_shape is None or len(card.input_shape) != 3:
            raise DataError(f"{self._weights.path} does not say how images are prepared for it, so use it from Python")
        stored = models.stored_preprocessing(card, self._weights.path)
        channels, height, width = card.input_shape
        steps = [transforms.ColorMode("L" if channels == 1 else "RGB"), *steps_of(stored)]
        if self.keeps_head and (image_size is None or image_size == height == width):
            return preprocessing.as_in_run(dataset, steps, (height, width), augment)
        return preprocessing.for_pretrained(dataset, scaling_steps(steps), image_size or width, CROP_RATIO, augment)

    def _make(self, num_classes: int) -> nn.Layer:
        model = with_weights(self.name, self._weights, num_classes)
        self._weights = self._weights._replace(backbone={})  # or this copy would stay for the whole run
        set_up(model, [self.entry.head], self._freeze, FULL_MODEL)
        return model

    def _initialize_head(self, model: nn.Layer, head: str) -> None:
        if not self.keeps_head:
            reset_head(model, head, self._freeze)


def set_up(model: nn.Layer, heads: Sequence[str], freeze: bool, defaults: TrainingDefaults) -> None:
    """Give the model the `defaults` for training all of it, or `freeze` all but its `heads`."""
    set_training_defaults(model, _HEAD_ONLY if freeze else defaults)
    if freeze:
        layers = model.sublayers()
        model.freeze()
        for layer in layers.values():
            if is_batch_norm(layer):
                layer.eval()  # their statistics are a part of what was learnt
        for head in heads:
            layers[head].unfreeze().train()


def reset_head(model: nn.Layer, head: str, freeze: bool) -> None:
    """A new head is initialised to zero, so that it sends no noisy gradients into the backbone."""
    for name, parameter in model.parameters().items():
        if name.startswith(f"{head}."):
            init.zeros(parameter).lr_mult = 1.0 if freeze else _HEAD_LR_MULT


def rows_for(classes: Sequence[str], known: Sequence[str]) -> list[int] | None:
    """For each class, its row in a head for the classes `known`. None unless those are the same, in any order."""
    rows = {name: row for row, name in enumerate(known)}
    return [rows[name] for name in classes] if sorted(known) == sorted(classes) else None


def _rows_in_run(classes: Sequence[str], card: Card, weights: PretrainedWeights) -> list[int] | None:
    """For each class, its row in the run's head. None unless the run had the same classes, in any order."""
    count = weights.num_classes or 0
    if not card.classes:  # it was trained on arrays, whose labels are numbers
        return list(range(count)) if is_numbered(classes) and len(classes) == count else None
    return rows_for(classes, card.classes) if len(card.classes) <= count else None
