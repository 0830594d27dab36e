"""Walking the layers and tensors that a layer holds, with their dotted names."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from lionet._compile.function import Compiled
from lionet._engine.core import Device, DType, Tensor
from lionet._engine.core.state import Guarded, Persistent, Trainable
from lionet._host.errors import ArgumentError, DTypeError


class PendingInit(NamedTuple):
    """The state of a layer before its lazy initialisation, which is then applied to what `initialize` makes."""

    seed: int
    loaded: Mapping[str, Tensor]
    strict: bool = False  # whether `loaded` must be complete
    frozen: bool = False
    dtype: DType | None = None
    anchor: Trainable | None = None  # stands for the parameters to come when a compiled call looks for its device


class LayerBase(Guarded):
    """The part of `nn.Layer` that walks and state dicts need."""

    _pending: PendingInit | None = None  # replaced and never changed, so that compiled functions notice

    @property
    def _pending_dtype(self) -> DType | None:
        return self._pending and self._pending.dtype

    def _lazy_initialize(self, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _attributes(self) -> Iterable[tuple[str, object]]:
        return [(name, item) for name, item in vars(self).items() if name != "_pending"]

    def _lazy_names(self, loaded: Collection[str] = ()) -> Collection[str] | None:
        """The names of the tensors that `initialize` will make, if they are known beforehand.

        Where there is more than one set of them, it is the one that some names in `loaded` belong to.
        """
        return None


def pending_of(layer: object) -> PendingInit | None:
    """None unless this is a layer that has yet to run its `initialize`."""
    return layer._pending if isinstance(layer, LayerBase) else None


def defer_initialization(layer: LayerBase, seed: int) -> None:
    layer._pending = PendingInit(seed, loaded={})


def finish_initialization(layer: LayerBase) -> None:
    del layer._pending


def initialize_now(layer: LayerBase, *inputs: Any) -> None:
    """Make the layer's weights as its first call would, without running `forward`."""
    layer._lazy_initialize(inputs, {})


def update_pending(layer: LayerBase, **changes: Any) -> None:
    if layer._pending:
        layer._pending = layer._pending._replace(**changes)


def lazy_names(layer: LayerBase, loaded: Collection[str] = ()) -> Collection[str]:
    return layer._lazy_names(loaded) or ()


def attributes_of(layer: LayerBase) -> Iterable[tuple[str, object]]:
    return layer._attributes()


Member: TypeAlias = tuple[str, Any]

_WALKED_TYPES = (LayerBase, Compiled, dict, list, tuple, deque, set, frozenset)


def joined(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def uncompiled(item: Any) -> Any:
    while isinstance(item, Compiled):
        item = item.__wrapped__
    return item


def members(item: object, path: str = "", skipped: Collection[int] = ()) -> Iterator[Member]:
    """Each layer, parameter, state, list and dict from `item` down. One that is shared comes under each name.

    The walk leaves out the objects whose ids are `skipped`, and whatever is reached only through them.
    """
    item = uncompiled(item)
    if id(item) in skipped:
        return
    yield path, item
    if not isinstance(item, Tensor):
        skipped = {*skipped, id(item)}  # a layer may refer back to its parent
        for name, part in _parts(item, path):
            if isinstance(part, Persistent):  # most are, and every eager update walks them
                if id(part) not in skipped:
                    yield joined(path, name), part
            elif isinstance(part, _WALKED_TYPES):
                yield from members(part, joined(path, name), skipped)


def _parts(item: object, path: str) -> Iterable[tuple[object, object]]:
    if isinstance(item, LayerBase):
        return item._attributes()
    if isinstance(item, dict):
        return item.items()
    if isinstance(item, list | tuple | deque):
        return enumerate(item)
    if isinstance(item, set | frozenset) and any(isinstance(part, LayerBase | Persistent) for part in item):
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
    return deduplicated((name, item) for name, item in named_state(found).items() if isinstance(item, Trainable))


def named_layers(found: Iterable[Member]) -> dict[str, LayerBase]:
    return {path: item for path, item in found if isinstance(item, LayerBase)}


def deduplicated(found: Iterable[Member]) -> dict[str, Any]:
    """Each object under the first of its names."""
    first: dict[int, Member] = {}
    for name, item in found:
        first.setdefault(id(item), (name, item))
    return dict(first.values())


def name_of(layer: LayerBase, root: LayerBase) -> str | None:
    """The attributes of `root` and the items of its lists come first, which spares most calls the walk."""
    own = list(root._attributes())
    listed = ((joined(name, at), part) for name, item in own if type(item) is list for at, part in enumerate(item))
    return next((name for name, item in chain(own, listed, members(root)) if item is layer), None)


def device_of(root: object) -> Device | None:
    """Where the first tensor under `root` is, or has been told to go."""
    for _, item in members(root):
        if isinstance(item, Tensor):
            return item.device
        if (pending := pending_of(item)) and pending.anchor is not None:
            return pending.anchor.device
    return None
