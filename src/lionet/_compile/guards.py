"""Noticing that the Python state around a captured function has changed."""

import itertools
import operator
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lionet._compile.reach import Reach
from lionet._compile.trees import PLAIN, Held

MAX_ARRAY_BYTES = 1 << 20  # the elements of a larger NumPy array are not compared


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


_MISSING = _Missing()


class Change(NamedTuple):
    label: str
    old: object
    new: object
    undo: Callable[[], object] = lambda: None

    @property
    def is_plain(self) -> bool:
        return isinstance(self.old, PLAIN) and isinstance(self.new, PLAIN)

    def __str__(self) -> str:
        return f"{self.label} changed" + (f" from {self.old!r} to {self.new!r}" if self.is_plain else "")


def _same(old: object, new: object) -> bool:
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(map(_same, old, new))
    return old is new or (type(old) is type(new) and isinstance(old, PLAIN) and Held(old) == Held(new))


class Guards:
    """A snapshot of everything in reach of some roots."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.reach = reach = Reach(roots)
        self._copies = [dict(items) if isinstance(items, dict) else list(items) for _, items in reach.containers]
        self._lengths = [len(items) for _, items in reach.long_containers]
        self._arrays = [(label, array, array.tobytes()) for label, array in reach.arrays if _is_small(array)]

        # All places as flat lists, so that the check before each call loops in C.
        self._views = [items.values() if isinstance(items, dict) else items for _, items in reach.containers]
        self._views += [items for label, items in reach.containers if isinstance(items, dict) and label[-1] != "."]
        self._lookups = [namespace.get for _, namespace, _ in reach.entries]
        self._keys = [key for _, _, key in reach.entries]
        self._owners = [owner for _, owner, _ in reach.attributes]
        self._names = [name for _, _, name in reach.attributes]
        self._entries, self._attributes = list(self._read_entries()), list(self._read_attributes())
        self._flat = self._read_all()

    def _read_entries(self) -> Iterator[object]:
        return map(operator.call, self._lookups, self._keys, itertools.repeat(_MISSING))

    def _read_attributes(self) -> Iterator[object]:
        return map(getattr, self._owners, self._names, itertools.repeat(_MISSING))

    def _read_all(self) -> list[object]:
        items = itertools.chain.from_iterable(self._views)
        return [*items, *self._read_entries(), *self._read_attributes(), *map(len, self._views)]

    def hold(self) -> bool:
        """Whether everything is as it was."""
        now = self._read_all()
        if len(now) != len(self._flat) or not all(map(operator.is_, now, self._flat)):
            if len(now) != len(self._flat) or not all(map(_same, self._flat, now)):
                return False
            self._flat = now
        return not ((self._arrays or self._lengths) and any(self._bulk_changes()))

    def _bulk_changes(self) -> Iterator[Change]:
        for (label, items), length in zip(self.reach.long_containers, self._lengths, strict=True):
            if len(items) != length:
                yield Change(f"the length of {label}", length, len(items))
        for label, array, contents in self._arrays:
            if array.tobytes() != contents:
                yield Change(label, _MISSING, array)

    def changes(self) -> Iterator[Change]:
        for (label, items), copy in zip(self.reach.containers, self._copies, strict=True):
            if isinstance(copy, dict):
                for key in {**copy, **items}:
                    name = label + key if label[-1] == "." else f"{label}[{key!r}]"
                    yield from _entry_change(name, items, key, copy.get(key, _MISSING))
            elif not _same(tuple(copy), tuple(items)):
                yield Change(label, copy, items, partial(_refill, items, copy))
        for (label, namespace, key), old in zip(self.reach.entries, self._entries, strict=True):
            yield from _entry_change(label, namespace, key, old)
        for (label, owner, name), old, new in zip(
            self.reach.attributes, self._attributes, self._read_attributes(), strict=True
        ):
            if not _same(old, new):
                yield Change(label, old, new, partial(setattr, owner, name, old))
        yield from self._bulk_changes()

    def random_states(self) -> dict[str, bytes]:
        """The state of each random generator on the host, whose draws a graph cannot repeat."""
        states = {"Python's random module": random.getstate(), "np.random": np.random.get_state()}
        generators = (item for item in self.reach.generators if not isinstance(item[1], random.SystemRandom))
        return {label: pickle.dumps(state) for label, state in (*states.items(), *generators)}


def _is_small(array: Any) -> bool:
    return bool(array.nbytes <= MAX_ARRAY_BYTES)


def _entry_change(label: str, namespace: Any, key: object, old: object) -> Iterator[Change]:
    def undo() -> None:
        if isinstance(namespace, dict):
            namespace.pop(key) if old is _MISSING else namespace.update({key: old})

    new = namespace.get(key, _MISSING)
    if not _same(old, new):
        yield Change(label, old, new, undo)


def _refill(container: Any, items: list[object]) -> None:
    container.clear()
    container.update(items) if isinstance(container, set) else container.extend(items)
