"""Resolving a command's MODEL argument: a zoo name, `file.py:factory`, or a run's file."""

import contextlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from lionet import nn, zoo
from lionet._array.torch_tensors import is_torch_module
from lionet._checkpoint.card import NO_PREPROCESSING, Card, has_card
from lionet._checkpoint.layer_settings import differences, layer_settings
from lionet._data.transforms.base import steps_of
from lionet._engine.core import Device
from lionet._host.errors import ArgumentError, DataError, DTypeError, LionetError, ShapeError
from lionet._inference import torch_modules
from lionet._inference.hugging_face import files
from lionet._inference.hugging_face.modules import TransformersModel
from lionet._inference.pixels import geometric_steps
from lionet._training.checkpoint import is_final_checkpoint, read_model
from lionet._training.folder import BEST, CHECKPOINTS, MODEL, SNAPSHOTS, RunFolder
from lionet._zoo.registry import ModelSpec, look_up
from lionet.data import transforms

Factory: TypeAlias = str | Callable[..., Any]  # a zoo name, an ONNX file, FILE.py:FACTORY, or that callable


def find(name: str, seed: int = 0) -> tuple[str, ModelSpec]:
    """The name under which a model is saved, and its spec. For `file.py:factory` this runs the file.

    `seed` is for the initial weights of a PyTorch module.
    """
    if is_onnx(name):
        from lionet._inference.onnx_heads import OnnxWithHead

        return Path(name).name, ModelSpec(lambda classes: OnnxWithHead(Path(name).expanduser()).add_head(classes))
    if ":" in name[1:] or name.endswith(".py"):
        saved_name, make = import_factory(name, seed)
        return saved_name, ModelSpec(make)
    try:
        return name, look_up(name)._replace(make=lambda classes: zoo.create(name, classes))
    except ArgumentError as error:
        error.message += files.hint(name)
        raise


def not_found(name: str) -> ArgumentError:
    known = ", ".join(zoo.names())
    return ArgumentError(f"{name!r} is not a file or folder, nor one of the models {known}{files.hint(name)}")


def is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") and not Path(name).expanduser().is_dir()


def is_factory(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py") or name.endswith(".py")


def import_factory(name: str, seed: int = 0) -> tuple[str, Callable[[int | None], nn.Layer]]:
    """Run the file of `file.py:factory`. Gives the name for a card, and a function of the number of classes."""
    if name.endswith(".py"):
        raise ArgumentError(f"name the function or class that makes the model too, as in {name}:create")
    file, _, function = name.rpartition(":")
    path = Path(file).expanduser()
    factory = getattr(_import(path), function, None)
    if not callable(factory) or isinstance(factory, nn.Layer) or is_torch_module(factory):
        raise ArgumentError(f"{path} has no function or class {function!r}")
    return f"{path.name}:{function}", lambda classes: _call(factory, name, classes, seed)


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_model_{path.stem}", path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise ArgumentError(f"there is no Python file {path}")
    sys.path.insert(0, str(path.resolve().parent))  # it may import its neighbours, as a script can
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _call(factory: Callable[..., Any], name: str, classes: int | None, seed: int = 0) -> nn.Layer:
    """The number of classes goes to a parameter `num_classes`, or else to the only one that has no default."""
    if isinstance(factory, type):  # whose own signature would be that of Layer.__new__
        _self, *parameters = inspect.signature(factory.__init__).parameters.values()  # type: ignore[misc]
    else:
        parameters = list(inspect.signature(factory).parameters.values())
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    receivers = [each for each in named if each.name == "num_classes" or each.default is each.empty]
    if len(receivers) > 1:
        wanted = ", ".join(each.name for each in receivers)
        raise ArgumentError(f"{name} needs {wanted}, but a factory is given only the number of classes")
    if receivers and classes is None and receivers[0].default is receivers[0].empty:
        raise ArgumentError(f"{name} needs the number of classes; name them with --labels")
    if receivers and classes is not None:
        (receiver,) = receivers
        is_positional = receiver.kind is receiver.POSITIONAL_ONLY
        factory = partial(factory, classes) if is_positional else partial(factory, **{receiver.name: classes})
    model = torch_modules.seeded(factory, seed)
    if is_torch_module(model):
        return torch_modules.as_classifier(model)
    if not isinstance(model, nn.Layer):
        raise ArgumentError(f"{name} must give an nn.Layer or a PyTorch module, but gave {type(model).__name__}")
    return model


def model_file(path: Path) -> Path:
    """The file itself, or the finished model of the run in that folder."""
    path = path.expanduser()
    if not path.is_dir():
        return path
    if checkpoints := RunFolder(path).checkpoints():
        newest = checkpoints[-1]
        if not (path / MODEL).exists():
            raise DataError(f"the run in {path} has not finished. Give its newest checkpoint: {newest}")
        with contextlib.suppress(DataError):  # a damaged checkpoint does the model no harm
            if not is_final_checkpoint(newest):
                print(f"{path / MODEL} is from before the run was extended; {newest} is newer", file=sys.stderr)
    return path / MODEL


def run_of(path: Path) -> RunFolder | None:
    """The run whose folder or model this is, unless the file has been moved out of it."""
    path = path.expanduser()
    if path.name in (MODEL, BEST):
        path = path.parent
    elif path.suffix == ".safetensors" and path.parent.name in (CHECKPOINTS, SNAPSHOTS):
        path = path.parent.parent
    return RunFolder(path) if RunFolder(path).read_settings() is not None else None


def require_card(path: Path) -> None:
    if not has_card(path):
        raise DataError(f"{path} was not written by a training run. Give its model's zoo name, and --weights {path}")


def rebuild(path: Path, factory: Factory | None, device: Device) -> tuple[nn.Layer, Card]:
    """Load a run's model in eval mode, created by `factory`, the zoo or transformers. No other user code runs."""
    card, weights = read_model(path, device)
    if factory is None and card.transformers_config is not None:
        return TransformersModel(str(path), card.transformers_config).load(weights).to(device), card
    if factory is None and card.name.lower().endswith(".onnx"):
        raise ArgumentError(f"{path} holds weights for the graph of {card.name!r}, so name it: --factory FILE.onnx")
    if factory is None and card.name not in zoo.names():
        raise ArgumentError(
            f"{path} holds the weights of {card.name!r}, which is not in the zoo. Loading a file never runs code, "
            "so name what makes that model: --factory FILE.py:FACTORY"
        )
    classes = card.num_classes or len(card.classes)
    name = getattr(factory, "__name__", None) or str(factory or card.name)
    model = (_call(factory, name, classes) if callable(factory) else find(name)[1].make(classes)).to(device).eval()
    if changes := differences(card.layers, layer_settings(model)):
        raise ArgumentError(f"{name} is not the model that {path} was saved from: {'; '.join(changes[:8])}")
    try:
        model.load_state_dict(weights)
    except (ArgumentError, DTypeError, ShapeError) as error:
        raise ArgumentError(f"{name} is not the model that {path} was saved from: {error.message}") from None
    return model, card


def stored_preprocessing(card: Card, path: Path) -> transforms.Compose | None:
    """The preprocessing in the card of the file at `path`, or None if samples go to the model unchanged."""
    if card.preprocessing in (NO_PREPROCESSING, None):
        return None
    try:
        steps = transforms.from_config(card.preprocessing, card.arrays)
        geometric = geometric_steps(steps_of(steps))
        if card.image_size is None or not geometric or isinstance(geometric[0], transforms.Resize):
            return steps
        height, width = card.image_size  # a crop would show another part of an image of another size
        return transforms.Compose(transforms.Resize((height, width)), steps)
    except LionetError as error:
        raise DataError(f"{path} is damaged: {error.message}") from None
