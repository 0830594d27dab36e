"""Data sets whose images are files of their own."""

import re
from collections.abc import Sequence
from pathlib import Path

from lionet._engine.core.dtypes import Array
from lionet.data._datasets import ImageDataset, checked_index
from lionet.data._images import decode_image, read_file

# Some of these cannot be decoded. They are here so that such photos are reported, and not left out in silence.
SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m|avif|hei[cf]|jp2|jxl)"
_IMAGE_NAME = re.compile(SUFFIX + "$", re.IGNORECASE)


def is_image_name(name: str) -> bool:
    return _IMAGE_NAME.search(name) is not None


class ImageFiles(ImageDataset):
    def __init__(self, root: Path, names: Sequence[str], labels: Array, classes: Sequence[str]) -> None:
        self.root, self.names, self.labels, self.classes = root, names, labels, tuple(classes)
        self._absolute_root = root.absolute()  # the program may change its folder later

    def __len__(self) -> int:
        return len(self.names)

    def label(self, index: int) -> int:
        return int(self.labels[checked_index(index, len(self))])

    def image(self, index: int) -> Array:
        return decode_image(self.encoded(index), self.describe(index))

    def encoded(self, index: int) -> bytes:
        return read_file(self._absolute_root / self.names[checked_index(index, len(self))])

    def describe(self, index: int) -> str:
        return str(self.root / self.names[checked_index(index, len(self))])
