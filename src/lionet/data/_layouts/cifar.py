"""The binary versions of CIFAR-10 and CIFAR-100: rows of label bytes, then red, green and blue planes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lionet._engine.core.dtypes import Array
from lionet._host.errors import DataError
from lionet._host.files import naming_failures
from lionet.data import _text
from lionet.data._datasets import MAX_BYTES, Images, MissingSplitError, Split, numbered_classes
from lionet.data._layouts import disk

DESCRIPTION = "CIFAR binaries (data_batch_1.bin or train.bin)"

_SHAPE, _PIXEL_BYTES = (3, 32, 32), 3072


class _Kind(NamedTuple):
    title: str
    patterns: dict[Split, str]
    label_bytes: int  # the last one counts: CIFAR-100 has a coarse label and then a fine one
    num_classes: int
    names_file: str


_KINDS = (
    _Kind("CIFAR-10", {"train": r"data_batch_\d.*\.bin", "test": r"test_batch.*\.bin"}, 1, 10, "batches.meta.txt"),
    _Kind("CIFAR-100", {"train": r"train\.bin", "test": r"test\.bin"}, 2, 100, "fine_label_names.txt"),
)


def open_split(folder: Path, split: Split) -> Images | None:
    files = disk.files(folder)
    for kind in _KINDS:
        if not any(_belongs(path, kind) for path in files):
            continue
        chosen = [path for path in files if re.fullmatch(kind.patterns[split], path.name, re.IGNORECASE)]
        if not chosen:
            raise MissingSplitError(f"{folder} has files of {kind.title}, but none of the {split} split")
        _check_numbers(chosen)
        return _read(chosen, kind)
    if any(path.name == "data_batch_1" for path in files) or {"meta", "train"} <= {path.name for path in files}:
        raise DataError(f"{folder} holds CIFAR as pickles, which can run code; download its binary version")
    return None


def open_file(path: Path, split: Split) -> Images | None:
    for kind in _KINDS:
        if _belongs(path, kind):
            disk.check_sole_split(path, split)
            return _read([path], kind)
    return None


def _belongs(path: Path, kind: _Kind) -> bool:
    return any(re.fullmatch(pattern, path.name, re.IGNORECASE) for pattern in kind.patterns.values())


def _check_numbers(paths: Sequence[Path]) -> None:
    numbers = [int(found[1]) if (found := re.search(r"batch_(\d+)", path.name)) else 1 for path in paths]
    if sorted(numbers) != list(range(1, len(paths) + 1)):
        raise DataError(f"{paths[0].parent} lacks a batch, or has one twice: {', '.join(each.name for each in paths)}")


def _read(paths: Sequence[Path], kind: _Kind) -> Images:
    rows = np.concatenate([_read_rows(path, kind) for path in paths])
    images = rows[:, kind.label_bytes :].reshape(-1, *_SHAPE)
    return Images(images, rows[:, kind.label_bytes - 1], _class_names(paths[0].with_name(kind.names_file), kind))


def _read_rows(path: Path, kind: _Kind) -> Array:
    row_bytes = kind.label_bytes + _PIXEL_BYTES
    with naming_failures("read", path):
        size = path.stat().st_size
        if size > MAX_BYTES:
            raise DataError(f"{path} is too large: the limit is {MAX_BYTES >> 30} GiB")
        if size == 0 or size % row_bytes:
            raise DataError(f"{path} is cut short or not of {kind.title}: {size:,} bytes are not rows of {row_bytes}")
        rows = np.fromfile(path, np.uint8).reshape(-1, row_bytes)
    labels = rows[:, kind.label_bytes - 1]
    if labels.max() >= kind.num_classes:
        raise DataError(f"{path} is damaged or not of {kind.title}: row {labels.argmax()} has the label {labels.max()}")
    return rows


def _class_names(path: Path, kind: _Kind) -> tuple[str, ...]:
    if not path.is_file():
        return numbered_classes(kind.num_classes)
    names = tuple(line.text.strip() for line in _text.rows(path))
    if len(names) != kind.num_classes:
        raise DataError(f"{path} has {len(names)} names, but {kind.title} has {kind.num_classes} classes")
    return names
