"""Fine-tuning a Hugging Face or ONNX classifier in `lionet train`, with a new head unless the classes are the same."""

import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lionet import nn
from lionet._data.datasets import ImageDataset
from lionet._data.transforms.base import Compose, steps_of
from lionet._host.errors import ArgumentError, DataError
from lionet._inference import models, pixels
from lionet._inference.hugging_face import files, processors
from lionet._inference.hugging_face.modules import TransformersModel, Weights
from lionet._inference.opening import ModelFlags, open_classifier
from lionet._layers.modes import is_batch_norm
from lionet._tools.sources import Labelled
from lionet._tools.train import fine_tuning, preprocessing, tasks
from lionet._tools.train.preprocessing import AugmentPolicy, Preprocessing
from lionet._tools.train.request import TrainRequest
from lionet._training.checkpoint import read_model
from lionet._training.fingerprints import checksum_of
from lionet._zoo.registry import ModelSpec

# Without batch norms, as in a transformer or an export that has folded them, the zoo's rates undo what was learnt.
_WITHOUT_BATCH_NORMS = fine_tuning.FULL_MODEL._replace(rate_factor=0.02, sgd_rate=0.001)


class ImportedFineTuning:
    """It has the interface of `FineTuning`. `open_pretrained` gives the subclass for a model."""

    name: str
    checksum: str
    keeps_head: bool
    transformers_config: dict[str, Any] | None = None
    _model: nn.Layer
    _heads: list[str]
    _shape: pixels.Shape
    _steps: Compose  # as `pixels.for_any_image` gives them

    def __init__(self, request: TrainRequest) -> None:
        self._request = request
        self._after_backbone: set[str] = set()  # layers that have no trained weights either

    @property
    def entry(self) -> ModelSpec:
        return ModelSpec(self._make, initialize=self._initialize_heads)

    def prepare(self, dataset: Labelled, _image_size: int | None, augment: AugmentPolicy) -> Preprocessing:
        if not isinstance(dataset, ImageDataset):
            raise DataError("fine-tuning is for images, but the data set holds rows of numbers")
        *steps, _final_resize = steps_of(self._steps)
        return preprocessing.as_in_run(dataset, steps, self._shape[1:], augment)

    def _make(self, _num_classes: int) -> nn.Layer:
        has_batch_norms = any(map(is_batch_norm, self._model.sublayers().values()))
        defaults = fine_tuning.FULL_MODEL if has_batch_norms else _WITHOUT_BATCH_NORMS
        fine_tuning.set_up(self._model, [*self._heads, *self._after_backbone], self._request.freeze, defaults)
        return self._model

    def _initialize_heads(self, model: nn.Layer, _head: str) -> None:
        for head in () if self.keeps_head else self._heads:
            fine_tuning.reset_head(model, head, self._request.freeze)

    def _keep_head(self, head: Mapping[str, Any], rows: list[int] | None) -> None:
        """Put the `rows` of the old head, if any, in the order of the data's classes."""
        self.keeps_head = rows is not None
        if rows is not None:
            self._model.load_state_dict({key: value[np.array(rows)] for key, value in head.items()}, strict=False)


class _HuggingFace(ImportedFineTuning):
    def __init__(self, request: TrainRequest, name: str, dataset: Labelled, may_keep_head: bool) -> None:
        super().__init__(request)
        classes, activation = dataset.classes, tasks.activation_for(dataset)
        source = files.ModelFiles(name)
        self.name, published = source.name, TransformersModel(source.name, source.config())
        own, self._shape = processors.preprocessing_of(source, published.channels, request.pixels)
        if request.image_size is not None:
            self._shape = (published.channels, request.image_size, request.image_size)
        self._steps = pixels.for_any_image(own, self._shape, request.pixels)
        weights: Weights
        if request.weights is None:
            weights = source.weights_folder()
        else:
            published, weights = self._from_run(models.model_file(request.weights), published)

        architecture = published.with_classes(classes, activation)
        self._model, untrained = architecture.load_backbone(weights, request.seed)
        self.transformers_config, self._heads = architecture.settings, architecture.heads()
        self._after_backbone = {key.rpartition(".")[0] for key in untrained}
        state = self._model.state_dict()
        loaded = (value.numpy() for key, value in sorted(state.items()) if key not in untrained)
        self.checksum = checksum_of(itertools.chain([json.dumps(source.config(), sort_keys=True)], loaded))
        head = {key: value for key, value in state.items() if key.rpartition(".")[0] in self._heads}
        is_usable = may_keep_head and not untrained and published.activation == activation
        self._keep_head(head, fine_tuning.rows_for(classes, published.classes) if is_usable else None)

    def _from_run(self, path: Path, published: TransformersModel) -> tuple[TransformersModel, Weights]:
        models.require_card(path)
        card, weights = read_model(path, None)
        if card.transformers_config is None:
            raise ArgumentError(f"{path} holds the weights of {card.name!r}, which is not a Hugging Face model")
        return published.with_classes(card.classes, card.activation), weights


class _Onnx(ImportedFineTuning):
    def __init__(self, request: TrainRequest, name: str, dataset: Labelled, may_keep_head: bool) -> None:
        from lionet._inference.onnx_heads import OnnxWithHead

        super().__init__(request)
        classes, activation = dataset.classes, tasks.activation_for(dataset)
        if request.weights is not None:
            raise ArgumentError(f"{name} holds its own weights, so it takes no --weights. Convert that run to ONNX.")
        path = Path(name).expanduser()
        model = OnnxWithHead(path)
        if not request.pixels.scales and (model.card is None or model.card.preprocessing is None):
            raise ArgumentError(
                f"{name} does not say how pixels are scaled for it. Give --mean and --std, as for lionet predict, "
                "or --scale 1/255 for pixels from 0 to 1, or --scale 1 for 0 to 255."
            )
        found = open_classifier(ModelFlags(name, device=request.device, pixels=request.pixels), any_image=True)
        channels, height, width = found.input_shape or ()
        self.name, self._shape, self._steps = path.name, (channels, height, width), found.preprocessing or Compose()
        self.checksum = checksum_of(value.numpy() for _, value in sorted(found.model.state_dict().items()))
        if request.freeze:
            model.net.eval()  # the statistics of its batch norms are a part of what was learnt
        self._model, self._heads = model.add_head(len(classes)), ["head"]
        rows = fine_tuning.rows_for(classes, found.labels.names) if may_keep_head else None
        head = model.old_head() if rows and found.outputs.activation == activation else None
        self._keep_head({f"head.{key}": value for key, value in (head or {}).items()}, rows if head else None)


def open_pretrained(request: TrainRequest, name: str, dataset: Labelled, may_keep_head: bool) -> ImportedFineTuning:
    return (_Onnx if models.is_onnx(name) else _HuggingFace)(request, name, dataset, may_keep_head)
