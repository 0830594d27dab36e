"""Names that show a folder to be something other than a class."""

import re
from collections.abc import Sequence

_CONTAINER = re.compile(r"(jpeg|png|all)?(images|imgs)\d*|leftimg8bit|.*images(part)?\d+|(part|batch|fold|shard)\d+")
_ANNOTATIONS = re.compile(r"annotations|groundtruths?|gtfine|gtcoarse|trimaps|segmentation(class|object)(aug)?")
_UNLABELLED = re.compile(r"unlabell?ed(images|data)?|unsorted|(seg|single|to)?pred(ict(ions?)?)?")
# These may be classes too, as in mask and no_mask, so they count only as a pair.
_INPUT_WORDS = {"image", "img", "frame", "input", "photo", "rgb", "scan", "original", "jpegimage", "pngimage"}
_TARGET_WORDS = {"mask", "label", "gt", "seg", "segmentation", "annotation", "target", "depth", "pedmask"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def is_container(name: str) -> bool:
    """As `images` and `part_2` do."""
    return _CONTAINER.fullmatch("".join(_words(name))) is not None


def is_unlabelled(name: str) -> bool:
    return _UNLABELLED.fullmatch("".join(_words(name))) is not None


def annotations_among(names: Sequence[str]) -> list[str]:
    """The folders that hold the masks or boxes of the images in another of these."""
    last_words = {name: "".join(_words(name)[-1:]).removesuffix("s") for name in names}
    has_inputs = any(word in _INPUT_WORDS or is_container(name) for name, word in last_words.items())
    is_pair = len(names) == 2 and sum("mask" in name.lower() or "label" in name.lower() for name in names) == 1
    return [
        name
        for name, word in last_words.items()
        if (len(names) > 1 and _ANNOTATIONS.fullmatch("".join(_words(name))))
        or (has_inputs and word in _TARGET_WORDS)
        or (is_pair and name.lower() in ("masks", "labels"))
    ]
