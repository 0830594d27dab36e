"""Making a model's outputs and a data set's targets correspond, so that `lionet eval` can score them."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lionet import data, nn
from lionet._data.datasets import task_of
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ArgumentError, DataError
from lionet._inference.labels import ClassNames, binary_classes
from lionet._inference.opening import Classifier
from lionet._inference.outputs import Outputs
from lionet._tools.class_matching import adapted, is_numbered, label_numbers
from lionet._tools.scores import Problem
from lionet._tools.sources import Labelled


class Matched(NamedTuple):
    """A model and a data set whose outputs and targets correspond."""

    problem: Problem
    model: nn.Layer
    dataset: Labelled
    classes: Sequence[str]  # as they are shown
    loader_class: type[data.Loader] = data.Loader


def match(classifier: Classifier, dataset: Labelled, name: str) -> Matched:
    if task_of(dataset) == "segmentation":
        return _match_masks(classifier, dataset, name)
    model, activation = classifier.logits(), classifier.outputs.activation
    names, own = classifier.labels.names, dataset.classes
    if task_of(dataset) == "multi-label":
        if activation != "sigmoid":
            raise ArgumentError(f"this data has several labels for an image, so {name} needs --activation sigmoid")
        is_binary = len(own) == 1 and names == binary_classes(own[0]).names
        columns = [1] if is_binary else _class_numbers(own, classifier.labels)[1].tolist()
        return Matched(
            "multi-label", _Columns(model, columns).eval(), dataset, [names[at] for at in columns] if names else own
        )
    if activation == "none" and len(names) == 1:
        if not _are_numbers(own):
            raise ArgumentError(f"{name} is a regression, so the labels of the data must be numbers")
        return Matched("regression", model, dataset, (), _ValueLoader)
    known, _ = _class_numbers(own, classifier.labels)
    return Matched("classification", model, adapted(dataset, known), names or own)


def _class_numbers(own: Sequence[str], labels: ClassNames) -> tuple[Sequence[str], Array]:
    """The model's classes, by their names or by their ids, and the number among those of each of the data's `own`."""
    known = labels.ids if set(own) <= set(labels.ids) else labels.names or own
    try:
        numbers = label_numbers(own, known)
    except DataError as error:
        error.message += "\n--labels FILE gives the model's classes the names that they have here."
        raise
    if not set(own) <= set(known):
        pairs = ", ".join(f"{theirs!r} as {ours!r}" for theirs, ours in zip(own[:3], known, strict=False))
        print(f"the data's classes have other names than the model's, so they count in order: {pairs}", file=sys.stderr)
    return known, numbers


def _match_masks(classifier: Classifier, dataset: Labelled, name: str) -> Matched:
    if classifier.outputs != Outputs("softmax"):
        raise ArgumentError(f"this data has masks, so {name} must give logits for a softmax over each pixel's classes")
    _, numbers = _class_numbers(dataset.classes, classifier.labels)
    if numbers.tolist() != list(range(len(numbers))):
        raise DataError(f"the masks must number their classes as those that {name} was trained on")
    names = classifier.labels.names
    model = _PixelLogits(classifier.model, name).eval()
    return Matched("segmentation", model, dataset, dataset.classes if is_numbered(names) else names)


class _PixelLogits(nn.Layer):
    """A model that must give logits for each pixel of its input."""

    def __init__(self, model: nn.Layer, name: str) -> None:
        self.model, self._name = model, name

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.model(x)
        if (shape := getattr(logits, "shape", ()))[2:] != x.shape[2:]:
            raise DataError(
                f"this data has masks, but {self._name} gives shape {shape} for inputs of shape {x.shape}, and not "
                "logits (batch, classes, height, width) at their size"
            )
        return logits


class _Columns(nn.Layer):
    """A model's outputs for the classes that the data has labels for. Of the others it says nothing."""

    def __init__(self, model: nn.Layer, columns: list[int]) -> None:
        self.model, self.columns = model, columns

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.model(x)
        return outputs[:, self.columns]


def _are_numbers(classes: Sequence[str]) -> bool:
    try:
        return bool(np.isfinite(np.array(classes, np.float32)).all())
    except ValueError:
        return False


class _ValueLoader(data.Loader):
    """Its targets are the numbers that the classes are named by, as (batch, 1)."""

    dataset: Labelled

    def __iter__(self) -> Iterator[Any]:
        values = np.array(self.dataset.classes, np.float32)
        return ((x, values[labels, None]) for x, labels in super().__iter__())
