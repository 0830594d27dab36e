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

from lionet._data.datasets import ImageDataset, Split, resizing_of
from lionet._data.layouts.image_files import ImageFiles
from lionet._data.layouts.pack_format import Resizing, SplitInfo, SplitWriter, write_summary
from lionet._engine.core import Array
from lionet._host import settings
from lionet._host.bars import progress_bar
from lionet._host.errors import DataError
from lionet._tools.pack.folder import staging
from lionet.data.records import encode_jpeg
from lionet.data.transforms import CenterCrop

MAX_SIZE = 4096

_PREFETCH_PER_THREAD = 4


@dataclass(frozen=True)
class PackOptions:
    shard_size: int = 1280
    image_size: int = 256
    crop: bool = False
    quality: int = 95
    seed: int = 0
    threads: int | None = None
    skip_damaged: bool = False
    overwrite: bool = False


class _PackedImage(NamedTuple):
    key: bytes
    value: bytes
    label: int
    pixels: Array


def pack(splits: Mapping[Split, ImageDataset], out: Path, options: PackOptions) -> None:
    """Write the splits to `out`, and print what it holds."""
    classes = max((dataset.classes for dataset in splits.values()), key=len)
    pixel_sums = np.zeros((options.image_size, options.image_size, 3), np.int64)
    with staging(out, options.overwrite) as folder:
        parts = {split: _pack_split(dataset, split, folder, pixel_sums, options) for split, dataset in splits.items()}
        write_summary(folder, classes, pixel_sums / parts["train"].records, parts, _resizing(splits["train"], options))

    train = parts["train"]
    tests = f"{parts['test'].records:,}" if "test" in parts else "no"
    print(
        f"packed {train.records:,} training images in {len(train.shards):,} shard(s), and {tests} test images, "
        f"of {len(classes):,} classes into {out}"
    )
    if options.skip_damaged:
        print(f"skipped {sum(part.skipped for part in parts.values()):,} damaged image(s)")


def _resizing(dataset: ImageDataset, options: PackOptions) -> Resizing:
    """The images of another pack are square already, in the way that it chose."""
    earlier, shape = resizing_of(dataset), dataset.image_shape
    is_square = earlier and shape is not None and shape[0] == shape[1]
    crops = isinstance(earlier[-1], CenterCrop) if is_square else options.crop
    return "crop" if crops else "squash"


def _pack_split(
    dataset: ImageDataset, split: Split, folder: Path, pixel_sums: Array, options: PackOptions
) -> SplitInfo:
    """Training images are shuffled, and added to `pixel_sums`."""
    order = np.arange(len(dataset))
    if split == "train":
        np.random.default_rng(options.seed).shuffle(order)
    threads = options.threads or settings.decoding_threads()
    outcomes = _bounded_map(lambda index: _pack_image(dataset, index, options), map(int, order), threads)
    with (
        SplitWriter(folder, split, options.shard_size) as writer,
        contextlib.closing(outcomes),
        progress_bar(len(dataset), " images", title=split) as bar,
    ):
        for outcome in outcomes:
            bar.update()
            if isinstance(outcome, _PackedImage):
                writer.add(outcome.key, outcome.value, outcome.label)
                if split == "train":
                    pixel_sums += outcome.pixels
            elif options.skip_damaged:
                bar.write(f"skipped: {outcome.message}", file=sys.stderr)
            else:
                raise DataError(f"{outcome.message}\nNothing was packed. --skip-damaged leaves such images out.")
    if writer.records == 0:
        raise DataError(f"all {len(dataset):,} images of the {split} split are damaged, so nothing was packed")
    return writer.info(skipped=len(dataset) - writer.records)


def _pack_image(dataset: ImageDataset, index: int, options: PackOptions) -> _PackedImage | DataError:
    try:
        pixels = _resized(dataset.image(index), options)
    except DataError as error:
        return error
    label = dataset.label(index)
    key = (dataset.root / dataset.names[index]).as_posix() if isinstance(dataset, ImageFiles) else str(index)
    return _PackedImage(os.fsencode(key), encode_jpeg(pixels, label, quality=options.quality), label, pixels)


def _resized(pixels: Array, options: PackOptions) -> Array:
    from PIL import Image

    height, width = pixels.shape[:2]
    if options.crop:
        side = min(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        pixels = pixels[top : top + side, left : left + side]
    image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
    return np.asarray(image.resize((options.image_size, options.image_size), Image.Resampling.BILINEAR))


def _bounded_map(
    work: Callable[[int], _PackedImage | DataError], indices: Iterable[int], threads: int
) -> Generator[_PackedImage | DataError, None, None]:
    """Like `Executor.map`, which would queue all the work at once."""
    pool = ThreadPoolExecutor(threads, "lionet-pack")
    pending: deque[Future[_PackedImage | DataError]] = deque()
    try:
        for index in indices:
            pending.append(pool.submit(work, index))
            if len(pending) > _PREFETCH_PER_THREAD * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
