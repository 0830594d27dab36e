"""A folder of images beside a folder of their masks, perhaps for each split."""

import contextlib
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lionet._data.datasets import MissingSplitError, Split, checked_index
from lionet._data.images import decode_mask, read_file
from lionet._data.layouts import disk, folder_names, labelling, mask_values
from lionet._data.layouts.image_files import FileImages, images_under
from lionet._data.layouts.mask_values import Histogram, MaskCode
from lionet._engine.core import Array
from lionet._host import settings
from lionet._host.errors import DataError
from lionet._host.parallel import parallel_map
from lionet._host.text import line_error, read_rows

DESCRIPTION = "images/ beside masks/"

_VOC_IMAGES, _VOC_MASKS, _VOC_LISTS = "JPEGImages", "SegmentationClass", "ImageSets/Segmentation"
_MASKS_OF_SPLIT = re.compile(r".*(masks?|labels?|annot|annotations?|gt)", re.IGNORECASE)  # train_masks, trainannot
_MASK_MARK = re.compile(r"^(mask|label|gt)[-_]|[-_ .](mask|label|gt|seg|segmentation|l)$", re.IGNORECASE)
_IMAGE_MARK = re.compile(r"^(image|img)[-_]|[-_ .](image|img|sat)$", re.IGNORECASE)


class _Folders(NamedTuple):
    images: Path
    masks: Path
    listing: Path | None = None  # the file that names a split's images, if the splits share their folders


class MaskedImages(FileImages):
    """Images whose target is int64 (height, width), with a class for each pixel."""

    _task = "segmentation"

    def __init__(self, folders: _Folders, pairs: Mapping[str, str], code: MaskCode) -> None:
        super().__init__(folders.images, list(pairs), code.classes)
        self._masks = [folders.masks.absolute() / name for name in pairs.values()]
        self._code, self.ignore_index = code, code.ignore_index

    def label(self, index: int) -> int:
        raise DataError(f"the images in {self.root} have masks, and not one class each")

    def _target(self, index: int) -> Array:
        path = self._masks[checked_index(index, len(self))]
        return self._code.decode(decode_mask(read_file(path), str(path), self._code.has_colours).pixels, str(path))


def open_split(folder: Path, split: Split) -> MaskedImages | None:
    splits = _splits(folder)
    if "train" not in map(disk.split_of, splits):
        return None
    own = train = splits[disk.choose(splits, "train", folder)]
    if split == "test":
        if len(splits) == 1:
            raise MissingSplitError(f"{folder} has no test split with masks")
        own = splits[disk.choose(splits, split, folder)]
    pairs = _pairs(train)
    code = _code(train, list(pairs.values()), folder)
    return MaskedImages(own, pairs if own is train else _pairs(own), code)


def _splits(folder: Path) -> dict[Path, _Folders]:
    """The folders of each split that has masks, under a path that is named for the split."""
    inner = disk.folders(folder)
    if (folder / _VOC_IMAGES) in inner and (folder / _VOC_MASKS) in inner and (folder / _VOC_LISTS).is_dir():
        lists = disk.text_files(folder / _VOC_LISTS)
        return {path: _Folders(folder / _VOC_IMAGES, folder / _VOC_MASKS, path) for path in lists}
    named = [each for each in inner if disk.split_of(each)]
    if inside := {each: pair for each in named if (pair := _pair_in(each))}:  # train/images, train/masks
        return inside
    if beside := _named_pairs(inner):
        return beside
    if (pair := _pair_in(folder)) is None:
        return {}
    parts = [each for each in disk.folders(pair.images) if disk.split_of(each)]  # images/train, masks/train
    below = {each: _Folders(each, pair.masks / each.name) for each in parts if _has_images(pair.masks / each.name)}
    return below or {Path("train"): pair}


def _pair_in(folder: Path) -> _Folders | None:
    inner = disk.folders(folder)
    annotations = folder_names.annotations_among([each.name for each in inner])
    masks = [
        each for each in inner if each.name in annotations and "depth" not in each.name.lower() and _has_images(each)
    ]
    images = [each for each in inner if masks and each.name not in annotations and _has_images(each)]
    is_pair = len(masks) == len(images) == 1 and disk.split_of(images[0]) == disk.split_of(masks[0])
    return _Folders(images[0], masks[0]) if is_pair else None


def _named_pairs(inner: Sequence[Path]) -> dict[Path, _Folders]:
    """As in `train_images` and `train_masks`, or `train` and `trainannot`."""
    pairs = {}
    for images in inner:
        if disk.split_of(images) and not _MASKS_OF_SPLIT.fullmatch(images.name):
            start = re.sub(r"[-_ ]?(images?|imgs?|frames?)$", "", images.name, flags=re.IGNORECASE)
            rests = {each: each.name.removeprefix(start) for each in inner if each.name.startswith(start)}
            masks = [each for each, rest in rests.items() if _MASKS_OF_SPLIT.fullmatch(rest) and _has_images(each)]
            if len(masks) == 1:
                pairs[images] = _Folders(images, masks[0])
    return pairs


def _has_images(folder: Path) -> bool:
    return folder.is_dir() and any(images_under(folder, ""))


def _pairs(folders: _Folders) -> dict[str, str]:
    """The name of each image's mask. They are matched by name, and never by their order."""
    images, masks = _by_stem(folders.images), _by_stem(folders.masks)
    if folders.listing is not None:
        listed = {line.text.strip(): line.number for line in read_rows(folders.listing)}
        if absent := [stem for stem in listed if stem not in images]:
            raise line_error(folders.listing, listed[absent[0]], f"{folders.images} has no image {absent[0]!r:.60}")
        images = {stem: images[stem] for stem in listed}
    if not images.keys() <= masks.keys():
        images, masks = _unmarked(images, _IMAGE_MARK, folders.images), _unmarked(masks, _MASK_MARK, folders.masks)
    if lacking := [name for stem, name in images.items() if stem not in masks]:
        raise DataError(
            f"{folders.masks} looks like masks for segmentation, but has none for {len(lacking):,} of the "
            f"{len(images):,} images, such as {folders.images / lacking[0]}. A mask has its image's name, perhaps "
            "with _mask added; if these folders are classes, rename them."
        )
    if not images:
        raise DataError(f"{folders.listing or folders.images} has no images")
    return {name: masks[stem] for stem, name in images.items()}


def _by_stem(folder: Path) -> dict[str, str]:
    names = images_under(folder, "")
    return _unique([(labelling.normalised(name.rpartition(".")[0] or name), name) for name in names], folder)


def _unmarked(names: Mapping[str, str], mark: re.Pattern[str], folder: Path) -> dict[str, str]:
    parts = ((*stem.rpartition("/"), name) for stem, name in names.items())
    return _unique([(above + slash + mark.sub("", stem), name) for above, slash, stem, name in parts], folder)


def _unique(pairs: Sequence[tuple[str, str]], folder: Path) -> dict[str, str]:
    names: dict[str, str] = {}
    for stem, name in pairs:
        if names.setdefault(stem, name) != name:
            raise DataError(f"{folder / name} and {names[stem]} have one name, so images and masks cannot be paired")
    return names


def _code(train: _Folders, masks: Sequence[str], folder: Path) -> MaskCode:
    def described_by(name: str) -> Path | None:
        return next((each / name for each in (train.masks.parent, folder) if (each / name).is_file()), None)

    if colours := described_by(mask_values.COLOURS_FILE):
        return mask_values.read_colours(colours)
    listing = described_by(mask_values.NAMES_FILE)
    names = [labelling.normalised(line.text.strip()) for line in read_rows(listing)] if listing else []
    files = tuple((path, _version(path)) for path in (train.masks / name for name in masks))
    return mask_values.infer(_histograms(files), train.masks, names)


def _version(path: Path) -> tuple[int, ...]:
    with contextlib.suppress(OSError):  # reading it says why
        status = path.stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return ()


@functools.lru_cache(maxsize=1)  # the test split is usually opened next, and needs the same
def _histograms(files: tuple[tuple[Path, tuple[int, ...]], ...]) -> list[Histogram]:
    """Of the masks that can be read. The loader reports or skips the others."""

    def histogram(path: Path) -> Histogram | DataError:
        try:
            mask = decode_mask(read_file(path), str(path))
        except DataError as error:
            return error
        return Histogram.of(str(path), *mask)

    found = parallel_map(histogram, [path for path, _ in files], settings.decoding_threads())
    readable = [each for each in found if isinstance(each, Histogram)]
    if not readable and isinstance(found[0], DataError):
        raise found[0]
    return readable
