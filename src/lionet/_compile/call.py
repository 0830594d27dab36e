"""The arguments of one call of a compiled function."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from lionet._array.operands import host_array
from lionet._compile import trees
from lionet._engine.core import Array, Value, dtypes
from lionet._engine.core.batch import BatchInfo, batch_of
from lionet._engine.core.context import context
from lionet._engine.core.handles import source_of, value_of
from lionet._engine.core.tensor import Tensor, unreadable_error
from lionet._host.errors import ArgumentError

_LEAF_TYPES = frozenset((Tensor, np.ndarray))
_SUPPORTED = frozenset(dtypes.ALL)


def supported(array: Array) -> Array:
    """The array in a type that tensors have. Whether float64 stays so is decided later."""
    return host_array(array, dtypes.float64 if array.dtype.kind == "f" and array.dtype.itemsize >= 8 else None)


def write_to_array(array: Array, written: Tensor) -> None:
    """For PyTorch's modules, whose writes reach their arguments."""
    if not array.flags.writeable:
        raise ArgumentError("the PyTorch module writes to its argument, which is a read-only array: pass a copy")
    array[...] = written.numpy()


class Call:
    """Arguments, taken apart. Calls with the same `key` can share a capture."""

    __slots__ = ("_structure", "batches", "held", "key", "leaves", "named", "positional", "values")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.held: list[Any] = []  # objects that are told apart by their identity
        self.positional, self.named = args, kwargs
        self.leaves: Any = args  # tensors and NumPy arrays
        self._structure: Hashable = None  # which stands for leaves alone, by position
        if kwargs or not _LEAF_TYPES.issuperset(map(type, args)):
            self.leaves = []
            self._structure = trees.flatten((args, kwargs), self.leaves, self.held)

        self.values: list[Any] = []  # for each leaf, a value or an array of a supported type
        key: list[Hashable] = [self._structure, context.taping, context.autocast]
        places: dict[int, int] = {}  # where each tensor is first passed
        self.batches: dict[int, BatchInfo] = {}  # by leaf, for those that come from a loader in a data-parallel job
        for leaf in self.leaves:
            value: Any
            if type(leaf) is Tensor:
                value, source = value_of(leaf), source_of(leaf)
                if type(value) is not Value:
                    raise unreadable_error(value)
                place = places.setdefault(id(leaf), len(self.values))
                key.append((value.shape, value.dtype, value.device.name, source and source[0].is_leaf, place))
            else:
                value = leaf if type(leaf) is np.ndarray and leaf.dtype in _SUPPORTED else supported(leaf)
                key.append((value.shape, value.dtype))
            if type(leaf) is not np.ndarray and (batch := batch_of(leaf)) and not batch.is_inferred:
                self.batches[len(self.values)] = batch
                key.append((batch.samples, batch.sizes))  # which are constants of the captured step
            self.values.append(value)
        self.key = tuple(key)

    @property
    def structure(self) -> Any:
        """That of the pair (args, kwargs)."""
        return self._structure or trees.flatten((self.leaves, {}), [], [])

    def differs_only_in_shapes(self, key: Any) -> bool:
        """Whether another call's key has the same structure, modes, types, devices and other arguments."""
        return _without_shapes(key) == _without_shapes(self.key)

    def batch_for(self, place: int) -> BatchInfo | None:
        """A leaf that has lost its counts is probably a part of the same batch as the others."""
        best = max(self.batches.values(), key=BatchInfo.certainty, default=None)
        return self.batches.get(place) or (best and best.as_inferred())

    def describe(self) -> str:
        specs = (f"{value.dtype}{list(value.shape)}" for value in self.values)
        positional, named = (trees.describe(part, specs)[1:-1] for part in self.structure[-1])
        sizes = next((f" in local batches of {batch.sizes}" for batch in self.batches.values() if batch.sizes), "")
        modes = "" if context.taping else " under no_grad"
        modes += f" under autocast to {context.autocast.operands}" if context.autocast else ""
        return f"({', '.join(filter(None, (positional, named)))}){sizes}{modes}"


def _without_shapes(key: Any) -> Hashable:
    """The sample counts of batches go too, since they vary with the shapes."""
    structure, taping, autocast, *leaves = key
    return structure, taping, autocast, *(leaf[1:] for leaf in leaves if isinstance(leaf[1], np.dtype))
