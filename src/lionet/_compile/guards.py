"""Guards: snapshots of the Python state that a traced function read, and the check that it is still the same."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from lionet._compile.trees import PLAIN, Held
from lionet._engine.core.state import Tag


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING = _Missing()
UNKNOWN = object()  # stands for a value that the trace computes, or has put in a guarded place


class Change(NamedTuple):
    label: str
    old: object
    new: object
    undo: Callable[[], object] = lambda: None
    is_in_contents: bool = False  # of a container or a `Guarded` object, and not in a place that was named
    put: Callable[[Any], object] = lambda _: None  # another value in the place

    def __str__(self) -> str:
        is_plain = isinstance(self.old, PLAIN) and isinstance(self.new, PLAIN)
        return f"{self.label} changed" + (f" from {self.old!r} to {self.new!r}" if is_plain else "")


class _NamespaceGuard(NamedTuple):
    label: Callable[[str], str]  # of an entry
    entries: Mapping[str, Any]
    seen: dict[str, object]  # by name, what was there or MISSING


class _ContentsGuard(NamedTuple):
    label: str
    container: Any
    copy: dict[Any, object] | list[object]
    holds_attributes: bool


class _AttributeGuard(NamedTuple):
    label: str
    owner: object
    name: str
    seen: object


class _ComputedGuard(NamedTuple):
    label: str
    read: Callable[[], object]
    seen: object


class Guards:
    """Each method that adds a guard takes its snapshot the first time that it meets a place."""

    def __init__(self) -> None:
        self._namespaces: dict[int, _NamespaceGuard] = {}
        self._contents: dict[int, _ContentsGuard] = {}
        self._attributes: dict[tuple[int, str], _AttributeGuard] = {}
        self._readings: dict[tuple[int, str], _ComputedGuard] = {}

    def entry(self, prefix: str, owner: object, name: str) -> object:
        """Guard a global variable, given the dict of them, or an entry in an object's `vars`. Gives its value."""
        return self._entry(prefix.__add__, owner, name)

    def item(self, label: str, owner: dict[str, Any], key: str) -> object:
        """Guard one item of a dict. Gives its value."""
        return self._entry(partial(item_label, label), owner, key)

    def _entry(self, label: Callable[[str], str], owner: object, name: str) -> object:
        namespace = self._namespaces.get(id(owner))
        if namespace is None:
            entries = owner if type(owner) is dict else vars(owner)
            namespace = self._namespaces[id(owner)] = _NamespaceGuard(label, entries, {})
        value = namespace.entries.get(name, MISSING)
        return value if namespace.seen.setdefault(name, value) is value else UNKNOWN

    def attribute(self, label: str, owner: object, name: str) -> object:
        """Guard a slot, a closure's cell or another attribute that native code keeps. Gives its value."""
        value = read_attribute(owner, name)
        seen = self._attributes.setdefault((id(owner), name), _AttributeGuard(label, owner, name, value)).seen
        return value if _same(seen, value) else UNKNOWN

    def contents(self, label: str, container: Any) -> None:
        """Guard all the items of a container, and their order."""
        if id(container) not in self._contents:
            copy = stored_items(container) if isinstance(container, Mapping) else list(container)
            self._contents[id(container)] = _ContentsGuard(label, container, copy, holds_attributes=False)

    def all_entries(self, label: str, owner: object) -> None:
        """Guard all of an object's `vars`. Those that were guarded by name keep their older snapshots."""
        if id(entries := vars(owner)) not in self._contents:
            named = self._namespaces[id(owner)].seen if id(owner) in self._namespaces else {}
            copy = {name: item for name, item in (entries | named).items() if item is not MISSING}
            self._contents[id(entries)] = _ContentsGuard(label, entries, copy, holds_attributes=True)

    def forget_contents(self, container: object) -> Any:
        """Gives the snapshot, if there was one."""
        guard = self._contents.pop(id(container), None)
        return guard and guard.copy

    def reading(self, label: str, owner: object, read: Callable[[], object]) -> None:
        """Guard what a function tells of `owner`."""
        if (id(owner), label) not in self._readings:
            self._readings[id(owner), label] = _ComputedGuard(label, read, read())

    def changes(self) -> Iterator[Change]:
        for label_of, entries, seen in self._namespaces.values():
            for name, old in seen.items():
                yield from _entry_change(label_of(name), entries, name, old)
        for contents in self._contents.values():
            for change in _changed_contents(contents):
                yield change._replace(is_in_contents=True)
        for label, owner, name, old in self._attributes.values():
            if not _same(old, new := read_attribute(owner, name)):
                undo = partial(delattr, owner, name) if old is MISSING else partial(setattr, owner, name, old)
                yield Change(label, old, new, undo, put=partial(setattr, owner, name))
        for label, read, old in self._readings.values():
            if not _same(old, read()):
                yield Change(label, MISSING, MISSING)

    def fast_check(self) -> "FastCheck":
        """A check that all the guarded places stay as they are now."""
        containers = [contents.container for contents in self._contents.values()]
        namespaces = [each for each in self._namespaces.values() if id(each.entries) not in self._contents]
        places = [(each.owner, each.name) for each in self._attributes.values()]
        return FastCheck(containers, namespaces, places, list(self._readings.values()))


class FastCheck:
    """All the guarded places as flat lists, so that the check before each call loops in C."""

    def __init__(
        self,
        containers: list[Any],
        namespaces: list[_NamespaceGuard],
        places: list[tuple[object, str]],
        readings: list[_ComputedGuard],
    ) -> None:
        self._views = [*containers, *(_stored_values(items) for items in containers if isinstance(items, Mapping))]
        self._readings = readings

        present = [(entries, name) for _, entries, names in namespaces for name in names if name in entries]
        self._namespaces, self._keys = [entries for entries, _ in present], [name for _, name in present]
        absent = [(entries.keys(), names.keys() - entries.keys()) for _, entries, names in namespaces]
        self._key_views = [keys for keys, names in absent if names]
        self._absent_names = [names for _, names in absent if names]

        self._unset = [place for place in places if read_attribute(*place) is MISSING]
        places = [place for place in places if read_attribute(*place) is not MISSING]
        self._owners, self._names = [owner for owner, _ in places], [name for _, name in places]

        self._containers = containers
        self._lengths = list(map(len, containers))
        self._items = list(self._read())

    def _read(self) -> Iterator[object]:
        entries = map(operator.getitem, self._namespaces, self._keys)
        return chain(entries, map(getattr, self._owners, self._names), *self._views)

    def passes(self) -> bool:
        if list(map(len, self._containers)) != self._lengths:
            return False
        if not all(map(_are_disjoint, self._key_views, self._absent_names)):
            return False
        if self._unset and any(read_attribute(*place) is not MISSING for place in self._unset):
            return False
        try:
            if not all(map(operator.is_, self._read(), self._items)) and not self._accepts(list(self._read())):
                return False
        except (AttributeError, KeyError, ValueError):  # something was deleted
            return False
        return not self._readings or all(_same(old, read()) for _, read, old in self._readings)

    def _accepts(self, items: list[object]) -> bool:
        """A plain value may be replaced by an equal one."""
        if not all(map(_same, self._items, items)):
            return False
        self._items = items
        return True


_are_disjoint: Callable[[Any, set[str]], bool] = type({}.keys()).isdisjoint


def read_attribute(owner: object, name: str) -> object:
    try:
        return getattr(owner, name)
    except (AttributeError, ValueError):  # the second is what a variable without a value gives
        return MISSING


def stored_items(mapping: Mapping[Any, Any]) -> dict[Any, object]:
    """A subclass of `dict` may make up other items when it is asked for them."""
    if type(mapping) is dict or not isinstance(mapping, dict):
        return dict(mapping)
    keys = OrderedDict.keys(mapping) if isinstance(mapping, OrderedDict) else dict.keys(mapping)
    return {key: dict.__getitem__(mapping, key) for key in keys}


def _stored_values(mapping: Mapping[Any, Any]) -> Iterable[object]:
    return dict.values(mapping) if isinstance(mapping, dict) else mapping.values()


def item_label(label: str, key: object) -> str:
    return f"{label}[{key!r}]" if isinstance(key, PLAIN) else f"{label}[...]"


def _same(old: object, new: object) -> bool:
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if type(old) is tuple and type(new) is tuple:
        return len(old) == len(new) and all(map(_same, old, new))
    if type(old) is bytes:  # those of an array, which are too long for `repr`
        return old == new
    return type(old) is Tag or (isinstance(old, PLAIN) and Held(old) == Held(new))


def _are_identical(old: list[object], new: list[object]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _changed_contents(contents: _ContentsGuard) -> Iterator[Change]:
    label, items, old, holds_attributes = contents
    if type(old) is type(items) is dict and _are_identical([*old, *old.values()], [*items, *items.values()]):
        return
    if isinstance(old, list):
        if not _same(tuple(old), tuple(items)):
            yield Change(label, old, items, partial(refill, items, old), put=partial(refill, items))
        return
    new = stored_items(items)
    for key in old | new:
        if old.get(key, MISSING) is not new.get(key, MISSING):
            place = f"{label}.{key}" if holds_attributes else item_label(label, key)
            yield from _entry_change(place, items, key, old.get(key, MISSING))
    if not holds_attributes and old.keys() == items.keys() and not _same(tuple(old), tuple(items)):
        yield Change(f"the order of {label}", MISSING, MISSING)


def _entry_change(label: str, namespace: Any, key: object, old: object) -> Iterator[Change]:
    def put(value: object) -> None:
        if not isinstance(namespace, dict):  # that of a class
            return
        if value is MISSING:
            namespace.pop(key, None)
        else:
            namespace[key] = value

    new = dict.get(namespace, key, MISSING) if isinstance(namespace, dict) else namespace.get(key, MISSING)
    if not _same(old, new):
        yield Change(label, old, new, partial(put, old), put=put)


def refill(container: Any, items: Any) -> None:
    """Give a list, a deque, a set or a dict the items of an earlier copy, in place."""
    container.clear()
    if isinstance(container, set | dict):
        container.update(items)
    else:
        container.extend(items)
