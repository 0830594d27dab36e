"""Data sets in `.npy` and `.npz` files, whose arrays are told apart by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from lionet._data.datasets import (
    ImageDataset,
    Images,
    MissingSplitError,
    Split,
    Table,
    Task,
    checked_index,
    numbered_classes,
)
from lionet._data.layouts import disk, labelling, mask_values, npy, tables
from lionet._data.layouts.npy import StoredArray
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.formats import MAX_CLASSES

DESCRIPTION = "NumPy files (x_train.npy and y_train.npy, mnist.npz, ...)"

_Roles: TypeAlias = dict[str, list[StoredArray]]
_ROLES = {  # the first that a name has counts, as in image_labels
    "classes": re.compile(r"\b(classes|(class|label|target) ?names)\b"),
    "others": re.compile(r"\b(names|ids|paths)\b"),
    "labels": re.compile(r"\b(y|(label|target|mask)s?)\b"),
    "inputs": re.compile(r"\b(x|data|(image|img|feature|input)s?)\b"),
}
_SPLITS = ("train", "test", "val")
_MIN_SIDE = 4  # a shorter axis is the channels
_OWN_ARRAYS = "load it with NumPy, and give ln.fit the arrays"


class ArrayImages(ImageDataset):
    """In-memory images with masks, or with several labels each."""

    def __init__(
        self, images: Array, targets: Array, classes: Sequence[str], code: mask_values.MaskCode | None
    ) -> None:
        self._images, self._targets, self._code, self.classes = images, targets, code, tuple(classes)
        self._task: Task = "multi-label" if code is None else "segmentation"
        self.image_shape = (images.shape[2], images.shape[3], images.shape[1])
        self.ignore_index = None if code is None else code.ignore_index
        if code is None:
            self.labels = targets.astype(np.uint8)

    def __len__(self) -> int:
        return len(self._images)

    def label(self, index: int) -> int:
        raise DataError(f"these images have {'several labels' if self._code is None else 'masks'}, not one class each")

    def image(self, index: int) -> Array:
        pixels: Array = self._images[checked_index(index, len(self))].transpose(1, 2, 0).copy()
        return pixels

    def _target(self, index: int) -> Array:
        target: Array = self._targets[checked_index(index, len(self))]
        return target.astype(np.float32) if self._code is None else self._code.decode(target, f"mask {index}")


def open_split(folder: Path, split: Split) -> ImageDataset | Table | None:
    places = [folder, *filter(disk.split_of, disk.folders(folder))]
    paths = [path for place in places for path in disk.files(place) if path.suffix.lower() in npy.SUFFIXES]
    return _open([array for path in paths for array in npy.arrays_in(path)], split, folder)


def open_file(path: Path, split: Split) -> ImageDataset | Table:
    if path.suffix.lower() == ".npy":
        raise DataError(f"{path} is one array; give the folder that has the inputs and the labels, as x.npy and y.npy")
    if (dataset := _open(npy.arrays_in(path), split, path)) is None:
        raise DataError(
            f"found no inputs with labels among the arrays of {path}; name them x and y, images and labels, or "
            "x_train, y_train, x_test and y_test"
        )
    return dataset


def _open(arrays: Sequence[StoredArray], split: Split, source: Path) -> ImageDataset | Table | None:
    found: dict[str | None, _Roles] = {}
    for array in arrays:
        if role := _role(array, arrays):
            found.setdefault(_split_word(array, source), {}).setdefault(role, []).append(array)
    labelled = {word: roles for word, roles in found.items() if {"inputs", "labels"} <= roles.keys()}
    train = (
        labelled.get("train") or labelled.get(None) or (next(iter(labelled.values())) if len(labelled) == 1 else None)
    )
    if train is None:
        return None
    test = next((labelled[word] for word in _SPLITS[1:] if labelled.get(word, train) is not train), None)
    if split == "test" and test is None:
        raise MissingSplitError(f"{source} has no arrays of a test split with labels, such as x_test and y_test")
    named = next((roles for roles in (train, found.get(None, {})) if "classes" in roles), None)
    names = _class_names(_only(named, "classes")) if named else ()
    own, other = (test, train) if split == "test" and test is not None else (train, test)
    return _dataset(own, train, other, names)


def _role(array: StoredArray, arrays: Sequence[StoredArray]) -> str | None:
    keys = [each.key for each in arrays if each.path == array.path]
    if keys == ["arr_0", "arr_1"]:  # np.savez(file, x, y)
        return "inputs" if array.key == "arr_0" else "labels"
    for name in [array.key, array.path.stem] if len(keys) == 1 else [array.key]:
        words = re.sub("|".join([*_SPLITS, "[^a-z]"]), " ", name.lower())
        if role := next((role for role, word in _ROLES.items() if word.search(words)), None):
            return role
    return None


def _split_word(array: StoredArray, source: Path) -> str | None:
    """The name of the file or folder that was opened says nothing, since all of it is the training split."""
    names = [array.key, *(part.rpartition(".")[0] or part for part in reversed(array.path.relative_to(source).parts))]
    names = [re.sub(r"^[xy]|[xy]$", "", name.lower()) for name in names]  # as in Xtrain and testY
    return next(filter(None, (disk.split_word(Path(name)) for name in names)), None)


def _only(roles: _Roles, role: str) -> StoredArray:
    first, *others = roles[role]
    if others:
        raise DataError(f"both {first} and {others[0]} may be the {role}; rename or remove one")
    return first


def _class_names(stored: StoredArray) -> tuple[str, ...]:
    """Empty if the array is not one of distinct strings."""
    array = stored.read()
    names = _as_names(array, stored) if array.dtype.kind in "US" and array.ndim == 1 else []
    return tuple(names) if len(set(names)) == len(names) else ()


def _as_names(array: Array, stored: StoredArray) -> list[str]:
    try:
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        size, codec = array.dtype.itemsize, "utf-8" if array.dtype.kind == "S" else "utf-32-le"
        texts = [data[start : start + size].decode(codec) for start in range(0, len(data), size)]
    except UnicodeDecodeError as error:
        raise DataError(f"{stored} has strings that are not Unicode: {error}") from None
    return [labelling.normalised(text.rstrip("\0").strip()) for text in texts]


def _dataset(own: _Roles, train: _Roles, other: _Roles | None, names: Sequence[str]) -> ImageDataset | Table:
    stored_x, stored_y, stored_known = _only(own, "inputs"), _only(own, "labels"), _only(train, "labels")
    x, y = stored_x.read(), _squeezed(stored_y.read())
    known = y if own is train else _squeezed(stored_known.read())
    if len(x) != len(y):
        raise DataError(f"{stored_x} has {len(x):,} samples, but {stored_y} has {len(y):,}")
    if y.ndim != known.ndim or (y.ndim == 2 and y.shape[1] != known.shape[1]):
        raise DataError(f"{stored_y} has the shape {y.shape}, which does not go with {known.shape} of {stored_known}")
    if y.ndim > 2:
        images = _as_images(x, stored_x)
        if y.shape[1:] != images.shape[2:]:
            raise DataError(f"{stored_y} has the shape {y.shape}, so it is neither labels nor masks of {stored_x}")
        masks = enumerate(_whole(known, stored_known))
        histograms = (mask_values.Histogram.of(f"mask {index} of {stored_known}", mask) for index, mask in masks)
        code = mask_values.infer(histograms, stored_known.path, names)
        return ArrayImages(images, _whole(y, stored_y), code.classes, code)
    if y.ndim == 2:
        if y.dtype.kind in "US" or not np.isin(y, (0, 1)).all():
            raise DataError(f"{stored_y} has several columns, which are not a 0 or 1 for each class; {_OWN_ARRAYS}")
        classes = _classes(names, y.shape[1], stored_y)[: y.shape[1]]
        if not np.all(np.count_nonzero(known, axis=1) == 1):
            return ArrayImages(_as_images(x, stored_x), y, classes, None)
        if not np.all(np.count_nonzero(y, axis=1) == 1):
            raise DataError(f"{stored_y} should have one class for each sample, as {stored_known} has")
        labels = y.argmax(1)
    else:
        labels, classes = _labels(y, stored_y, known, stored_known, names)
    if x.ndim != 2:
        return Images(_as_images(x, stored_x), labels, classes)
    features = _as_features(x, stored_x)
    others = [_only(other, "inputs")] if other and tables.holds_pixels(features) else []
    return tables.as_dataset(features, labels, classes, [_as_features(each.read(), each) for each in others])


def _squeezed(labels: Array) -> Array:
    """Without the axis of one in (samples, 1), or in masks with one channel."""
    axes = [axis for axis in (1, -1) if labels.ndim in (2, 4) and labels.shape[axis] == 1]
    return labels.squeeze(axes[0]) if axes else labels


def _labels(
    y: Array, stored: StoredArray, known: Array, stored_known: StoredArray, names: Sequence[str]
) -> tuple[Array, tuple[str, ...]]:
    if y.dtype.kind in "US" and known.dtype.kind in "US":
        classes = labelling.sorted_classes(_as_names(known, stored_known))
        number_of, own = {name: number for number, name in enumerate(classes)}, _as_names(y, stored)
        if unknown := [name for name in own if name not in number_of or not name]:
            raise DataError(f"{stored}: {labelling.unknown_class_message(unknown[0], stored_known.path)}")
        return np.array([number_of[name] for name in own]), classes
    if y is not known and y.dtype.kind in "if" and (y == -1).all():
        raise labelling.unlabelled(stored.path, "has the placeholder -1 for all its labels")
    labels, count = _whole(y, stored), int(_whole(known, stored_known).max()) + 1
    classes = _classes(names, count, stored_known)
    if labels.max() >= len(classes):
        raise DataError(f"{stored}: {labelling.unknown_class_message(str(labels.max()), stored_known.path)}")
    return labels, classes


def _classes(names: Sequence[str], count: int, stored: StoredArray) -> tuple[str, ...]:
    if 0 < len(names) < count:
        raise DataError(f"{stored} has {count} classes, but only {len(names)} are named")
    return tuple(names) or numbered_classes(count)


def _whole(array: Array, stored: StoredArray) -> Array:
    is_in_range = array.dtype.kind in "biuf" and 0 <= float(array.min()) <= float(array.max()) < MAX_CLASSES
    if not is_in_range or (array.dtype.kind == "f" and (array % 1).any()):
        raise DataError(
            f"{stored} should hold classes: names, or whole numbers from 0 to {MAX_CLASSES - 1:,}. "
            f"For regression, {_OWN_ARRAYS}."
        )
    return array.astype(np.int32) if array.dtype.kind in "bf" else array


def _as_features(array: Array, stored: StoredArray) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        features = array.astype(np.float32) if array.dtype.kind in "biuf" and array.ndim == 2 else None
    if features is None or not np.isfinite(features).all():
        raise DataError(f"{stored} should hold a row of finite numbers for each sample")
    return features


def _as_images(array: Array, stored: StoredArray) -> Array:
    """uint8 (samples, channels, height, width). Other types must hold bytes, or bytes that were divided by 255."""
    images = array[:, None] if array.ndim == 3 else array
    if images.ndim == 4 and images.shape[3] in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or min(images.shape[2:]) < _MIN_SIDE:
        raise DataError(f"{stored} has the shape {array.shape}, which is not of grey or RGB images; {_OWN_ARRAYS}")
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind in "biuf" and 0 <= float(images.min()) <= (largest := float(images.max())) <= 255:
        scale, pixels = 255 if largest <= 1 else 1, np.empty(images.shape, np.uint8)
        for index, image in enumerate(images):  # one at a time, since all of them as floats may not fit in memory
            scaled = image.astype(np.float32) * scale
            pixels[index] = np.rint(scaled)
            if np.abs(scaled - pixels[index]).max() > 0.01:
                break
        else:
            return pixels
    raise DataError(f"{stored} does not hold 8-bit pixels, from 0 to 255 or from 0 to 1; {_OWN_ARRAYS}")
