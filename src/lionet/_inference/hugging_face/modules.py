"""Building an image classifier from its configuration and weights, with only the classes that transformers ships."""

import copy
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from lionet import nn
from lionet._checkpoint.card import Activation
from lionet._engine.core import Tensor
from lionet._host.errors import DataError, LionetError, ShapeError, UnsupportedError
from lionet._host.formats import MAX_CLASSES
from lionet._inference import torch_modules
from lionet._inference.hugging_face.library import size_limit, transformers_for

Weights = Path | Mapping[str, Tensor]  # a folder of `save_pretrained`, or a state dict

# Settings that transformers acts on by loading other files or kernels, or that change what the module returns.
_IGNORED = (
    *("attn_implementation", "experts_implementation", "transformers_weights", "name_or_path"),
    *("return_dict", "torchscript", "output_attentions", "output_hidden_states", "dtype", "torch_dtype"),
)


class TransformersModel:
    """The architecture that the content of a `config.json` describes. That may come from anywhere, as may a card."""

    def __init__(self, name: str, settings: Mapping[str, Any]) -> None:
        self.name = name
        with transformers_for(name) as transformers:
            kind, classifiers = settings.get("model_type"), transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
            settings = _vetted(name, settings)
            if kind not in transformers.CONFIG_MAPPING or transformers.CONFIG_MAPPING[kind] not in classifiers:
                raise DataError(
                    f"{name} has the model_type {kind!r:.60}, of which transformers has no image classifier"
                )
            self._config = transformers.CONFIG_MAPPING[kind].from_dict(settings)
            found = classifiers[type(self._config)]
            choices = found if isinstance(found, tuple | list) else [found]  # as DeiT with and without a teacher
            named = [each for each in choices if each.__name__ in (self._config.architectures or ())]
            self._class = (named or choices)[0]
            self.classes = tuple(str(self._config.id2label[index]) for index in range(self._config.num_labels))

    @property
    def settings(self) -> dict[str, Any]:
        """For a card. Defaults are included, since another version of transformers may have others."""
        return _vetted(self.name, json.loads(self._config.to_json_string(use_diff=False)))

    @property
    def activation(self) -> Activation:
        """As in transformers' pipeline."""
        if self._config.problem_type == "regression":
            return "none"
        is_multi_label = self._config.problem_type == "multi_label_classification"
        return "sigmoid" if is_multi_label or len(self.classes) == 1 else "softmax"

    @property
    def channels(self) -> int:
        return int(getattr(self._config, "num_channels", 3))

    def with_classes(self, classes: Sequence[str], activation: Activation | None) -> "TransformersModel":
        """The same architecture, with another head."""
        problem = "multi_label_classification" if activation == "sigmoid" else "single_label_classification"
        labels = {"id2label": dict(enumerate(classes)), "label2id": {name: at for at, name in enumerate(classes)}}
        return TransformersModel(self.name, self.settings | labels | {"problem_type": problem})

    def heads(self) -> list[str]:
        """The names of the layers whose sizes depend on the number of classes."""
        ours, wider = self._shapes(len(self.classes) + 1), self._shapes(len(self.classes) + 2)
        return sorted({key.rpartition(".")[0] for key in ours if ours[key] != wider[key]})

    def _shapes(self, num_labels: int) -> dict[str, Any]:
        import torch

        config = copy.deepcopy(self._config)
        config.num_labels = num_labels
        with transformers_for(self.name), torch.device("meta"):
            return {key: tensor.shape for key, tensor in self._class(config).state_dict().items()}

    def load(self, weights: Weights) -> nn.Layer:
        """The trained classifier, in eval mode."""
        module, untrained = self._from_pretrained(weights)
        if untrained and not _in_backbone(untrained):
            raise DataError(f"{self.name} has no trained last layer for its classes. Fine-tune it with lionet train.")
        self._require_none(untrained)
        return torch_modules.as_classifier(module).eval()

    def load_backbone(self, weights: Weights, seed: int) -> tuple[nn.Layer, list[str]]:
        """The classifier in train mode, and the names of the tensors after its backbone that `weights` did not fill."""
        module, untrained = torch_modules.seeded(lambda: self._from_pretrained(weights), seed)
        self._require_none(_in_backbone(untrained))
        return torch_modules.as_classifier(module.train()), untrained

    def _from_pretrained(self, weights: Weights) -> tuple[Any, list[str]]:
        import torch

        state = None if isinstance(weights, Path) else {key: torch.tensor(x.numpy()) for key, x in weights.items()}
        with transformers_for(self.name), size_limit(self.name, _stored_bytes(weights), len(self.classes)):
            module, report = self._class.from_pretrained(
                weights if state is None else None,
                state_dict=state,
                config=self._config,
                dtype=torch.float32,
                weights_only=True,
                local_files_only=True,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        module.forward = _raising_shape_errors(module.forward)
        untrained = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
        return module, sorted(key for key in untrained if not key.endswith("num_batches_tracked"))

    def _require_none(self, untrained: Sequence[str]) -> None:
        if untrained:
            shown = ", ".join(untrained[:3]) + (f" and {len(untrained) - 3} more" if untrained[3:] else "")
            raise DataError(
                f"the weights of {self.name} do not fit its configuration: missing or misshapen are {shown}"
            )


def _stored_bytes(weights: Weights) -> int:
    if isinstance(weights, Path):
        return sum(file.stat().st_size for file in weights.iterdir() if file.suffix in (".safetensors", ".bin"))
    return sum(tensor.size * tensor.dtype.itemsize for tensor in weights.values())


def _raising_shape_errors(forward: Callable[..., Any]) -> Callable[..., Any]:
    """A model with position embeddings raises a ValueError for an image of another size."""

    def checked(images: Any) -> Any:
        try:
            return forward(images)
        except LionetError:
            raise
        except ValueError as error:
            raise ShapeError(str(error).rstrip(".")) from error

    return checked


def _in_backbone(keys: Collection[str]) -> list[str]:
    """A checkpoint without a head may also lack the pooler, which comes just before it."""
    return [key for key in keys if "classifier" not in key.partition(".")[0] and ".pooler." not in key]


def _vetted(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings without any that could make transformers import or download code, at any depth."""
    if settings.get("auto_map"):
        raise UnsupportedError(
            f"{name} needs code of its own, and loading a model never runs code. If you trust it, load it in a "
            "function of yours, and give that as FILE.py:FACTORY."
        )
    if settings.get("quantization_config"):
        raise UnsupportedError(f"{name} is quantised, and only floating-point weights are supported")
    if isinstance(count := settings.get("num_labels"), int) and count > MAX_CLASSES:  # transformers would name each
        raise DataError(f"{name} has {count:,} classes, and the limit is {MAX_CLASSES:,}")
    if "pretrained_cfg" in settings or str(settings.get("model_type")).startswith("timm"):
        raise UnsupportedError(
            f"{name} is a model of timm. Give its zoo name if it has one, or FILE.py:FACTORY for a function that "
            "calls timm.create_model."
        )
    return {
        key: _vetted(name, value) if isinstance(value, dict) and key not in ("id2label", "label2id") else value
        for key, value in settings.items()
        if not key.startswith("_") and key not in _IGNORED
    }
