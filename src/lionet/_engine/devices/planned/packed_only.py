"""Weights that exist only in packed form, and are unpacked for whatever else reads them."""

from lionet._engine.core import Array, Spec, Strides
from lionet._engine.devices.planned.memory import Lease, MemoryPool
from lionet._engine.devices.planned.packed_weights import PackedWeight
from lionet._engine.devices.planned.storage import Pooled
from lionet._engine.graph.packed_layout import PackedLayout

MAX_UNPACKINGS = 4  # of one weight, after which it stays unpacked: that is many times slower than packing


class PackedOnly:
    """Stands in for a value's `Pooled` data. Asking for its `address` or `lease` unpacks it for good."""

    def __init__(
        self, spec: Spec, strides: Strides, entry: PackedWeight, layout: PackedLayout, memory: MemoryPool
    ) -> None:
        self.strides = strides
        self._spec, self._layout, self._memory = spec, layout, memory
        # With the entry, so that it stays in the cache for later programs.
        self._packed: tuple[Lease, PackedWeight] | None = entry.leases[0], entry
        self._unpackings = 0
        self._kept: list[Pooled] = []  # only the first counts, should two threads unpack at once

    def unpacked(self, *, keep: bool = False) -> Pooled:
        """The elements with their own strides. The caller holds the result while it uses them."""
        if packed := self._packed:
            self._unpackings += 1
            data = Pooled(self._memory.allocate(self._spec.nbytes), self.strides)
            self._layout.unpack(*(lease.chunk.memory.view(self._spec.dtype) for lease in (packed[0], data.lease)))
            if not keep and self._unpackings < MAX_UNPACKINGS:
                return data
            self._kept.append(data)
            self._packed = None
        return self._kept[0]

    @property
    def address(self) -> int:
        return self.unpacked(keep=True).address

    @property
    def lease(self) -> Lease:
        return self.unpacked(keep=True).lease

    def array(self, spec: Spec) -> Array:
        data = self.unpacked()
        return data.array(spec).copy("K")
