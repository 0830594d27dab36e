"""The sample counts of a data-parallel batch, which travel with its data from the loader to the gradient all-reduce.

They pass from an array to its tensor, from an op's inputs to its outputs, and from a loss to its gradients. In a single
process nothing has any.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lionet._engine.core.tensor import Tensor

_Item = TypeVar("_Item")

_MIXED = (
    "data from two loaders is combined, but their batches are split among the ranks in different proportions, so no "
    "weighting of the ranks gives the exact mean gradient. Use batch sizes that the ranks divide, with drop_last=True."
)


@dataclass(eq=False)
class BatchInfo:
    samples: int  # this rank's weight in the mean over all ranks; 0 for a padding batch
    sizes: tuple[int, ...] | None = None  # each rank's local batch size, if a global batch was split
    is_inferred: bool = False  # from an input's length or its fellow arguments, if it did not come from a loader
    is_current: bool = True  # false once the loader has moved on, so that data that is kept cannot weight a later step
    elements: int = 0  # of the input whose length was taken for `samples`

    def certainty(self) -> tuple[bool, bool]:
        return not self.is_inferred, self.sizes is not None

    def as_inferred(self) -> "BatchInfo":
        return BatchInfo(self.samples, self.sizes, is_inferred=True)

    def joined(self, earlier: "BatchInfo | None") -> "BatchInfo | None":
        """The counts of a result that is computed from this batch and an `earlier` operand's."""
        if not self.is_current:
            return earlier
        if earlier is None or self.certainty() > earlier.certainty():
            return self
        if self.sizes and earlier.sizes and not self.is_inferred:
            pairs = zip(self.sizes, earlier.sizes, strict=True)
            if any(own * earlier.sizes[0] != other * self.sizes[0] for own, other in pairs):
                warnings.warn(_MIXED, RuntimeWarning, stacklevel=1)
        return earlier

    def attached(self, array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Counts for a tensor's NumPy array. Inferred ones are dropped, so arrays are plain outside a loader's loop."""
        return with_batch(array, self) if self.is_current and not self.is_inferred else array


class BatchArray(np.ndarray[Any, Any]):
    """An array from a loader. Methods, slices, arithmetic and NumPy's functions keep the counts, but `np.array` not."""

    _batch: BatchInfo | None

    def __array_finalize__(self, source: object) -> None:
        self._batch = source._batch if isinstance(source, BatchArray) else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, return_scalar)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        batch = None
        for each in _batches_in((args, kwargs)):
            batch = each.joined(batch)
        return with_batch(super().__array_function__(func, types, args, kwargs), batch)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def _leaves(item: object) -> Iterator[Tensor | BatchArray]:
    if isinstance(item, Tensor | BatchArray):
        yield item
    elif isinstance(item, dict | tuple | list):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _leaves(part)


def _batches_in(item: object) -> list[BatchInfo]:
    return [leaf._batch for leaf in _leaves(item) if leaf._batch and leaf._batch.is_current]


def batch_of(item: object) -> BatchInfo | None:
    """That of a tensor or an array, or the first and most certain one within tuples, lists and dicts."""
    if isinstance(item, Tensor | BatchArray):
        return item._batch if item._batch and item._batch.is_current else None
    return max(_batches_in(item), key=BatchInfo.certainty, default=None)


def with_batch(item: _Item, batch: BatchInfo | None) -> _Item:
    """Attach counts to a tensor or an array, or to those within tuples, lists and dicts. Tensors change in place."""
    if batch is None:
        return item
    result: Any = item.view(BatchArray) if type(item) in (np.ndarray, np.memmap, BatchArray) else item  # type: ignore[attr-defined]
    if type(result) in (Tensor, BatchArray):
        result._batch = batch
    elif type(result) is dict:
        result = {key: with_batch(part, batch) for key, part in result.items()}
    elif type(result) in (tuple, list):
        result = type(result)(with_batch(part, batch) for part in result)
    return result  # type: ignore[no-any-return]


def infer_batch(outputs: object, inputs: object) -> None:
    """Give a model's outputs the length of its first input, unless a loader's counts have reached them."""
    if (first := next((leaf for leaf in _leaves(inputs) if leaf.ndim), None)) is not None:
        for output in _leaves(outputs):
            if type(output) is Tensor and ((known := batch_of(output)) is None or known.is_inferred):
                sizes = known.sizes if known else None
                output._batch = BatchInfo(first.shape[0], sizes, is_inferred=True, elements=first.size)
