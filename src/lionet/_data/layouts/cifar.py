"""The binary versions of CIFAR-10 and CIFAR-100: rows of label bytes, then red, green and blue planes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._data.datasets import MAX_BYTES, Images, MissingSplitError, Split, numbered_classes
from lionet._data.layouts import columns, disk
from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.text import read_rows

DESCRIPTION = "CIFAR binaries (data_batch_1.bin or train.bin)"

_SHAPE, _PIXEL_BYTES = (3, 32, 32), 3072


class _Labels(NamedTuple):
    num_classes: int
    names_file: str


class _Kind(NamedTuple):
    title: str
    patterns: dict[Split, str]
    labels: dict[str, _Labels]  # a byte for each at the start of a row. The last counts, unless another is chosen


_KINDS = (
    _Kind(
        "CIFAR-10",
        {"train": r"data_batch_\d.*\.bin", "test": r"test_batch.*\.bin"},
        {"label": _Labels(10, "batches.meta.txt")},
    ),
    _Kind(
        "CIFAR-100",
        {"train": r"train\.bin", "test": r"test\.bin"},
        {"coarse": _Labels(20, "coarse_label_names.txt"), "fine": _Labels(100, "fine_label_names.txt")},
    ),
)


class CifarImages(Images):
    """By this type `lionet train` knows which augmentation suits them."""


def open_split(folder: Path, split: Split, label: columns.Choice) -> Images | None:
    files = disk.files(folder)
    for kind in _KINDS:
        if not any(_belongs(path, kind) for path in files):
            continue
        chosen = [path for path in files if re.fullmatch(kind.patterns[split], path.name, re.IGNORECASE)]
        if not chosen:
            raise MissingSplitError(f"{folder} has files of {kind.title}, but none of the {split} split")
        _check_numbers(chosen)
        return _read(chosen, kind, label)
    if any(path.name == "data_batch_1" for path in files) or {"meta", "train"} <= {path.name for path in files}:
        raise DataError(f"{folder} holds CIFAR as pickles, which can run code; download its binary version")
    return None


def open_file(path: Path, split: Split, label: columns.Choice) -> Images | None:
    for kind in _KINDS:
        if _belongs(path, kind):
            disk.check_sole_split(path, split)
            return _read([path], kind, label)
    return None


def _belongs(path: Path, kind: _Kind) -> bool:
    return any(re.fullmatch(pattern, path.name, re.IGNORECASE) for pattern in kind.patterns.values())


def _check_numbers(paths: Sequence[Path]) -> None:
    numbers = [int(found[1]) if (found := re.search(r"batch_(\d+)", path.name)) else 1 for path in paths]
    if sorted(numbers) != list(range(1, len(paths) + 1)):
        raise DataError(f"{paths[0].parent} lacks a batch, or has one twice: {', '.join(each.name for each in paths)}")


def _read(paths: Sequence[Path], kind: _Kind, label: columns.Choice) -> Images:
    try:
        place = columns.given(-1 if label is None else label, list(kind.labels), len(kind.labels))
    except columns.UnclearError as error:
        raise DataError(f"{paths[0]}: {error}") from None
    labels = list(kind.labels.values())[place]
    rows = np.concatenate([_read_rows(path, kind, place, labels.num_classes) for path in paths])
    images = rows[:, len(kind.labels) :].reshape(-1, *_SHAPE)
    classes = _class_names(paths[0].with_name(labels.names_file), kind, labels.num_classes)
    return CifarImages(images, rows[:, place], classes)


def _read_rows(path: Path, kind: _Kind, place: int, num_classes: int) -> Array:
    row_bytes = len(kind.labels) + _PIXEL_BYTES
    with file_errors("read", path):
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 30} GiB")
        if size == 0 or size % row_bytes:
            raise DataError(f"{path} is cut short or not of {kind.title}: {size:,} bytes are not rows of {row_bytes}")
        rows = np.fromfile(path, np.uint8).reshape(-1, row_bytes)
    labels = rows[:, place]
    if labels.max() >= num_classes:
        raise DataError(f"{path} is damaged or not of {kind.title}: row {labels.argmax()} has the label {labels.max()}")
    return rows


def _class_names(path: Path, kind: _Kind, num_classes: int) -> tuple[str, ...]:
    if not path.is_file():
        return numbered_classes(num_classes)
    names = tuple(line.text.strip() for line in read_rows(path))
    if len(names) != num_classes:
        raise DataError(f"{path} has {len(names)} names, but {kind.title} has {num_classes} classes")
    return names
