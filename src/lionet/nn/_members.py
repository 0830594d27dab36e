"""Finding the layers and tensors that a layer holds, with their dotted names."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from lionet._compile.function import Compiled
from lionet._engine.core.device import Device
from lionet._engine.core.dtypes import DType
from lionet._engine.core.state import Guarded, Persistent, Trainable
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ArgumentError, DTypeError


class Pending(NamedTuple):
    """What a layer has been told before its first call, to be applied to what `initialize` makes."""

    seed: int
    loaded: Mapping[str, Tensor]
    strict: bool = False  # whether `loaded` must be complete
    frozen: bool = False
    dtype: DType | None = None
    anchor: Trainable | None = None  # stands for the parameters to come when a compiled call looks for its device


class Holder(Guarded):
    """The side of a layer that finding and loading see."""

    _pending: Pending | None = None  # replaced and never changed, so that compiled functions notice

    @property
    def _awaited_dtype(self) -> DType | None:
        return self._pending and self._pending.dtype

    def _attributes(self) -> Iterable[tuple[str, object]]:
        return [(name, item) for name, item in vars(self).items() if name != "_pending"]

    def _lazy_names(self, loaded: Collection[str] = ()) -> Collection[str] | None:
        """The names of the tensors that `initialize` will make, if they are known beforehand.

        Where there is more than one set of them, it is the one that some names in `loaded` belong to.
        """
        return None


Member: TypeAlias = tuple[str, Any]

_OF_INTEREST = (Holder, Persistent, Compiled, dict, list, tuple, deque, set, frozenset)


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def members(item: object, path: str = "", skipped: Collection[int] = ()) -> Iterator[Member]:
    """Each layer, parameter, state, list and dict from `item` down. One that is shared comes under each name.

    The walk leaves out the objects whose ids are `skipped`, and whatever is reached only through them.
    """
    while isinstance(item, Compiled):
        item = item.__wrapped__
    if id(item) in skipped:
        return
    yield path, item
    if not isinstance(item, Tensor):
        skipped = {*skipped, id(item)}  # a layer may refer back to its parent
        for name, part in _parts(item, path):
            if isinstance(part, _OF_INTEREST):
                yield from members(part, joined(path, name), skipped)


def _parts(item: object, path: str) -> Iterable[tuple[object, object]]:
    if isinstance(item, Holder):
        return item._attributes()
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, list | tuple | deque):
        return enumerate(item)
    if isinstance(item, set | frozenset) and any(isinstance(part, Holder | Persistent) for part in item):
        raise DTypeError(f"{path} is a set, whose layers and parameters can have no names; use a list or a dict")
    return ()


def named_state(found: Iterable[Member]) -> dict[str, Persistent]:
    """The parameters and states among `found`, a shared one under each of its names."""
    named: dict[str, Persistent] = {}
    for name, item in found:
        if isinstance(item, Persistent) and named.setdefault(name, item) is not item:
            raise ArgumentError(f"two tensors would both be named {name!r}; give them keys that read differently")
    return named


def named_parameters(found: Iterable[Member]) -> dict[str, Any]:
    """The parameters among `found`, a shared one once."""
    return once_each((name, item) for name, item in named_state(found).items() if isinstance(item, Trainable))


def once_each(found: Iterable[Member]) -> dict[str, Any]:
    """Each object under the first of its names."""
    first: dict[int, Member] = {}
    for name, item in found:
        first.setdefault(id(item), (name, item))
    return dict(first.values())


def name_of(layer: Holder, root: Holder) -> str | None:
    return next((name for name, item in members(root) if item is layer), None)


def device_of(root: object) -> Device | None:
    """Where the first tensor under `root` is, or has been told to go."""
    for _, item in members(root):
        if isinstance(item, Tensor):
            return item.device
        if isinstance(item, Holder) and item._pending and item._pending.anchor is not None:
            return item._pending.anchor.device
    return None
