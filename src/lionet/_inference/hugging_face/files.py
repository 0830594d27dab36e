"""Telling a Hugging Face model from a run or a mistyped path, and finding its files."""

import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any

from lionet._checkpoint.card import has_card
from lionet._host.errors import ArgumentError, DataError, MissingExtraError
from lionet._host.extras import require
from lionet._host.files import file_errors
from lionet._training.folder import MODEL, RunFolder
from lionet._zoo import hub

PREFIX = "hf://"
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".onnx", ".safetensors", ".prototxt", ".caffemodel", ".pt", ".pth", ".bin", ".py", ".json")
# Any other OWNER/NAME may as well be a private path with a typing error, so the hub is not asked without the prefix.
_PUBLISHERS = ("apple", "facebook", "google", "microsoft", "nvidia", "openai", "timm")


def is_model(name: str) -> bool:
    """Whether a command's MODEL is a folder of `save_pretrained`, or on the hub. This never uses the network."""
    if name.startswith(PREFIX):
        return True
    path = Path(name).expanduser()
    if path.exists():
        return (path / CONFIG).is_file() and not _is_run(path)
    if not _could_be_repository(name) or path.parent.exists():
        return False
    with contextlib.suppress(MissingExtraError):
        if hub.cached(name, CONFIG):
            return True
    return path.parent.name in _PUBLISHERS


def hint(name: str) -> str:
    """What to add to the error for a MODEL that was not found."""
    return f". For a model on the Hugging Face hub, write {PREFIX}{name}" if _could_be_repository(name) else ""


def _could_be_repository(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name)) and not name.lower().endswith(_FILE_SUFFIXES)


def _is_run(folder: Path) -> bool:
    return bool(RunFolder(folder).checkpoints()) or ((folder / MODEL).is_file() and has_card(folder / MODEL))


class ModelFiles:
    """The files of a model that `is_model` has accepted. Those on the hub are downloaded when they are asked for."""

    def __init__(self, name: str) -> None:
        path = Path(name).expanduser()
        self._folder = path if not name.startswith(PREFIX) and path.exists() else None
        self.name = name.removeprefix(PREFIX) if self._folder is None else self._folder.resolve().name
        if self._folder is None and not _REPOSITORY.fullmatch(self.name):
            raise ArgumentError(f"{name} is not a name on the Hugging Face hub, like {PREFIX}microsoft/resnet-50")

    def path(self, file: str) -> Path:
        if self._folder is None:
            require("huggingface_hub", "transformers", "a Hugging Face model")  # the extra that brings all it needs
            if not hub.cached(self.name, file):
                print(f"downloading {file} of {self.name} from the Hugging Face hub", file=sys.stderr)
            return hub.fetch(self.name, file)
        if not (self._folder / file).is_file():
            raise DataError(f"{self._folder} has no {file}")
        return self._folder / file

    def config(self) -> dict[str, Any]:
        path = self.path(CONFIG)
        with file_errors("read", path):
            content = path.read_bytes()
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(f"{path} is not a JSON object: {error}") from None

    def weights_folder(self) -> Path:
        if self._folder is not None:
            return self._folder
        errors = []
        for file in sorted(_WEIGHTS, key=lambda file: not hub.cached(self.name, file)):
            try:
                return self.path(file).parent
            except DataError as error:
                errors.append(error.message)
        raise DataError("\n".join(errors))
