"""The data set interfaces, and in-memory data sets."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, BoundsError, DataError, DTypeError

if TYPE_CHECKING:
    from lionet._data.transforms.base import Transform

Split: TypeAlias = Literal["train", "test"]
Task: TypeAlias = Literal["classification", "multi-label", "segmentation"]

MAX_BYTES = 4 << 30  # of the data in a file that is read into memory


class MissingSplitError(DataError):
    """The layout of a data set is recognised, but it has no such split."""


def check_split(split: object) -> None:
    if split not in ("train", "test"):
        raise ArgumentError(f"a split is 'train' or 'test', not {split!r}")


def checked_index(index: int, length: int) -> int:
    """The index, bounds-checked and made non-negative."""
    if not -length <= operator.index(index) < length:
        raise BoundsError(f"there is no sample {index} in a data set of {length}")
    return operator.index(index) % length


def as_indices(indices: Any, what: str, length: int | None = None) -> Array:
    """A new int64 vector. Given the data set's `length`, it is bounds-checked and made non-negative."""
    try:
        array = np.asarray(indices)
    except ValueError:  # lists of several lengths
        array = np.empty((), object)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise DTypeError(f"{what} must be a sequence of integers, not {indices!r:.60}")
    if length is None or not array.size:
        return array.astype(np.int64)
    for extreme in (array.min(), array.max()):
        checked_index(int(extreme), length)
    return array.astype(np.int64) % length


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class Dataset(Protocol):
    """Anything that has a length and gives a sample, usually `(input, label)`, by index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


DatasetLike: TypeAlias = Dataset | tuple[Any, ...]


class ImageDataset(ABC):
    """Labelled images. A sample is float32 (channels, height, width) from 0 to 1, and its label.

    `classes` are the names, which are "0", "1", ... where unknown. `image_shape` is (height, width, channels) where
    all images are known to be alike, and `mean_image` is float32 of that shape from 0 to 255 where one was stored.
    Where `data.open` found masks or several labels for an image, they take the label's place in a sample, and `label`
    raises. `ignore_index` is the value in masks that marks pixels without a class.

    A subclass sets `classes` and has `__len__`, `label` and `image`, which several threads may call at once.
    """

    classes: tuple[str, ...]
    image_shape: tuple[int, int, int] | None = None
    mean_image: Array | None = None
    ignore_index: int | None = None
    _on_white = False  # see `is_on_white`
    _resizing: tuple["Transform", ...] = ()  # see `resizing_of`
    _task: Task = "classification"
    _is_in_memory = False  # whether it has `_stored_batch`

    @property
    def num_classes(self) -> int:
        """The length of `classes`, which counts those of the other splits too."""
        return len(self.classes)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def label(self, index: int) -> int:
        """The place of the image's class in `classes`. It does not read the image."""

    @abstractmethod
    def image(self, index: int) -> Array:
        """uint8 (height, width, 1 or 3). A damaged one raises DataError, which names its file or record."""

    def encoded(self, index: int) -> bytes | None:
        """The bytes of the image's file, or None if it is stored as pixels."""
        return None

    def describe(self, index: int) -> str:
        """The image's file or record, for messages."""
        return f"image {index}"

    def _target(self, index: int) -> Any:
        """The label, or for other tasks the multi-hot vector or the mask."""
        return self.label(index)

    def _stored_batch(self, indices: Array) -> tuple[Array, Array]:
        """New arrays: uint8 (samples, channels, height, width), and the labels."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        """float32 (channels, height, width) from 0 to 1, and the label."""
        index = checked_index(index, len(self))
        image = self.image(index)
        target = target_of(self, index, image.shape)
        return np.divide(image.transpose(2, 0, 1), 255, dtype=np.float32, order="C"), target

    def __repr__(self) -> str:
        shape = " of {2}x{0}x{1}".format(*self.image_shape) if self.image_shape else ""
        return f"<{len(self)} images{shape} in {self.num_classes} classes>"


class LabelledImages(ImageDataset):
    """An image data set whose labels are all in one array."""

    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def label(self, index: int) -> int:
        return int(self.labels[checked_index(index, len(self))])


def task_of(dataset: object) -> Task:
    """What the targets of an image data set are: class indices, multi-hot vectors or masks."""
    return dataset._task if isinstance(dataset, ImageDataset) else "classification"


def target_of(dataset: ImageDataset, index: int, image_shape: Sequence[int] | None = None) -> Any:
    """The second part of a sample. A mask must fit the `image_shape`."""
    target = dataset._target(index)
    if image_shape is not None and dataset._task == "segmentation" and target.shape != image_shape[:2]:
        raise DataError(
            f"{dataset.describe(index)} has height and width {image_shape[:2]}, but its mask {target.shape}"
        )
    return target


def resizing_of(dataset: object) -> tuple["Transform", ...]:
    """The transforms that were applied when a data set was packed; none if it is not from a pack."""
    return dataset._resizing if isinstance(dataset, ImageDataset) else ()


def is_on_white(dataset: object) -> bool:
    """Whether all transparent images are composited on white, as a model card of version 1 implies."""
    return isinstance(dataset, ImageDataset) and dataset._on_white


def set_on_white(dataset: ImageDataset, on_white: bool) -> None:
    dataset._on_white = on_white


class Arrays:
    """Samples that are the rows of some arrays, so that a whole batch is one look-up in each."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        try:
            self._arrays = tuple(map(np.asarray, arrays))
        except ValueError as error:
            raise DataError(f"the samples of a data set must all have one shape: {error}") from None
        if len({array.shape[:1] for array in self._arrays}) != 1 or self._arrays[0].ndim == 0:
            shapes = " and ".join(str(array.shape) for array in self._arrays) or "no arrays"
            raise DataError(f"the arrays of a data set need one row for each sample, so equal lengths; got {shapes}")

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(column[0] for column in self._rows(np.array([checked_index(index, len(self))])))

    def _rows(self, indices: Array) -> tuple[Array, ...]:
        return tuple(array[indices] for array in self._arrays)


def as_dataset(dataset: Any) -> Dataset:
    if isinstance(dataset, tuple):
        return Arrays(dataset)
    if isinstance(dataset, str | bytes) or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise DTypeError(
            "a data set is a tuple of arrays such as (x, y), or has __len__ and __getitem__; "
            f"got {type(dataset).__name__}. To read a folder, use data.open(path, split)."
        )
    checked: Dataset = dataset
    return checked


def arrays_of(dataset: Arrays) -> tuple[Array, ...]:
    return dataset._arrays


class Images(LabelledImages, Arrays):
    """Labelled images, kept as bytes and given out as float32 from 0 to 1."""

    _is_in_memory = True

    def __init__(self, images: Array, labels: Array, classes: Sequence[str] | None = None) -> None:
        Arrays.__init__(self, (images, labels.astype(np.int64)))
        self.images, self.labels = self._arrays  # uint8 (samples, channels, height, width) and int64 (samples,)
        self.classes = numbered_classes(int(labels.max(initial=0)) + 1) if classes is None else tuple(classes)
        channels, height, width = self.images.shape[1:]
        self.image_shape = (height, width, channels)

    def image(self, index: int) -> Array:
        pixels: Array = self.images[checked_index(index, len(self))].transpose(1, 2, 0).copy()
        return pixels

    def _stored_batch(self, indices: Array) -> tuple[Array, Array]:
        return self.images[indices], self.labels[indices]

    def _rows(self, indices: Array) -> tuple[Array, ...]:
        return np.divide(self.images[indices], 255, dtype=np.float32, order="C"), self.labels[indices]


class Table(Arrays):
    """Labelled rows of numbers that are not pixels, given out as they are.

    `features` is float32 (samples, numbers) and `labels` is int64 (samples,). `columns` names the numbers, in lower
    case and without punctuation, where a header did.
    """

    features: Array
    labels: Array
    classes: tuple[str, ...]
    columns: tuple[str, ...]

    def __init__(self, features: Array, labels: Array, classes: Sequence[str], columns: Sequence[str] = ()) -> None:
        super().__init__((features, labels.astype(np.int64)))
        self.features, self.labels = self._arrays
        self.classes, self.columns = tuple(classes), tuple(columns)

    @property
    def num_classes(self) -> int:
        """The length of `classes`, which counts those of the other splits too."""
        return len(self.classes)

    def __repr__(self) -> str:
        return f"<{len(self)} rows of {self.features.shape[1]} numbers in {self.num_classes} classes>"
