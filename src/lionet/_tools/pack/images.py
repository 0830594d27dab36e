"""Resizing and encoding the images of a pack, on several threads."""

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from lionet._engine.core.dtypes import Array
from lionet._host import settings as environment
from lionet._host.errors import DataError
from lionet._tools.pack.folder import filling
from lionet.data._datasets import ImageDataset, Split
from lionet.data._layouts.image_files import ImageFiles
from lionet.data._layouts.manifests import Part
from lionet.data._layouts.packing import SplitWriter, write_summary
from lionet.data._records.jpeg_values import encode_jpeg

MAX_SIZE = 4096

_AHEAD_PER_THREAD = 4


@dataclass(frozen=True)
class Settings:
    shard_size: int = 1280
    size: int = 256
    crop: bool = False
    quality: int = 95
    seed: int = 0
    threads: int | None = None
    skip_damaged: bool = False
    overwrite: bool = False


class _Packed(NamedTuple):
    key: bytes
    value: bytes
    label: int
    pixels: Array


def pack(splits: Mapping[Split, ImageDataset], out: Path, settings: Settings) -> None:
    """Write the splits to `out`, and print what it holds."""
    classes = max((dataset.classes for dataset in splits.values()), key=len)
    pixel_sums = np.zeros((settings.size, settings.size, 3), np.int64)
    with filling(out, settings.overwrite) as folder:
        parts = {split: _pack_split(dataset, split, folder, pixel_sums, settings) for split, dataset in splits.items()}
        write_summary(folder, classes, pixel_sums / parts["train"].records, parts)

    train = parts["train"]
    tests = f"{parts['test'].records:,}" if "test" in parts else "no"
    print(
        f"packed {train.records:,} training images in {len(train.shards):,} shard(s), and {tests} test images, "
        f"of {len(classes):,} classes into {out}"
    )
    if settings.skip_damaged:
        print(f"skipped {sum(part.skipped for part in parts.values()):,} damaged image(s)")


def _pack_split(dataset: ImageDataset, split: Split, folder: Path, pixel_sums: Array, settings: Settings) -> Part:
    """Training images are shuffled, and added to `pixel_sums`."""
    order = np.arange(len(dataset))
    if split == "train":
        np.random.default_rng(settings.seed).shuffle(order)
    threads = settings.threads or environment.threads()
    outcomes = _in_order(lambda index: _pack_image(dataset, index, settings), map(int, order), threads)
    with (
        SplitWriter(folder, split, settings.shard_size) as writer,
        contextlib.closing(outcomes),
        tqdm(desc=split, total=len(dataset), unit=" images", leave=False, disable=None) as bar,
    ):
        for outcome in outcomes:
            bar.update()
            if isinstance(outcome, _Packed):
                writer.add(outcome.key, outcome.value, outcome.label)
                if split == "train":
                    pixel_sums += outcome.pixels
            elif settings.skip_damaged:
                tqdm.write(f"skipped: {outcome.message}", file=sys.stderr)
            else:
                raise DataError(f"{outcome.message}\nNothing was packed. --skip-damaged leaves such images out.")
    if writer.records == 0:
        raise DataError(f"all {len(dataset):,} images of the {split} split are damaged, so nothing was packed")
    return writer.part(skipped=len(dataset) - writer.records)


def _pack_image(dataset: ImageDataset, index: int, settings: Settings) -> _Packed | DataError:
    try:
        pixels = _resized(dataset.image(index), settings)
    except DataError as error:
        return error
    label = dataset.label(index)
    key = (dataset.root / dataset.names[index]).as_posix() if isinstance(dataset, ImageFiles) else str(index)
    return _Packed(os.fsencode(key), encode_jpeg(pixels, label, quality=settings.quality), label, pixels)


def _resized(pixels: Array, settings: Settings) -> Array:
    from PIL import Image

    height, width = pixels.shape[:2]
    if settings.crop:
        side = min(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        pixels = pixels[top : top + side, left : left + side]
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    return np.asarray(image.resize((settings.size, settings.size), Image.Resampling.BILINEAR))


def _in_order(
    work: Callable[[int], _Packed | DataError], indices: Iterable[int], threads: int
) -> Generator[_Packed | DataError, None, None]:
    """Like `Executor.map`, which would queue all the work at once."""
    pool = ThreadPoolExecutor(threads, "lionet-pack")
    pending: deque[Future[_Packed | DataError]] = deque()
    try:
        for index in indices:
            pending.append(pool.submit(work, index))
            if len(pending) > _AHEAD_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
