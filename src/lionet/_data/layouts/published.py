"""MNIST and Fashion-MNIST: found on this machine or downloaded, and checked against their digests."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lionet._data.datasets import ImageDataset, Images, Split, check_split
from lionet._data.layouts import idx, opening
from lionet._data.layouts.idx import AXES, file_name
from lionet._engine.core import Array
from lionet._host import settings
from lionet._host.errors import DataError
from lionet._host.files import atomic_replace

SLICE_FOLDER = Path(__file__).parents[1] / "fashion-mnist-slice"


@dataclass(frozen=True)
class PublishedDataset:
    """A data set of four IDX files."""

    name: str
    url: str  # of the folder that serves them
    digests: Mapping[tuple[Split, str], str]  # SHA-256 of the unpacked bytes, since mirrors compress differently
    classes: tuple[str, ...] | None = None
    installed: Path | None = None  # where a system package puts them
    max_bytes: int = 64 << 20  # of one file

    def load(self, split: Split, folder: str | os.PathLike[str] | None = None) -> Images:
        check_split(split)
        if folder is None and self.installed is not None and self.installed.is_dir():
            folder = self.installed
        if folder is None:
            images, labels = (self._from_cache(split, part) for part in AXES)
        elif files := idx.locate(opening.as_folder(folder), split):
            images, labels = (self._read(files[part], split, part) for part in AXES)
        else:
            raise DataError(f"{folder} does not hold {self.name}: it has no {file_name(split, 'images')}")
        return Images(images[:, None], labels, self.classes)

    def _read(self, path: Path, split: Split, part: str) -> Array:
        array = idx.read(path, AXES[part])
        digest = hashlib.sha256(idx.header(array))
        digest.update(array.data)
        if digest.hexdigest() != self.digests[split, part]:
            raise DataError(f"{path} does not have the checksum of {self.name}'s {split} {part}")
        return array

    def _from_cache(self, split: Split, part: str) -> Array:
        path = settings.cache_folder() / "data" / self.name / file_name(split, part)
        with contextlib.suppress(DataError):  # missing or damaged, so it is fetched again
            return self._read(path, split, part)

        from lionet._data.layouts.download import download  # slow to import

        url = self.url + path.name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_replace(path) as temporary:
                download(url, temporary, self.max_bytes)
                return self._read(temporary, split, part)
        except DataError as error:
            cause = error.message.replace(str(temporary), "what arrived")
            raise DataError(
                f"cannot download {url}: {cause}. Put that file in {path.parent}, or give a folder that holds the set."
            ) from None
        except OSError as error:
            raise DataError(f"cannot write to {path.parent}: {error.strerror}. Set LIONET_CACHE.") from None


MNIST = PublishedDataset(
    "mnist",
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    {
        ("train", "images"): "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        ("train", "labels"): "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        ("test", "images"): "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        ("test", "labels"): "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    },
)
FASHION_MNIST = PublishedDataset(
    "fashion-mnist",
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    {
        ("train", "images"): "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        ("train", "labels"): "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        ("test", "images"): "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        ("test", "labels"): "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
    classes=("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    installed=Path("/usr/share/datasets/fashion-mnist"),  # Debian's dataset-fashion-mnist
)


def mnist(split: Split = "train", *, folder: str | os.PathLike[str] | None = None) -> ImageDataset:
    """MNIST's 60,000 "train" or 10,000 "test" digits, from `folder` or else downloaded once."""
    return MNIST.load(split, folder)


def fashion_mnist(split: Split = "train", *, folder: str | os.PathLike[str] | None = None) -> ImageDataset:
    """Fashion-MNIST's 60,000 "train" or 10,000 "test" images, from `folder` or else downloaded once."""
    return FASHION_MNIST.load(split, folder)


def fashion_mnist_slice(split: Split = "train") -> ImageDataset:
    """5,000 "train" or 1,000 "test" images of Fashion-MNIST, equally many of each class. They come with Lionet."""
    check_split(split)
    images, labels = (idx.read(SLICE_FOLDER / file_name(split, part), axes) for part, axes in AXES.items())
    return Images(images[:, None], labels, FASHION_MNIST.classes)
