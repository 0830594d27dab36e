"""Data sets whose images are files of their own."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lionet._data.datasets import ImageDataset, LabelledImages, checked_index
from lionet._data.images import decode_image, read_file
from lionet._data.layouts import disk, folder_names
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors

# Some of these cannot be decoded. They are here so that such photos are reported, and not left out in silence.
SUFFIX = r"\.(?:jpe?g|jpe|jfif|png|bmp|gif|webp|tiff?|p[bgpn]m|avif|hei[cf]|jp2|jxl)"
_IMAGE_NAME = re.compile(SUFFIX + "$", re.IGNORECASE)
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")


def is_image_name(name: str) -> bool:
    return _IMAGE_NAME.search(name) is not None


def is_image(entry: os.DirEntry[str]) -> bool:
    return is_image_name(entry.name) or _starts_like_an_image(entry)


def images_under(folder: Path, prefix: str, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """The images at any depth, without the masks that stand beside a folder of images."""
    real = folder.resolve()
    if real in above:  # a link that leads in a circle
        return
    entries = disk.entries(folder)
    annotations = folder_names.annotations_among([entry.name for entry in entries if entry.is_dir()])
    for entry in entries:
        if entry.name in annotations:
            continue
        if entry.is_dir():
            yield from images_under(Path(entry), f"{prefix}{entry.name}/", above | {real})
        elif is_image(entry):
            yield prefix + entry.name


def _starts_like_an_image(entry: os.DirEntry[str]) -> bool:
    """For downloads with no suffix, or one like `.jpg?width=500`."""
    suffix = Path(entry).suffix[1:]
    if (suffix.isalpha() and len(suffix) <= 4) or not entry.is_file():
        return False
    with file_errors("read", entry.path), Path(entry).open("rb") as file:
        start = file.read(12)
    return start.startswith(_IMAGE_STARTS) or start[8:] == b"WEBP"


class FileImages(ImageDataset):
    """The images, without their targets."""

    def __init__(self, root: Path, names: Sequence[str], classes: Sequence[str]) -> None:
        self.root, self.names, self.classes = root, names, tuple(classes)
        self._absolute_root = root.absolute()  # the program may change its folder later

    def __len__(self) -> int:
        return len(self.names)

    def image(self, index: int) -> Array:
        return decode_image(self.encoded(index), self.describe(index), self._on_white)

    def encoded(self, index: int) -> bytes:
        return read_file(self._absolute_root / self.names[checked_index(index, len(self))])

    def describe(self, index: int) -> str:
        return str(self.root / self.names[checked_index(index, len(self))])


class ImageFiles(LabelledImages, FileImages):
    def __init__(self, root: Path, names: Sequence[str], labels: Array, classes: Sequence[str]) -> None:
        super().__init__(root, names, classes)
        self.labels = labels


class MultiLabelFiles(ImageFiles):
    """`labels` is uint8 (samples, classes), with a 1 for each class that an image has."""

    _task = "multi-label"

    def label(self, index: int) -> int:
        raise DataError(f"the images in {self.root} have several labels, and not one class each")

    def _target(self, index: int) -> Array:
        target: Array = self.labels[checked_index(index, len(self))].astype(np.float32)
        return target
