"""The sample counts of a data-parallel batch, which travel with its data from the loader to the gradient all-reduce.

They pass from an array to its tensor, from an op's inputs to its outputs, and from a loss to its gradients. In a single
process nothing has any.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lionet._engine.core.tensor import Tensor

_Item = TypeVar("_Item")


@dataclass(eq=False)
class BatchInfo:
    samples: int  # this rank's weight in the mean over all ranks; 0 for a padding batch
    sizes: tuple[int, ...] | None = None  # each rank's local batch size, if a global batch was split
    is_inferred: bool = False  # from an input's length or its fellow arguments, if it did not come from a loader
    is_current: bool = True  # false once the loader has moved on, so that data that is kept cannot weight a later step

    def outranks(self, other: "BatchInfo | None") -> bool:
        return self.is_current and (other is None or (other.is_inferred and not self.is_inferred))


class BatchArray(np.ndarray[Any, Any]):
    """An array from a loader. Its methods, slices and arithmetic keep the counts, and `np.asarray` drops them."""

    _batch: BatchInfo | None

    def __array_finalize__(self, source: object) -> None:
        self._batch = source._batch if isinstance(source, BatchArray) else None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        return array[()] if return_scalar else super().__array_wrap__(array, context, return_scalar)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def batch_of(item: object) -> BatchInfo | None:
    """That of a tensor or an array, or the first and most certain one within tuples, lists and dicts."""
    if isinstance(item, Tensor | BatchArray):
        return item._batch if item._batch and item._batch.is_current else None
    best = None
    for part in item.values() if isinstance(item, dict) else item if isinstance(item, tuple | list) else ():
        if (batch := batch_of(part)) and batch.outranks(best):
            best = batch
    return best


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


def infer_batch(outputs: object, inputs: tuple[Any, ...]) -> None:
    """Give a model's outputs the length of its first input, unless a loader's counts have reached them."""
    if inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim:
        for output in outputs if isinstance(outputs, tuple | list) else [outputs]:
            if type(output) is Tensor and ((known := batch_of(output)) is None or known.is_inferred):
                output._batch = BatchInfo(inputs[0].shape[0], known.sizes if known else None, is_inferred=True)
