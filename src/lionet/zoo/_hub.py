"""Files from the Hugging Face hub, which its client keeps in its own cache."""

import json
from pathlib import Path

from lionet._host.errors import DataError
from lionet._host.extras import require

IMAGENET_CLASSES = 1000
_NAMES_REPOSITORY = "microsoft/resnet-50"  # timm's repositories do not list the classes


def fetch(repository: str, file: str) -> Path:
    """A file that has been downloaded once is used as it is, with no call to the hub."""
    hub = require("huggingface_hub", "hub", "downloading pretrained models")
    if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the client's errors and those of its HTTP library have no other base in common
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise DataError(f"cannot download {file} of {repository} from the Hugging Face hub: {cause}") from None


def imagenet_classes() -> list[str]:
    """The names of ImageNet's 1,000 classes, in the order of a pretrained model's logits. They are downloaded once."""
    path = fetch(_NAMES_REPOSITORY, "config.json")
    try:
        names = json.loads(path.read_bytes())["id2label"]
        return [str(names[str(index)]) for index in range(IMAGENET_CLASSES)]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DataError(f"{path} does not name ImageNet's classes: {error!r}") from None
