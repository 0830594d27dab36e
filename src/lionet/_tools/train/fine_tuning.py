"""`lionet train --pretrained`: a zoo model's trained weights, under a new head."""

from pathlib import Path

from lionet import init, nn, zoo
from lionet._checkpoint.card import Card, has_card
from lionet._host.errors import ArgumentError, DataError
from lionet._tools import models
from lionet._tools.classifier.pixels import scaling_of
from lionet._tools.sources import Labelled
from lionet._tools.train import preprocessing
from lionet._training.checkpoint import read_model
from lionet._training.identity import checksum_of
from lionet.data import transforms
from lionet.optim._habits import Habits
from lionet.zoo._catalogue import look_up
from lionet.zoo._creating import read_weights, split_weights, with_weights

_WHOLE = Habits(rate_factor=0.1, sgd_rate=0.003, sgd_decay=1e-4)
_HEAD_ALONE = Habits(rate_factor=10 / 3)
_HEAD_RATE = 30.0  # times that of the layers which have been trained already


class FineTuning:
    """The weights are the hub's, or those at `path`: published ones, or a run's."""

    def __init__(self, name: str, path: Path | None, freeze: bool) -> None:
        if name not in zoo.names():
            raise ArgumentError(f"--pretrained and --weights are for the zoo's models. Let {name} load its own weights")
        self._name, self._freeze = name, freeze
        self._card: Card | None = None
        path = path and models.model_file(path)
        if path is not None and has_card(path):
            self._card, state = read_model(path, None)
            weights = split_weights(name, path, state)
        else:
            weights = read_weights(name, path)
        self._weights = weights._replace(head={})
        self.entry = look_up(name)._replace(make=self._make, start=self._start_head)
        self.checksum = checksum_of(value.numpy() for _, value in sorted(weights.body.items()))

    def prepare(self, dataset: Labelled, image_size: int | None) -> preprocessing.Preprocessing:
        """Give images the size and the scaling that the weights were trained on."""
        card, published = self._card, self.entry.published
        if card is None:
            side = image_size or self.entry.image_size
            return preprocessing.for_trained(dataset, published.pixels.scaling(), side, published.crop_share)
        if card.preprocessing is None or card.input_shape is None or len(card.input_shape) != 3:
            raise DataError(f"{self._weights.path} does not say how images are prepared for it, so use it from Python")
        stored = models.stored_preprocessing(card, self._weights.path)
        colours = transforms.ColorMode("L" if card.input_shape[0] == 1 else "RGB")
        scaling = scaling_of(stored._steps if stored else ())
        side = image_size or card.input_shape[-1]
        return preprocessing.for_trained(dataset, transforms.Compose(colours, *scaling), side)

    def _make(self, num_classes: int) -> nn.Layer:
        model = with_weights(self._name, self._weights, num_classes)
        self._weights = self._weights._replace(body={})  # or this copy would stay for the whole run
        vars(model).update(_habits=_HEAD_ALONE if self._freeze else _WHOLE)
        if self._freeze:
            layers = model.sublayers()
            model.freeze()
            layers[self.entry.head].unfreeze()
            for layer in layers.values():
                if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                    layer.eval()  # their statistics are a part of what was learnt
        return model

    def _start_head(self, model: nn.Layer, head: str) -> None:
        """From zeros, so that it sends no noise into the trained layers."""
        for name, parameter in model.parameters().items():
            if name.startswith(f"{head}."):
                init.zeros(parameter).lr_mult = 1.0 if self._freeze else _HEAD_RATE
