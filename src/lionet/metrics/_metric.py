"""The base of the metrics that accumulate over batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from lionet._engine.core import Array, Tensor, dtypes
from lionet._engine.ops.elementwise import widened
from lionet._host.errors import DataError, DTypeError, ShapeError


class Metric(ABC):
    """A score of a whole data set: call `update` for each batch, and then `compute`.

    A subclass defines `measure`, which gives a tuple of a batch's sums, and `summarize`, which gets their `totals`
    as its arguments. Sums are added with `+`, so lists are joined. The result does not depend on how the samples
    are divided among batches or ranks.

    `higher_is_better` says which epoch is the best. With `takes_labels`, `ln.fit` passes only the labels that the loss
    does not ignore, as (labels,) with logits (labels, classes).
    """

    higher_is_better: bool | None = True
    takes_labels: bool = False
    totals: tuple[Any, ...] | None = None

    @abstractmethod
    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        """The sums of one batch, whose tensors have become NumPy arrays."""

    @abstractmethod
    def summarize(self, *totals: Any) -> Any:
        """The score: a number or an array."""

    def update(self, output: Any, target: Any) -> None:
        """Add a batch, of tensors or arrays."""
        self.merge(self.measure(_on_host(output), _on_host(target)))

    def merge(self, totals: tuple[Any, ...] | None) -> None:
        """Add the `totals` of another metric of this kind, such as another rank's."""
        if totals is None or self.totals is None:
            self.totals = self.totals or totals
            return
        pairs = list(zip(self.totals, totals, strict=True))
        for own, new in pairs:
            if isinstance(own, np.ndarray) and own.shape != np.shape(new):
                raise ShapeError(f"{self} has sums of shape {own.shape}, but this batch gives {np.shape(new)}")
        self.totals = tuple(own + new for own, new in pairs)

    def compute(self) -> Any:
        """The score of all batches since the last `reset`."""
        if self.totals is None:
            raise DataError(f"{self} has had no batch to score; call update first")
        return self.summarize(*self.totals)

    def reset(self) -> None:
        """Forget all batches."""
        self.totals = None

    def __repr__(self) -> str:
        settings = {name: item for name, item in vars(self).items() if name != "totals" and name[0] != "_"}
        shown = (f"{name}={getattr(item, '__name__', None) or repr(item)}" for name, item in settings.items())
        return f"{type(self).__name__}({', '.join(shown)})"


class Mean(Metric):
    """The mean over all samples, for a `function(output, target)` that gives the mean over a batch of arrays."""

    def __init__(self, function: Callable[[Any, Any], Any], *, higher_is_better: bool | None = None) -> None:
        if not callable(function):
            raise DTypeError(f"Mean takes a function of the output and the target, not {function!r}")
        self.function, self.higher_is_better = function, higher_is_better

    def measure(self, output: Any, target: Any) -> tuple[Any, ...]:
        first = target
        while isinstance(first, tuple | dict):
            first = next(iter(first.values() if isinstance(first, dict) else first))
        return np.asarray(self.function(output, target), np.float64) * len(first), len(first)

    def summarize(self, *totals: Any) -> Any:
        total, samples = totals
        return total / samples


def _on_host(item: Any) -> Any:
    if isinstance(item, Tensor):
        return np.asarray((widened(item.detach()) if item.dtype in dtypes.HALVES else item).numpy())
    if type(item) is dict:
        return {key: _on_host(part) for key, part in item.items()}
    return type(item)(map(_on_host, item)) if type(item) in (tuple, list) else item


def as_numbers(item: Any, what: str, metric: Metric) -> Array:
    """One array of real numbers without NaN."""
    array = None if isinstance(item, tuple | dict) else np.asarray(item)
    if array is None or array.dtype.kind not in "biuf" or array.ndim == 0:
        raise DTypeError(f"{metric} needs the {what} as one array of numbers with a batch axis, but got {item!r:.60}")
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise DataError(f"{metric} cannot score NaN, and there is one in the {what}")
    return array
