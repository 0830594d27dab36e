"""`ln.open_model`."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from lionet import nn
from lionet._array.torch_tensors import is_torch_module
from lionet._checkpoint.card import Activation
from lionet._checks import as_choice, as_count, as_positive, as_real
from lionet._data.images import is_pillow_image, read_file
from lionet._data.rgb import as_rgb
from lionet._data.transforms.base import Compose, as_sequence, sample_image
from lionet._engine.core import Array, DeviceLike
from lionet._host.errors import ArgumentError, DTypeError, LionetError
from lionet._inference.opening import Classifier, ModelFlags, errors_name_model, open_classifier
from lionet._inference.pixels import PixelFlags
from lionet._inference.predictor import Predictor

_FLAG = re.compile(r"(?<!\S)--([a-z]+(?:-[a-z]+)?)\b")  # in a message, where Python has a keyword


class SavedModel:
    """An image model, with all that is needed to use it.

    `transform` turns an image of any size into an input of `model`, and suits a `data.Loader`. `model` is in eval mode,
    and takes (batch, channels, height, width). `activation` is "softmax", "sigmoid", or "none" for a regression.
    """

    model: nn.Layer
    classes: tuple[str, ...]
    transform: Compose
    activation: Activation | None

    def __init__(self, classifier: Classifier) -> None:
        self._predictor, self._on_white = Predictor(classifier), classifier.on_white
        self.model, self.classes = classifier.model, classifier.labels.names
        self.transform, self.activation = self._predictor.transform, self._predictor.activation

    def predict(self, images: Any) -> Array:
        """Probabilities as float64 (images, classes), or (classes,) for one image. A regression gives its values.

        An image is a path, the bytes of a file, a Pillow image, or an array of uint8 or of floats from 0 to 1. Several
        come in a list or another iterable, or in an array with four axes.
        """
        is_one = isinstance(images, str | bytes | os.PathLike) or getattr(images, "ndim", 4) < 4
        if is_one or not isinstance(images, Iterable):
            return self._predictor.scores(self._prepared(images, "the image"))
        rows = [self._predictor.scores(self._prepared(each, f"image {index}")) for index, each in enumerate(images)]
        return np.reshape(rows, (len(rows), len(self.classes)))

    def _prepared(self, image: Any, name: str) -> Array:
        if isinstance(image, str | os.PathLike):
            return self._predictor.prepare(read_file(Path(image).expanduser()), os.fspath(image))
        if isinstance(image, bytes):
            return self._predictor.prepare(image, name)
        pixels = as_rgb(image, name, self._on_white) if is_pillow_image(image) else sample_image(image)
        if pixels.dtype != np.uint8 and not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ArgumentError(f"{name} has floats outside 0 to 1. Give it as uint8, and not scaled or transformed.")
        return self._predictor.prepare_pixels(pixels)

    def __repr__(self) -> str:
        return f"<{self._predictor.name} with {len(self.classes):,} classes>"


def open_model(
    path_or_name: str | os.PathLike[str],
    *,
    factory: Callable[..., Any] | str | None = None,
    weights: str | os.PathLike[str] | None = None,
    output: str | None = None,
    labels: Sequence[str] | os.PathLike[str] | None = None,
    activation: Activation | None = None,
    image_size: int | tuple[int, int] | None = None,
    resize: int | None = None,
    ten_crop: bool = False,
    scale: float | None = None,
    mean: float | Sequence[float] | None = None,
    mean_file: str | os.PathLike[str] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    device: DeviceLike = None,
) -> SavedModel:
    """Open what `lionet predict` does: a run, a zoo name, a Hugging Face classifier, or an ONNX or Caffe file.

    The keywords are that command's flags. `factory` may also be the function or class that makes a run's model, and
    `labels` a list of names.
    """
    if not isinstance(path_or_name, str | os.PathLike):
        raise DTypeError(f"open_model takes a path or a zoo name, not {type(path_or_name).__name__}")
    if isinstance(factory, nn.Layer) or is_torch_module(factory):
        raise DTypeError("factory is the function or class that makes the model, and not a model")
    sides = (
        [] if image_size is None else [as_count(x, "image_size") for x in as_sequence(image_size, (1, 2), "image_size")]
    )
    pixels = PixelFlags(
        image_size=(sides[0], sides[-1]) if sides else None,
        resize=None if resize is None else as_count(resize, "resize"),
        ten_crop=ten_crop,
        scale=None if scale is None else as_positive(scale, "scale"),
        mean=_per_channel(mean, "mean"),
        mean_file=None if mean_file is None else Path(mean_file),
        std=_per_channel(std, "std"),
        bgr=bgr,
    )
    if activation is not None:
        as_choice(activation, "activation", get_args(Activation))
    names = os.fspath(labels) if isinstance(labels, os.PathLike) else labels
    weights = None if weights is None else Path(weights)
    flags = ModelFlags(os.fspath(path_or_name), factory, weights, output, names, activation, device, pixels)
    try:
        classifier = open_classifier(flags, any_image=True)
        with errors_name_model(flags):
            return SavedModel(classifier)
    except LionetError as error:
        error.message = _FLAG.sub(lambda flag: f"`{flag[1].replace('-', '_')}`", error.message)
        raise


def _per_channel(given: float | Sequence[float] | None, name: str) -> tuple[float, ...] | None:
    return None if given is None else tuple(as_real(each, name) for each in as_sequence(given, (1, 3), name))
