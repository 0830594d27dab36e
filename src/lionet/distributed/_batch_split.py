"""The all-to-all behind model-parallel layers, whose gradients weight each rank's loss as `DistOpt` does."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from lionet._distributed.host_ops import NOTHING, on_host
from lionet._distributed.job import process_group
from lionet._engine.core import Array, Spec, Tensor
from lionet._engine.core.batch import BatchInfo, batch_of
from lionet._engine.core.context import context
from lionet._host.errors import DistributedError, ShapeError


class BatchSplit:
    """Each rank's local batch size at one call of a layer. A graph has static shapes, so it must know beforehand."""

    def __init__(self, x: Tensor, name: str) -> None:
        if x.ndim < 2:
            raise ShapeError(f"expected an input (batch, ...), but got shape {x.shape}")
        self._group, self._name = process_group(), name
        self._what = f"calls {name}\nrows of shape {x.shape[1:]} in {x.dtype}"
        if context.recorder is None:
            self.sizes = self._group.all_gather(self._what, len(x))
        elif (batch := batch_of(x)) and batch.sizes and batch.sizes[self._group.rank] == len(x):
            self.sizes = list(batch.sizes)
        else:
            self.sizes = [len(x)] * self._group.size
        self.local, self.total = len(x), sum(self.sizes)

    def by_rank(self, array: Array) -> list[Array]:
        """The local batches in a global one."""
        return np.split(array, np.cumsum(self.sizes)[:-1])

    def all_to_all(
        self,
        x: Tensor,
        result: Spec,
        scatter: Callable[[Array], Sequence[Array | None]],
        combine: Callable[[list[Array]], Array | None],
    ) -> Tensor:
        """`scatter` gives what goes to each rank, and `combine` makes the result of what has come from each."""
        group, batch = self._group, batch_of(x)

        def work(array: Array) -> Array | None:
            sizes, parts = zip(*group.all_to_all([(self.local, part) for part in scatter(array)]), strict=True)
            if list(sizes) != self.sizes:
                raise DistributedError(
                    f"{self._name} was compiled for ranks with {self.sizes} samples, but got {list(sizes)}. Pass "
                    "the step its input as a data.Loader gives it, give each rank as many, or run it eagerly."
                )
            return combine(list(parts))

        return on_host(lambda array: group.run(self._what, lambda: work(array), batch), [x], result)

    # For `combine`, in the backward pass

    def weighted(self, parts: Sequence[Array]) -> Array:
        """The gradients of the ranks' own losses, joined into that of their mean."""
        factors = self._group.weights / self._group.size
        return np.concatenate([_times(part, factor) for part, factor in zip(parts, factors, strict=True)])

    def unweighted(self, gradient: Array) -> Array:
        """From the gradient of the mean loss for this rank's rows, that of its own loss."""
        weight = self._group.weights[self._group.rank]
        return _times(gradient, self._group.size / weight if weight else 0)


def check_accumulated(samples: int, last: BatchInfo | None) -> None:
    """Layers that communicate weight the ranks in each backward pass, which `apply(samples=)` cannot redo for a sum."""
    is_sum = last is None or last.samples != samples

    def check() -> None:
        counts, sums = zip(*process_group().all_gather("applies gradients", (samples, is_sum)), strict=True)
        if any(sums) and len(set(counts)) > 1:
            message = (
                f"gradients of model-parallel layers or SyncBatchNorm were accumulated over {counts} samples on the "
                "ranks, and are exact only for equal local batches. "
                "Use a batch size that the ranks divide, with drop_last=True."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    on_host(check, [], NOTHING)


def _times(array: Array, factor: float) -> Array:
    return (array * float(factor)).astype(array.dtype, copy=False) if factor else np.zeros_like(array)
