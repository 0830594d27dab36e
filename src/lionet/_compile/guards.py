"""Noticing that the Python state around a captured function has changed."""

import operator
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lionet._compile.reach import MISSING, Reach, item_label, read_attribute
from lionet._compile.trees import PLAIN, Held
from lionet._engine.core.dtypes import Array

MAX_ARRAY_BYTES = 1 << 20  # a larger NumPy array is only sampled, unless it was made into a tensor
_SAMPLES = 256


class Change(NamedTuple):
    label: str
    old: object
    new: object
    undo: Callable[[], object] = lambda: None
    owner: int | None = None  # for an attribute of a `Guarded` object, the id of that object's `vars`

    def __str__(self) -> str:
        is_plain = isinstance(self.old, PLAIN) and isinstance(self.new, PLAIN)
        return f"{self.label} changed" + (f" from {self.old!r} to {self.new!r}" if is_plain else "")


def _same(old: object, new: object) -> bool:
    if old is new:
        return True
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(map(_same, old, new))
    return type(old) is type(new) and isinstance(old, PLAIN) and Held(old) == Held(new)


class Guards:
    """A snapshot of everything in reach. The arrays in `uploaded` became tensors, so all their elements count."""

    def __init__(self, reach: Reach, uploaded: Iterable[Array] = ()) -> None:
        self.reach = reach
        self._settings = [dict(settings) for _, settings in reach.settings]
        self._contents = [dict(items) if isinstance(items, Mapping) else list(items) for _, items in reach.containers]
        self._entries = [{name: space.get(name, MISSING) for name in names} for _, space, names in reach.namespaces]
        self._attributes = [read_attribute(owner, name) for _, owner, name in reach.attributes]
        self._lengths = [len(items) for _, items in reach.long_containers]
        readers = [*reach.readers, *((label, _reader(array, uploaded)) for label, array in reach.arrays)]
        self._readings = [(label, read, read()) for label, read in readers]
        self._glance = _Glance(reach)

    def hold(self) -> bool:
        """Whether everything is as it was."""
        return self._glance.is_unchanged() and not (self._readings and any(self._changed_readings()))

    def changes(self) -> Iterator[Change]:
        reach = self.reach
        for (label, settings), copy in zip(reach.settings, self._settings, strict=True):
            for name in {**copy, **settings}:
                for change in _entry_change(f"{label}.{name}", settings, name, copy.get(name, MISSING)):
                    yield change._replace(owner=id(settings))
        for (label, items), contents in zip(reach.containers, self._contents, strict=True):
            yield from _container_changes(label, items, contents)
        for (prefix, namespace, _), entries in zip(reach.namespaces, self._entries, strict=True):
            for name in sorted(entries):
                yield from _entry_change(prefix + name, namespace, name, entries[name])
        for (label, owner, name), old in zip(reach.attributes, self._attributes, strict=True):
            new = read_attribute(owner, name)
            if not _same(old, new):
                undo = partial(delattr, owner, name) if old is MISSING else partial(setattr, owner, name, old)
                yield Change(label, old, new, undo)
        for (label, items), length in zip(reach.long_containers, self._lengths, strict=True):
            if len(items) != length:
                yield Change(f"the length of {label}", length, len(items))
        yield from self._changed_readings()

    def _changed_readings(self) -> Iterator[Change]:
        return (Change(label, MISSING, MISSING) for label, read, old in self._readings if not _same(old, read()))

    def random_states(self) -> dict[str, bytes]:
        """The state of each random generator on the host, whose draws a graph cannot repeat."""
        states = {"Python's random module": random.getstate(), "np.random": np.random.get_state(legacy=False)}
        return {label: pickle.dumps(state) for label, state in (*states.items(), *self.reach.generators)}


class _Glance:
    """All the watched places as flat lists, so that the check before each call loops in C."""

    def __init__(self, reach: Reach) -> None:
        containers = [items for _, items in reach.containers]
        settings = [items for _, items in reach.settings]
        mappings = [items for items in (*settings, *containers) if isinstance(items, Mapping)]
        self._views = [*containers, *(items.values() for items in mappings)]

        entries = [(space, name) for _, space, names in reach.namespaces for name in names if name in space]
        self._namespaces, self._keys = [space for space, _ in entries], [name for _, name in entries]
        self._absent = [(space, names - space.keys()) for _, space, names in reach.namespaces]

        places = [(owner, name) for _, owner, name in reach.attributes]
        self._unset = [place for place in places if read_attribute(*place) is MISSING]
        places = [place for place in places if read_attribute(*place) is not MISSING]
        self._owners, self._names = [owner for owner, _ in places], [name for _, name in places]

        fixed = [*settings, *containers, *(items for _, items in reach.long_containers)]
        self._fixed_count = len(fixed)
        self._sized = [*fixed, *(space for space, _ in self._absent)]
        self._lengths = list(map(len, self._sized))
        self._items = list(self._read())

    def _read(self) -> Iterator[object]:
        entries = map(operator.getitem, self._namespaces, self._keys)
        return chain(entries, map(getattr, self._owners, self._names), *self._views)

    def is_unchanged(self) -> bool:
        lengths = list(map(len, self._sized))
        if lengths != self._lengths and not self._accepts_lengths(lengths):
            return False
        if self._unset and any(read_attribute(*place) is not MISSING for place in self._unset):
            return False
        try:
            return all(map(operator.is_, self._read(), self._items)) or self._accepts_items(list(self._read()))
        except (AttributeError, KeyError, ValueError):  # something was deleted
            return False

    def _accepts_lengths(self, lengths: list[int]) -> bool:
        """A namespace may gain and lose names that do not count."""
        if lengths[: self._fixed_count] != self._lengths[: self._fixed_count]:
            return False
        if not all(space.keys().isdisjoint(names) for space, names in self._absent):
            return False
        self._lengths = lengths
        return True

    def _accepts_items(self, items: list[object]) -> bool:
        """A plain value may give way to an equal one."""
        if not all(map(_same, self._items, items)):
            return False
        self._items = items
        return True


def _reader(array: Array, uploaded: Iterable[Array]) -> Callable[[], object]:
    """A function that gives the elements of an array that count."""
    if array.nbytes <= MAX_ARRAY_BYTES:
        return lambda: (array.shape, array.tobytes())
    parts = [part for part in uploaded if np.may_share_memory(part, array)]
    places = np.unravel_index(np.random.default_rng(0).integers(array.size, size=_SAMPLES), array.shape)
    return lambda: b"".join(part.tobytes() for part in (np.asarray(array)[places], *parts))


def _container_changes(label: str, items: Any, old: dict[Any, object] | list[object]) -> Iterator[Change]:
    if isinstance(old, list):
        if not _same(tuple(old), tuple(items)):
            yield Change(label, old, items, partial(refill, items, old))
        return
    for key in {**old, **items}:
        yield from _entry_change(item_label(label, key), items, key, old.get(key, MISSING))
    if old.keys() == items.keys() and not _same(tuple(old), tuple(items)):
        yield Change(f"the order of {label}", MISSING, MISSING)


def _entry_change(label: str, namespace: Any, key: object, old: object) -> Iterator[Change]:
    def undo() -> None:
        if not isinstance(namespace, dict):  # that of a class
            return
        if old is MISSING:
            namespace.pop(key, None)
        else:
            namespace[key] = old

    new = namespace.get(key, MISSING)
    if not _same(old, new):
        yield Change(label, old, new, undo)


def refill(container: Any, items: Any) -> None:
    """Give a list, a deque, a set or a dict the items of an earlier copy, in place."""
    container.clear()
    if isinstance(container, set | dict):
        container.update(items)
    else:
        container.extend(items)
