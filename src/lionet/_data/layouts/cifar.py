"""The binary versions of CIFAR-10 and CIFAR-100: rows of label bytes, then red, green and blue planes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._data.datasets import MAX_BYTES, Images, MissingSplitError, Split, numbered_classes
from lionet._data.layouts import columns, disk
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.text import read_rows

DESCRIPTION = "CIFAR binaries (data_batch_1.bin or train.bin)"

_SHAPE, _PIXEL_BYTES = (3, 32, 32), 3072


class _LabelSet(NamedTuple):
    num_classes: int
    names_file: str


class _Variant(NamedTuple):
    title: str
    patterns: dict[Split, str]
    labels: dict[str, _LabelSet]  # a byte for each at the start of a row. The last counts, unless another is chosen


_VARIANTS = (
    _Variant(
        "CIFAR-10",
        {"train": r"data_batch_\d.*\.bin", "test": r"test_batch.*\.bin"},
        {"label": _LabelSet(10, "batches.meta.txt")},
    ),
    _Variant(
        "CIFAR-100",
        {"train": r"train\.bin", "test": r"test\.bin"},
        {"coarse": _LabelSet(20, "coarse_label_names.txt"), "fine": _LabelSet(100, "fine_label_names.txt")},
    ),
)


class CifarImages(Images):
    """By this type `lionet train` knows which augmentation suits them."""


def open_split(folder: Path, split: Split, label: columns.LabelColumn) -> Images | None:
    files = disk.files(folder)
    for variant in _VARIANTS:
        if not any(_belongs(path, variant) for path in files):
            continue
        chosen = [path for path in files if re.fullmatch(variant.patterns[split], path.name, re.IGNORECASE)]
        if not chosen:
            raise MissingSplitError(f"{folder} has files of {variant.title}, but none of the {split} split")
        _check_numbers(chosen)
        return _read(chosen, variant, label)
    if any(path.name == "data_batch_1" for path in files) or {"meta", "train"} <= {path.name for path in files}:
        raise DataError(f"{folder} holds CIFAR as pickles, which can run code; download its binary version")
    return None


def open_file(path: Path, split: Split, label: columns.LabelColumn) -> Images | None:
    for variant in _VARIANTS:
        if _belongs(path, variant):
            disk.check_standalone_split(path, split)
            return _read([path], variant, label)
    return None


def _belongs(path: Path, variant: _Variant) -> bool:
    return any(re.fullmatch(pattern, path.name, re.IGNORECASE) for pattern in variant.patterns.values())


def _check_numbers(paths: Sequence[Path]) -> None:
    numbers = [int(found[1]) if (found := re.search(r"batch_(\d+)", path.name)) else 1 for path in paths]
    if sorted(numbers) != list(range(1, len(paths) + 1)):
        raise DataError(f"{paths[0].parent} lacks a batch, or has one twice: {', '.join(each.name for each in paths)}")


def _read(paths: Sequence[Path], variant: _Variant, label: columns.LabelColumn) -> Images:
    try:
        index = columns.column_from_option(-1 if label is None else label, list(variant.labels), len(variant.labels))
    except columns.ColumnError as error:
        raise DataError(f"{paths[0]}: {error}") from None
    labels = list(variant.labels.values())[index]
    rows = np.concatenate([_read_rows(path, variant, index, labels.num_classes) for path in paths])
    images = rows[:, len(variant.labels) :].reshape(-1, *_SHAPE)
    classes = _class_names(paths[0].with_name(labels.names_file), variant, labels.num_classes)
    return CifarImages(images, rows[:, index], classes)


def _read_rows(path: Path, variant: _Variant, index: int, num_classes: int) -> Array:
    row_bytes = len(variant.labels) + _PIXEL_BYTES
    with file_errors("read", path):
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 30} GiB")
        if size == 0 or size % row_bytes:
            raise DataError(
                f"{path} is cut short or not of {variant.title}: {size:,} bytes are not rows of {row_bytes}"
            )
        rows = np.fromfile(path, np.uint8).reshape(-1, row_bytes)
    labels = rows[:, index]
    if labels.max() >= num_classes:
        raise DataError(
            f"{path} is damaged or not of {variant.title}: row {labels.argmax()} has the label {labels.max()}"
        )
    return rows


def _class_names(path: Path, variant: _Variant, num_classes: int) -> tuple[str, ...]:
    if not path.is_file():
        return numbered_classes(num_classes)
    names = tuple(line.text.strip() for line in read_rows(path))
    if len(names) != num_classes:
        raise DataError(f"{path} has {len(names)} names, but {variant.title} has {num_classes} classes")
    return names
