"""Downloads from the Hugging Face hub, which its client caches."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from lionet._host.errors import DataError
from lionet._host.extras import require
from lionet._zoo.pretrained import PixelFormat

IMAGENET_CLASSES = 1000
_NAMES_REPOSITORY = "microsoft/resnet-50"  # timm's repositories do not list the classes


def _client() -> Any:
    return require("huggingface_hub", "hub", "downloading from the Hugging Face hub")


def cached(repository: str, file: str) -> Path | None:
    """The copy of a file that was downloaded earlier. This never contacts the hub."""
    with contextlib.suppress(ValueError):  # the client's error for a name that no repository can have
        if isinstance(found := _client().try_to_load_from_cache(repository, file), str):
            return Path(found)
    return None


def fetch(repository: str, file: str) -> Path:
    """Download a file. A cached copy is used without contacting the hub."""
    hub = _client()
    if found := cached(repository, file):
        return found
    try:
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the client's errors and those of its HTTP library have no other base in common
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"cannot download {file} of {repository} from the Hugging Face hub: {cause}") from None


def check_input_config(repository: str, pixels: PixelFormat, side: int) -> None:
    """Reject weights whose `config.json` has another mean, standard deviation or input size than our preprocessing."""
    path = fetch(repository, "config.json")
    ours = {"mean": pixels.mean, "std": pixels.std, "input_size": (pixels.channels, side, side)}
    try:
        theirs = json.loads(path.read_bytes())["pretrained_cfg"]
        errors = [
            f"its {key} is {theirs[key]}, not {list(value)}"
            for key, value in ours.items()
            if not np.allclose(theirs[key], value, atol=1e-3)
        ]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DataError(f"{path} does not say what input the weights of {repository} take: {error!r}") from None
    if errors:
        raise DataError(
            f"{repository} takes another input than Lionet would prepare: {'; '.join(errors)}. To use it, download its "
            "model.safetensors, give that file's path, and prepare the images as its config.json says."
        )


def imagenet_classes() -> list[str]:
    """The names of ImageNet's 1,000 classes, in the order of a pretrained model's logits. They are downloaded once."""
    path = fetch(_NAMES_REPOSITORY, "config.json")
    try:
        names = json.loads(path.read_bytes())["id2label"]
        return [str(names[str(index)]) for index in range(IMAGENET_CLASSES)]
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DataError(f"{path} does not name ImageNet's classes: {error!r}") from None
