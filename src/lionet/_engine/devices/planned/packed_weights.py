"""A bounded LRU cache of what programs precompute from their state, such as packed weights."""

import weakref
from collections.abc import Collection
from typing import NamedTuple

from lionet._engine.devices.planned.memory import Lease

ALWAYS_KEPT = 2  # for one model: say, a full batch's and a last batch's
MAX_BYTES = 128 << 20  # beyond those


class _CachedPack(NamedTuple):
    sources: frozenset[int]  # the handles that it was made from
    leases: list[Lease]


class PackedWeightCache:
    """Each shape of input packs a model's weights in its own way, so a server would otherwise hold many copies."""

    def __init__(self) -> None:
        self._entries: weakref.WeakKeyDictionary[object, _CachedPack] = weakref.WeakKeyDictionary()  # oldest first

    def touch(self, owner: object) -> bool:
        """Mark the owner's entry as used, and tell whether it is still cached."""
        entry = self._entries.pop(owner, None)
        if entry is not None:
            self._entries[owner] = entry
        return entry is not None

    def make_room(self, sources: Collection[int], nbytes: int) -> None:
        others = [(owner, entry) for owner, entry in self._entries.items() if not entry.sources.isdisjoint(sources)]
        for count, (owner, entry) in enumerate(reversed(others), start=2):
            nbytes += sum(lease.chunk.nbytes for lease in entry.leases)
            if count > ALWAYS_KEPT and nbytes > MAX_BYTES:
                del self._entries[owner]

    def put(self, owner: object, sources: Collection[int], leases: list[Lease]) -> None:
        self._entries[owner] = _CachedPack(frozenset(sources), leases)
