"""From the bytes of an image file to its likeliest classes."""

from typing import NotRequired, TypedDict

import numpy as np

from lionet._autograd import no_grad
from lionet._compile.function import compile
from lionet._data.images import decode_image
from lionet._data.transforms.base import Compose, apply_deterministic
from lionet._engine.core import Array, Tensor
from lionet._host.errors import DataError, ShapeError
from lionet._inference.opening import Classifier, ModelFlags, errors_name_model, open_classifier
from lionet._inference.outputs import activated


class Prediction(TypedDict):
    index: int
    label: str
    probability: NotRequired[float]
    value: NotRequired[float]  # in its place, for a regression


class Predictor:
    """Thread-safe. Images are run one at a time and at one size, so the model is compiled once, at the start."""

    def __init__(self, classifier: Classifier) -> None:
        model = classifier.logits()

        def logits(crops: Tensor) -> Tensor:
            with no_grad():
                each: Tensor = model(crops)
                return each.mean(0)

        self.name, self.classes = classifier.name, classifier.labels.names
        self.activation = classifier.outputs.activation
        self.transform, self._on_white = classifier.preprocessing or Compose(), classifier.on_white
        self._logits = compile(logits)
        warm_up = self.prepare_pixels(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
        shape = self._logits(warm_up).shape
        if shape != (len(self.classes),):
            raise DataError(f"{self.name} has {len(self.classes):,} classes, but gives shape {shape} for an image")
        self.predict(warm_up, 1)  # so that weights which are not finite stop a server before it starts

    def prepare(self, data: bytes, name: str) -> Array:
        """Decode and preprocess an image file. A bad image raises a `DataError` that calls it `name`."""
        try:
            return self.prepare_pixels(decode_image(data, name, self._on_white))
        except ShapeError as error:
            raise DataError(f"{name} cannot be brought to the model's size: {error.message}") from None

    def prepare_pixels(self, image: Array) -> Array:
        """From (height, width, channels) to (crops, channels, height, width)."""
        pixels = apply_deterministic(self.transform, image)
        return np.ascontiguousarray(pixels.reshape(-1, *pixels.shape[-3:]).transpose(0, 3, 1, 2))

    def scores(self, crops: Array) -> Array:
        """Each class's probability for what `prepare` gave, or a regression's values."""
        return activated(self._finite_logits(crops), self.activation)

    def predict(self, crops: Array, top: int) -> list[Prediction]:
        """The `top` likeliest classes of what `prepare` gave, the likeliest first; or a regression's values."""
        logits = self._finite_logits(crops)
        scores = activated(logits, self.activation).tolist()
        if self.activation == "none":
            return [Prediction(index=at, label=self.classes[at], value=each) for at, each in enumerate(scores)]
        best = np.argsort(-logits, kind="stable")[:top].tolist()
        return [Prediction(index=at, label=self.classes[at], probability=scores[at]) for at in best]

    def _finite_logits(self, crops: Array) -> Array:
        logits: Array = self._logits(crops).numpy()
        if not np.isfinite(logits.max()) or (self.activation == "none" and not np.isfinite(logits).all()):
            raise DataError(
                f"{self.name} gives scores that are not finite; check its weights and the scaling of pixels"
            )
        return logits


def open_predictor(flags: ModelFlags) -> Predictor:
    classifier = open_classifier(flags, any_image=True)
    with errors_name_model(flags):
        return Predictor(classifier)
