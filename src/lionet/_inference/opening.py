"""Loading a model, with its classes and preprocessing, from its name or path and the command's flags."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lionet import nn, zoo
from lionet._autograd import no_grad
from lionet._checkpoint.card import Activation, Card, has_card
from lionet._checkpoint.tensors import load
from lionet._compile.function import compile
from lionet._data.datasets import numbered_classes
from lionet._engine.core import Device, DeviceLike, Tensor, get_device
from lionet._host.errors import ArgumentError, DataError, LionetError, MissingExtraError
from lionet._inference import imported, labels, models, pixels
from lionet._inference.hugging_face import files, processors
from lionet._inference.hugging_face.modules import TransformersModel
from lionet._inference.labels import ClassNames
from lionet._inference.outputs import Logits, Outputs, upgraded
from lionet._inference.pixels import PixelFlags
from lionet._zoo.factory import read_weights, with_weights
from lionet._zoo.registry import look_up
from lionet.data.transforms import Compose, Normalize


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    """The flags that `predict`, `serve` and `eval` share."""

    model: str  # a zoo name or a path
    factory: models.Factory | None = None
    weights: Path | None = None
    output: str | None = None
    labels: str | Sequence[str] | None = None  # a file, or the names
    activation: Activation | None = None
    device: DeviceLike = None
    pixels: PixelFlags = dataclasses.field(default_factory=PixelFlags)


class Classifier(NamedTuple):
    """A model of any origin, with all that is needed to use it."""

    name: str
    model: nn.Layer  # in eval mode
    outputs: Outputs
    labels: ClassNames  # which may be empty for a run on data without classes
    input_shape: tuple[int, ...] | None
    preprocessing: Compose | None
    columns: tuple[str, ...] = ()  # of the table that it was trained on
    fixed_batch: int | None = None  # the batch size, if the file's is static
    label: str | None = None  # the column that its run took the labels from
    on_white: bool = False  # as in its card
    transformers_config: dict[str, Any] | None = None  # of a Hugging Face model

    def logits(self) -> nn.Layer:
        """The model, wrapped to return a logit for each class, or a regression's values."""
        return Logits(self.name, self.model, self.outputs).eval()


def open_classifier(flags: ModelFlags, *, any_image: bool) -> Classifier:
    """With `any_image`, a model that was trained on images of one size gets the steps that bring others to it."""
    path, device = Path(flags.model).expanduser(), get_device(flags.device)
    is_imported = path.suffix.lower() in imported.SUFFIXES and not path.is_dir()
    is_zoo = flags.model in zoo.names() and (flags.weights is not None or not path.exists())
    is_factory = models.is_factory(flags.model) and not path.is_dir()
    is_hugging_face = not is_zoo and files.is_model(flags.model)
    _check_flags_apply(flags, is_imported, is_zoo or is_factory, is_hugging_face)
    if is_imported:
        found = _from_import(path, flags, device)
    elif is_zoo:
        found = _from_zoo(flags, device)
    elif is_hugging_face:
        found = _from_hugging_face(flags, device)
    elif is_factory:
        found = _from_factory(flags, device)
    elif path.exists():
        found = _from_run(models.model_file(path), flags.factory, flags.pixels, device)
    else:
        raise models.not_found(flags.model)
    if flags.activation not in (None, found.outputs.activation):
        found = found._replace(outputs=Outputs(flags.activation))
    any_image = any_image or flags.pixels != PixelFlags()
    with errors_name_model(flags):
        if any_image or is_imported or is_zoo:
            found = _for_images(found, flags.pixels, required=any_image)
        if (any_image and not found.labels.names) or (found.outputs.activation == "none" and found.input_shape):
            found = _name_all_outputs(found)
    is_binary = found.outputs.activation == "sigmoid" and len(found.labels.names) == 1
    if is_binary:
        found = found._replace(labels=labels.binary_classes(found.labels.names[0]))
    if flags.labels is not None:
        found = found._replace(labels=labels.apply(flags.labels, found.labels.names, is_binary=is_binary))
    return found


@contextmanager
def errors_name_model(flags: ModelFlags) -> Iterator[None]:
    """Add the model's file to the block's errors, since lazy layers check their weights only at the first call."""
    try:
        yield
    except LionetError as error:
        if (file := str(flags.weights or flags.model)) not in error.message:
            error.message += f"\nThe model is from {file}."
        raise


def _check_flags_apply(flags: ModelFlags, is_imported: bool, takes_weights: bool, is_hugging_face: bool) -> None:
    if flags.output is not None and not is_imported:
        raise ArgumentError("--output is for ONNX and Caffe models")
    if flags.factory is not None and (is_imported or takes_weights or is_hugging_face):
        raise ArgumentError("--factory is for a run whose model is not from the zoo")
    if flags.weights is not None and not (is_imported or takes_weights):
        raise ArgumentError(f"--weights goes with a zoo name, a factory or a prototxt, and {flags.model!r} is none")


def _from_card(model: nn.Layer, card: Card, path: Path) -> Classifier:
    preprocessing = models.stored_preprocessing(card, path)
    classes = (*card.classes, *numbered_classes(card.num_classes or 0)[len(card.classes) :])
    card = upgraded(card, path)
    outputs = Outputs(card.activation, card.ends_in_activation)
    shape = (1, *card.input_shape) if card.input_shape and len(card.input_shape) == 2 else card.input_shape
    found = Classifier(card.name, model, outputs, ClassNames(classes), shape, preprocessing, card.columns)
    return found._replace(label=card.label, on_white=card.on_white)


class _WithChannelAxis(nn.Layer):
    """Lets a model of (batch, height, width) take grey images as the others do."""

    def __init__(self, model: nn.Layer) -> None:
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.model(x.squeeze(1))
        return outputs


def _from_run(path: Path, factory: models.Factory | None, flags: PixelFlags, device: Device) -> Classifier:
    models.require_card(path)
    model, card = models.rebuild(path, factory, device)
    if card.preprocessing is None and not flags.scales:
        raise _unknown_preprocessing(path)
    return _from_card(_WithChannelAxis(model).eval() if len(card.input_shape or ()) == 2 else model, card, path)


def _unknown_preprocessing(path: Path) -> DataError:
    return DataError(
        f"{path} does not say how its input is prepared: it was trained on images that your own code had scaled or "
        "transformed, or with a random transform and no test data. Give its scaling with --scale, --mean and "
        "--std, or use it from Python, with model.load_state_dict(ln.load(path))."
    )


def _warn_default_scaling(path: Path, scaling: str) -> None:
    print(f"{path.name} gets {scaling}; see --scale, --mean, --std and --bgr", file=sys.stderr)


def _from_zoo(flags: ModelFlags, device: Device) -> Classifier:
    if flags.weights is not None and has_card(path := models.model_file(flags.weights)):
        return _from_run(path, flags.model, flags.pixels, device)
    name, entry = flags.model, look_up(flags.model)
    weights = read_weights(name, flags.weights)
    model = with_weights(name, weights, None).to(device).eval()
    classes = numbered_classes(weights.num_classes or 0)
    if flags.weights is None and flags.labels is None:
        try:
            classes = tuple(zoo.imagenet_classes())
        except (DataError, MissingExtraError) as error:
            print(f"classes go by their numbers, unless --labels names them: {error.message}", file=sys.stderr)
    pixel_format = weights.config.pixels
    if flags.weights is not None and not flags.pixels.scales:
        _warn_default_scaling(flags.weights, pixel_format.describe())
    shape = (pixel_format.channels, entry.image_size, entry.image_size)
    steps = weights.config.preprocessing(entry.image_size)
    return Classifier(name, model, Outputs("softmax"), ClassNames(classes), shape, steps)


def _from_hugging_face(flags: ModelFlags, device: Device) -> Classifier:
    source = files.ModelFiles(flags.model)
    published = TransformersModel(source.name, source.config())
    steps, shape = processors.preprocessing_of(source, published.channels, flags.pixels)
    model = published.load(source.weights_folder()).to(device)
    found = Classifier(source.name, model, Outputs(published.activation), ClassNames(published.classes), shape, steps)
    return found._replace(transformers_config=published.settings)


def _from_factory(flags: ModelFlags, device: Device) -> Classifier:
    """The weights are a run's, those of a state dict, or else those that the factory loads."""
    path = None if flags.weights is None else models.model_file(flags.weights)
    if path is not None and path.suffix == ".safetensors" and has_card(path):
        return _from_run(path, flags.model, flags.pixels, device)
    name, make = models.import_factory(flags.model)
    if flags.pixels.image_size is None or not flags.pixels.scales:
        raise ArgumentError(
            f"{name} does not say how images are prepared for it. Give --image-size, and --scale or --mean and --std; "
            "or --weights with a run of lionet train."
        )
    named = None if flags.labels is None else labels.apply(flags.labels, ()).names
    model = make(len(named) if named else None).to(device).eval()
    with errors_name_model(flags):
        if path is not None:
            model.load_state_dict(load(path, device))
        filters = next((each for each in model.state_dict().values() if each.ndim == 4), None)
        shape = (1 if filters is not None and filters.shape[1] == 1 else 3, *flags.pixels.image_size)
        count, outputs = imported.probe(model, None, shape, flags.pixels)
    return Classifier(name, model, outputs, ClassNames(numbered_classes(count)), shape, None)


def _from_import(path: Path, flags: ModelFlags, device: Device) -> Classifier:
    weights = flags.weights and flags.weights.expanduser()
    is_prepared = dataclasses.replace(flags.pixels, bgr=False).scales
    model = imported.ImportedClassifier(path, weights, flags.output, is_prepared=is_prepared).to(device).eval()
    if model.card is not None and model.card.preprocessing is not None:
        return _from_card(model, model.card, path)._replace(fixed_batch=model.fixed_batch)
    if model.card is not None and not flags.pixels.scales:
        raise _unknown_preprocessing(path)
    shape = model.image_shape(flags.pixels.image_size)
    if not flags.pixels.scales:
        _warn_default_scaling(path, f"{'grey' if shape[0] == 1 else 'RGB'} pixels from 0 to 255")
    raw = Compose(Normalize(0, 1 / 255))  # pixels from 0 to 255
    count, outputs = imported.probe(model, raw, shape, flags.pixels)
    classes = model.card.classes if model.card and len(model.card.classes) == count else numbered_classes(count)
    if model.card is not None and model.card.activation is not None:
        outputs = Outputs(model.card.activation, model.card.ends_in_activation)
    return Classifier(path.name, model, outputs, ClassNames(classes), shape, raw, fixed_batch=model.fixed_batch)


def _for_images(found: Classifier, flags: PixelFlags, required: bool) -> Classifier:
    """Add preprocessing for images of any size. Other models are returned unchanged, or rejected if `required`."""
    if found.input_shape is None or len(found.input_shape) != 3 or found.input_shape[0] not in (1, 3):
        if not required:
            return found
        raise DataError(f"{found.name} was trained on samples of shape {found.input_shape}, and not on images")
    channels, height, width = found.input_shape
    shape = (channels, *(flags.image_size or (height, width)))
    return found._replace(input_shape=shape, preprocessing=pixels.for_any_image(found.preprocessing, shape, flags))


def _name_all_outputs(found: Classifier) -> Classifier:
    with no_grad():
        count = compile(found.logits())(np.zeros((1, *(found.input_shape or ())), np.float32)).shape[1]
    return found if count == len(found.labels.names) else found._replace(labels=ClassNames(numbered_classes(count)))
