"""Building one batch. It has a slot for each sample, and different threads may fill different slots at once."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lionet._data.datasets import Dataset, ImageDataset, target_of
from lionet._data.images import EncodedImage
from lionet._data.loading.collate import stack
from lionet._data.loading.sample_reader import copied, reader_of
from lionet._data.transforms import native
from lionet._data.transforms.base import Compose, FunctionTransform, ImageLike, decoded, sample_image
from lionet._data.transforms.colours import Scaling
from lionet._data.transforms.degrading import RandomErasing
from lionet._data.transforms.masks import channels_last, is_mask, laid_out_as, map_arrays
from lionet._data.transforms.resampling import Resize
from lionet._engine.core import Array
from lionet._host.errors import DataError, DTypeError, LionetError, ShapeError

_CACHED_PIXELS = 1 << 16  # this many float32 stay in the cache between the passes of a scaling


class TransformPipeline:
    """A transform, split into its steps and the scaling that writes their result into the batch.

    A `RandomErasing` after the scaling works in the batch, so it costs no copy.
    """

    def __init__(self, transform: Callable[..., Any] | None) -> None:
        steps = () if transform is None else Compose(transform)._steps
        self._erasing: RandomErasing | None = None
        if len(steps) > 1 and isinstance(steps[-2], Scaling) and isinstance(steps[-1], RandomErasing):
            self._erasing = steps[-1]
            steps = steps[:-1]
        if steps and isinstance(steps[-1], Scaling):
            self.steps, self.scaling = Compose(*steps[:-1]), steps[-1]
        else:
            self.steps, self.scaling = Compose(*steps), Scaling()
        self._may_move = any(step._is_geometric or isinstance(step, FunctionTransform) for step in steps)
        self._keeps_view = all(isinstance(step, Resize) or not step._is_geometric for step in steps)

    def takes_batches_of(self, dataset: Dataset) -> bool:
        return isinstance(dataset, ImageDataset) and dataset._is_in_memory and self.steps._takes_batches

    def erase(self, images: Iterable[Array], draws: Iterable[Sequence[float]]) -> None:
        """The last step, on images that have been scaled."""
        if self._erasing is not None:
            for planes, own in zip(images, draws, strict=True):
                self._erasing._erase(planes, own[self.steps._draws :])

    def apply(self, image: ImageLike, targets: Any, draws: Sequence[float]) -> tuple[Array, Any]:
        """The image after the steps, and its targets, among which the masks have moved with it."""
        if not self._may_move or all(map(np.isscalar, targets or ())):
            return decoded(self.steps._apply(image, draws)), targets
        size = image.shape[:2]
        arrays: list[Array] = []
        map_arrays(arrays.append, targets)
        masks = [channels_last(array, size) for array in arrays if is_mask(array.shape, size)]
        result, masks = self.steps._apply_with_masks(image, masks, draws)
        pixels, moved = decoded(result), iter(masks)

        def moved_target(array: Array) -> Array:
            if is_mask(array.shape, size):
                return laid_out_as(array, next(moved), size)
            if not self.steps._is_geometric or (self._keeps_view and is_mask(array.shape, pixels.shape[:2])):
                return array
            raise ShapeError(
                f"the transform moves the pixels of an image of height and width {size}, and a target of shape "
                f"{array.shape} cannot follow them. Give a mask the size of its image; move boxes and points in the "
                "data set, with no such transform; flatten a target that does not depend on where things are."
            )

        return pixels, map_arrays(moved_target, targets)

    def draws(self, seed: int, epoch: int, ids: Array) -> Array:
        """A row of random numbers from [0, 1) for each sample, which depends on nothing but the arguments."""
        key = np.random.SeedSequence(seed, spawn_key=(epoch,)).generate_state(1, np.uint64)
        rows = _split_mix(key, ids)
        count = self.steps._draws + (self._erasing._draws if self._erasing else 0)
        return (_split_mix(rows[:, None], np.arange(count)) >> 11) * 2.0**-53


def _split_mix(seeds: Array, counters: Array) -> Array:
    """The outputs of the SplitMix64 generator at these positions in its streams."""
    bits = seeds + (counters.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    mixed: Array = bits ^ (bits >> 31)
    return mixed


class BatchBuilder:
    """Samples as the data set gives them, stacked."""

    def __init__(self, dataset: Dataset, indices: Array, skip_damaged: bool) -> None:
        self.dataset, self.skip_damaged = dataset, skip_damaged
        self.indices: list[int] = indices.tolist()
        self.slots = len(self.indices)  # that `fill` must be called for
        self.damaged: dict[int, str] = {}  # the cause, by the sample's index
        self.collate: Callable[[list[Any], list[int]], Any] = stack
        self._mix: Callable[[Any], tuple[Array, Array]] | None = None
        self._is_first_borrowed = False
        self._reader = reader_of(dataset)
        self._samples: dict[int, Any] = {}
        self._errors: dict[int, BaseException] = {}

    def mix_with(self, mix: Callable[[Any], tuple[Array, Array]], is_first_borrowed: bool) -> None:
        """A borrowed sample is another rank's. It is mixed into the next one, and then left out."""
        self._mix, self._is_first_borrowed = mix, is_first_borrowed

    def fill(self, slot: int) -> None:
        """A failure is kept for `finish`, so that the same one is raised however the threads ran."""
        try:
            self._samples[slot] = self._load(slot)
        except Exception as error:
            self._errors[slot] = error

    def finish(self) -> Any:
        """The batch, or None if every sample in it was skipped."""
        for slot, error in sorted(self._errors.items()):
            named = self._named(error, slot)
            if not isinstance(error, DataError):
                raise named
            if not self.skip_damaged:
                named.message += "\nskip_damaged (--skip-damaged) leaves such samples out."
                raise named
            self.damaged[self.indices[slot]] = named.message
        if not self._samples:
            return None
        batch = self._assemble(sorted(self._samples))
        if self._mix is None:
            return batch
        first = int(self._is_first_borrowed and 0 in self._samples)
        images, targets = self._mix(batch)
        return (images[first:], targets[first:]) if len(images) > first else None

    def _load(self, slot: int) -> Any:
        if type(self.dataset) is list:  # its samples all exist at once, so none is refilled
            return self.dataset[self.indices[slot]]
        return copied(self._reader.read(self.dataset.__getitem__, self.indices[slot]))

    def _assemble(self, slots: list[int]) -> Any:
        return self.collate([self._samples[slot] for slot in slots], [self.indices[slot] for slot in slots])

    def _describe(self, slot: int) -> str:
        index = self.indices[slot]
        return self.dataset.describe(index) if isinstance(self.dataset, ImageDataset) else f"sample {index}"

    def _named(self, error: BaseException, slot: int) -> Any:
        name = self._describe(slot)
        if not isinstance(error, LionetError):
            error.add_note(f"while loading {name}")
        elif name not in error.message:
            error.message = f"{name}: {error.message}"
        return error


class ImageBatchBuilder(BatchBuilder):
    """Images that are decoded, transformed and written into one float32 array, each in one pass."""

    def __init__(
        self, dataset: Dataset, indices: Array, skip_damaged: bool, pipeline: TransformPipeline, draws: Array
    ) -> None:
        super().__init__(dataset, indices, skip_damaged)
        self._pipeline, self._draws = pipeline, draws.tolist()
        self._images: Array | None = None
        self._allocation_lock = threading.Lock()
        native.kernels()  # on the loop's thread: one that is left behind at exit must not be inside LLVM

    def _load(self, slot: int) -> Any:
        """The shape of the image, and the rest of the sample."""
        planes, rest = self._transformed(slot)
        with self._allocation_lock:
            if self._images is None:
                self._images = np.empty((self.slots, *planes.shape), np.float32)
        # An image of another shape is still written, so that its errors do not depend on which image came first.
        fits = planes.shape == self._images.shape[1:]
        self._write(planes, self._images[slot] if fits else np.empty(planes.shape, np.float32), slot)
        return planes.shape, rest

    def _transformed(self, slot: int) -> tuple[Array, tuple[Any, ...] | None]:
        pixels, rest = self._pipeline.apply(*self._read(self.indices[slot]), self._draws[slot])
        return pixels.swapaxes(-1, -2).swapaxes(-2, -3), rest

    def _write(self, planes: Array, out: Array, slot: int) -> None:
        self._pipeline.scaling._write(planes, out)
        self._pipeline.erase([out], [self._draws[slot]])

    def _read(self, index: int) -> tuple[ImageLike, tuple[Any, ...] | None]:
        dataset, read = self.dataset, self._reader.read
        if isinstance(dataset, ImageDataset):
            is_grey = dataset.image_shape is not None and dataset.image_shape[2] != 3
            # A JPEG may be decoded at a reduced scale only for augmentation. Other steps give what a card says.
            data = read(dataset.encoded, index) if self._pipeline.steps._draws and not is_grey else None
            image: ImageLike
            if data is None:
                image = read(dataset.image, index)
            else:
                image = EncodedImage(data, dataset.describe(index), dataset._on_white)
            target = target_of(dataset, index, image.shape)
            return image, (np.int64(target) if dataset._task == "classification" else target,)
        sample = read(dataset.__getitem__, index)
        if isinstance(sample, Mapping):
            raise DTypeError("a transform needs samples that are images, or tuples that start with one; got a dict")
        if isinstance(sample, tuple | list):
            return sample_image(sample[0]), copied(tuple(sample[1:]))
        return sample_image(sample), None

    def _assemble(self, slots: list[int]) -> Any:
        shapes, rests = zip(*(self._samples[slot] for slot in slots), strict=True)
        for slot, shape in zip(slots, shapes, strict=True):
            if shape != shapes[0]:
                raise DataError(
                    f"images cannot share a batch: {self._describe(slots[0])} has shape {shapes[0]} where "
                    f"{self._describe(slot)} has {shape}. Give the loader a transform that resizes or crops them."
                )
        assert self._images is not None
        images = self._images if len(slots) == self.slots else self._images[slots]
        if all(rest is None for rest in rests):
            return images
        return images, *stack([rest or () for rest in rests], [self.indices[slot] for slot in slots])


class SeparateImagesBuilder(ImageBatchBuilder):
    """Transformed images for a `collate_fn`, each in an array of its own, so that their sizes may differ."""

    def _load(self, slot: int) -> Any:
        planes, rest = self._transformed(slot)
        image = np.empty(planes.shape, np.float32)
        self._write(planes, image, slot)
        return image if rest is None else (image, *rest)

    def _assemble(self, slots: list[int]) -> Any:
        return BatchBuilder._assemble(self, slots)


class VectorizedBatchBuilder(BatchBuilder):
    """In-memory images, transformed as a whole batch: a Python call for each small image would cost more."""

    def __init__(self, dataset: ImageDataset, indices: Array, pipeline: TransformPipeline, draws: Array) -> None:
        super().__init__(dataset, indices, skip_damaged=False)
        self.slots = 1
        self._source, self._pipeline, self._draws = dataset, pipeline, draws

    def _load(self, slot: int) -> tuple[Array, Array]:
        stored, labels = self._source._stored_batch(np.array(self.indices))
        pixels = self._pipeline.steps._apply_to_batch(stored, self._draws)
        images = np.empty(pixels.shape, np.float32)
        count = max(1, _CACHED_PIXELS // pixels[0].size)
        for start in range(0, len(pixels), count):
            self._pipeline.scaling._write(pixels[start : start + count], images[start : start + count])
        self._pipeline.erase(images, self._draws)
        return images, labels

    def _assemble(self, slots: list[int]) -> Any:
        return self._samples[0]
