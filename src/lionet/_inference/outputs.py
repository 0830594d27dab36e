"""A model's output activation, and converting its outputs to logits."""

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lionet import nn
from lionet._array.elementwise import maximum
from lionet._array.functions import log
from lionet._array.shapes import concat
from lionet._checkpoint.card import VERSION, Activation, Card
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ArgumentError, DataError
from lionet._training.activation import LOSS_ACTIVATIONS
from lionet._training.checkpoint import read_run_state
from lionet._training.folder import MODEL, RunFolder

_MIN_PROBABILITY = 1e-30  # so that its logarithm is finite
_CHOICES = "--activation sigmoid for independent yes-or-no answers, or --activation none for a regression"


class Outputs(NamedTuple):
    activation: Activation | None  # None if it is not known
    are_probabilities: bool = False  # since the model ends in that activation


def upgraded(card: Card, path: Path) -> Card:
    """A card of version 1 has no activation, but the settings of its run name the loss."""
    if card.version > 1:
        return card
    settings: dict[str, Any] = {}
    if path.name == MODEL:
        settings = RunFolder(path.parent).read_settings() or {}
    elif path.suffix == ".safetensors":
        with contextlib.suppress(DataError):  # it is not a checkpoint
            settings = read_run_state(path).settings
    loss = str(settings.get("loss", "cross_entropy"))
    words = re.findall(r"\w+", loss)  # also of a partial
    named = (Outputs(*LOSS_ACTIVATIONS[word]) for word in words if word in LOSS_ACTIVATIONS)
    activation, is_applied = next(named, Outputs("softmax" if card.classes else None))
    return dataclasses.replace(
        card, activation=activation, ends_in_activation=is_applied, on_white=True, version=VERSION
    )


class Logits(nn.Layer):
    """A model, with its outputs as (batch, classes) before their activation."""

    def __init__(self, name: str, model: nn.Layer, outputs: Outputs) -> None:
        if outputs.activation is None:
            raise ArgumentError(
                f"{name} was trained with a loss of your own, which does not tell what its outputs are. "
                f"Give --activation softmax for one class of several, {_CHOICES}."
            )
        self._name, self.model, self._outputs = name, model, outputs

    def forward(self, x: Tensor) -> Tensor:
        scores = self.model(x)
        shape = getattr(scores, "shape", ())
        if shape[:1] != (len(x),) or len(shape) > 2:
            raise DataError(f"{self._name} is not a classifier: it gives shape {shape} for inputs of shape {x.shape}")
        logits: Tensor = scores.reshape(len(x), -1)
        activation, are_probabilities = self._outputs
        if are_probabilities:
            logits = _log(logits) - _log(1 - logits) if activation == "sigmoid" else _log(logits)
        if logits.shape[1] > 1 or activation == "none":
            return logits
        if activation == "softmax":
            raise ArgumentError(f"{self._name} gives a single number, and not a score for each class. Give {_CHOICES}.")
        return concat([-logits, logits], axis=1)  # whose sigmoids are the probabilities of no and of yes


def activated(logits: Array, activation: Activation | None) -> Array:
    """Probabilities in float64 from logits (..., classes). A regression's values stay as they are."""
    logits = logits.astype(np.float64)
    if activation == "none":
        return logits
    totals = np.logaddexp(0, logits) if activation == "sigmoid" else np.logaddexp.reduce(logits, -1, keepdims=True)
    probabilities: Array = np.exp(logits - totals)
    return probabilities


def _log(probabilities: Tensor) -> Tensor:
    return log(maximum(probabilities, _MIN_PROBABILITY))
