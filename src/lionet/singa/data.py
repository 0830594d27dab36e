"""Batches of listed images, which a process of their own prepares."""

import contextlib
import multiprocessing
import os
import queue
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lionet._checks import as_count
from lionet._data.layouts.image_files import is_image_name
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet._host.text import read_rows, split_cells

__all__ = ["ImageBatchIter"]

Batch: TypeAlias = tuple[Array, Array | list[str | None]]
Transform: TypeAlias = Callable[[str], Sequence[Any]]


class ImageBatchIter:
    """After `start()`, each `next` gives float32 RGB images (batch, 3, height, width) and their labels, for ever.

    A line of the list is a path, the delimiter and a label. `image_transform` takes the full path and returns a list
    of PIL images. The labels are an int32 vector if all in the list are digits, and else a list of strings.
    """

    def __init__(
        self,
        img_list_file: str | os.PathLike[str],
        batch_size: int,
        image_transform: Transform,
        shuffle: bool = True,
        delimiter: str = " ",
        image_folder: str | os.PathLike[str] | None = None,
        capacity: int = 10,
    ) -> None:
        if not isinstance(delimiter, str) or not delimiter:
            raise ArgumentError(f"the delimiter is one or more characters, not {delimiter!r}")
        self.img_list_file, self.delimiter, self.image_folder = img_list_file, delimiter, image_folder
        self.image_transform, self.shuffle = image_transform, shuffle
        self.batch_size, self.capacity = as_count(batch_size, "batch_size"), as_count(capacity, "capacity")
        self.num_samples = len(self._read_list())
        self._worker: tuple[Any, Connection] | None = None

    def _read_list(self) -> list[tuple[str, str | None]]:
        samples = [_parse_line(line.text, self.delimiter) for line in read_rows(Path(self.img_list_file))]
        if not samples:
            raise DataError(f"{self.img_list_file} lists no images; a line is like 'photos/cat.jpg{self.delimiter}3'")
        folder = self.image_folder
        return [(name if folder is None else str(Path(folder, name)), label) for name, label in samples]

    def start(self) -> None:
        """The worker gets the list and the attributes as they are now."""
        self.end()
        batch_size = as_count(self.batch_size, "batch_size")
        source = _BatchSource(self._read_list(), batch_size, self.image_transform, self.shuffle)
        forks = "fork" in multiprocessing.get_all_start_methods()  # which needs no pickle of the transform
        context: Any = multiprocessing.get_context("fork" if forks else None)
        ours, theirs = context.Pipe()
        arguments = (source, self.capacity, random.getrandbits(32), theirs, ours)
        process = context.Process(target=_serve, args=arguments, daemon=True)
        process.start()
        theirs.close()
        self._worker = process, ours

    def __next__(self) -> Batch:
        if self._worker is None:
            raise ArgumentError("call start() before asking for a batch")
        process, connection = self._worker
        try:
            connection.send(None)
            answer: Batch | str = connection.recv()
        except (EOFError, OSError):
            process.join()
            answer = f"its process ended with status {process.exitcode}"
        if isinstance(answer, str):
            self.end()
            raise DataError(f"a batch of images could not be made: {answer}")
        return answer

    def end(self) -> None:
        if self._worker is not None:
            (process, connection), self._worker = self._worker, None
            process.kill()
            process.join()
            connection.close()

    next, stop = __next__, end


def _parse_line(line: str, delimiter: str) -> tuple[str, str | None]:
    """The path ends with the first cell that ends like an image's name, since either part may hold the delimiter."""
    cells = split_cells(line, delimiter) if len(delimiter) == 1 else line.strip().split(delimiter)
    end = next((number for number, cell in enumerate(cells, 1) if is_image_name(cell)), 1)
    return delimiter.join(cells[:end]), delimiter.join(cells[end:]) or None


@dataclass
class _BatchSource:
    samples: list[tuple[str, str | None]]
    batch_size: int
    transform: Transform
    shuffle: bool

    def batches(self) -> Iterator[Batch]:
        are_numbers = all(label is not None and label.isdecimal() for _, label in self.samples)
        images: list[Array] = []
        labels: list[Any] = []
        while True:
            for path, label in random.sample(self.samples, len(self.samples)) if self.shuffle else self.samples:
                made = self._images(path, free_slots=self.batch_size - len(images), like=images[:1])
                images += made
                labels += [label] * len(made)
                if len(images) == self.batch_size:
                    x = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C")
                    yield x, np.array(list(map(int, labels)), np.int32) if are_numbers else labels
                    images, labels = [], []

    def _images(self, path: str, free_slots: int, like: list[Array]) -> list[Array]:
        try:
            made = [np.asarray(image.convert("RGB")) for image in self.transform(path)]
        except Exception:
            raise DataError(f"image_transform gave no list of images for {path}\n{traceback.format_exc()}") from None
        if not 1 <= len(made) <= free_slots:
            cause = f"{path} gave {len(made)} images, where {free_slots} of {self.batch_size} were left to fill"
            raise ShapeError(f"image_transform must fill batches exactly, but {cause}")
        if len(sizes := {image.shape[1::-1] for image in like + made}) > 1:
            raise ShapeError(f"the images of a batch need one size, but with {path} there are {sorted(sizes)}")
        return made


def _serve(source: _BatchSource, capacity: int, seed: int, connection: Connection, other_end: Connection) -> None:
    """Answer each request with a batch, or with the text of an error, until the asking process goes away."""
    other_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    random.seed(seed)
    np.random.seed(seed)
    ready: queue.Queue[Batch | str] = queue.Queue()
    free_slots = threading.Semaphore(capacity)

    def prepare() -> None:
        batches = source.batches()
        try:
            while free_slots.acquire():
                ready.put(next(batches))
        except BaseException as error:
            ready.put(getattr(error, "message", repr(error)))

    threading.Thread(target=prepare, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.recv()
            connection.send(ready.get())
            free_slots.release()
