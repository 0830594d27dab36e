"""What `lionet train` does differently for several labels an image, and for masks."""

import functools

import numpy as np

from lionet import losses, nn
from lionet._autograd import no_grad
from lionet._checkpoint.card import Activation
from lionet._data.datasets import ImageDataset, task_of
from lionet._engine.core import Tensor
from lionet._host.errors import ArgumentError
from lionet._layers.modes import in_eval_mode
from lionet._tools.sources import Labelled
from lionet._tools.train.augmentation import AugmentLevel
from lionet._tools.train.request import TrainRequest
from lionet._training.evaluation import Loss
from lionet._training.step import initialize_weights

_NEEDS_MODEL = (
    "{source} has masks, so it needs a model that gives logits (batch, classes, height, width) at the size of its "
    "input, such as a U-Net. {problem}"
)


def check_request(request: TrainRequest, dataset: Labelled) -> None:
    task = task_of(dataset)
    if task != "classification" and request.balance:
        raise ArgumentError(f"--balance needs one class for each image, and {request.source} is for {task} training")
    if task == "segmentation" and request.augment == AugmentLevel.MIX:
        raise ArgumentError("mixup and CutMix are not for masks; --augment strong is the highest level for them")
    if task == "segmentation" and ":" not in (request.model or ""):
        problem = "The zoo has none; name yours, as in: lionet train unet.py:create DATA"
        raise ArgumentError(_NEEDS_MODEL.format(source=request.source, problem=problem))


def check_model(request: TrainRequest, dataset: Labelled, model: nn.Layer, shape: tuple[int, ...]) -> None:
    """`shape` is that of an input."""
    if task_of(dataset) != "segmentation":
        return
    x = np.zeros((1, *shape), np.float32)
    initialize_weights(model, x)
    with no_grad(), in_eval_mode(model):
        output = model(x)
    wanted, found = (1, dataset.num_classes, *shape[1:]), output.shape if isinstance(output, Tensor) else "no tensor"
    if found != wanted:
        problem = f"{request.model} gives {found}, and not {wanted}"
        raise ArgumentError(_NEEDS_MODEL.format(source=request.source, problem=problem))


def loss_for(dataset: Labelled) -> Loss:
    if task_of(dataset) == "multi-label":
        return losses.binary_cross_entropy_with_logits
    if task_of(dataset) == "segmentation":
        assert isinstance(dataset, ImageDataset)
        return functools.partial(losses.cross_entropy, ignore_index=dataset.ignore_index)
    return losses.cross_entropy


def activation_for(dataset: Labelled) -> Activation:
    return "sigmoid" if task_of(dataset) == "multi-label" else "softmax"


def describe(dataset: Labelled) -> str:
    """For a task other than classification."""
    if task_of(dataset) == "multi-label":
        return "an image may have several labels, so each class gets a sigmoid"
    ignored = getattr(dataset, "ignore_index", None)
    ignoring = "" if ignored is None else f"; pixels of the value {ignored} are ignored"
    return f"segmentation into {dataset.num_classes:,} classes{ignoring}"
