"""The gradient of a slice is zero outside it. So the gradients of disjoint slices are concatenated, not added."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

from lionet._engine.core import Graph, Symbol
from lionet._engine.ops.views import Concat, Region, Slice, View, region_along


def is_filled(graph: Graph, symbol: Symbol, number: float) -> bool:
    """Whether it is a view of a constant that has only this number."""
    while symbol.node and isinstance(symbol.node.op, View):
        symbol = symbol.node.inputs[0]
    value = graph.constants.get(symbol)
    return value is not None and value.size == 1 and bool(value.device.download(value) == number)


@dataclass
class SparseSlices:
    """A tensor that is zero but for some slices along one axis."""

    zeros: Symbol
    axis: int
    patches: list[tuple[range, Symbol]]  # each with its place along the axis, in that order

    @staticmethod
    def of_patch(zeros: Symbol, patch: Symbol, region: Region) -> "SparseSlices | None":
        cut = [axis for axis, taken in enumerate(region) if taken != range(zeros.shape[axis])]
        if len(cut) != 1 or not patch.size:
            return None
        place = range(region[cut[0]].start, region[cut[0]].start + len(region[cut[0]]))
        return SparseSlices(zeros, cut[0], [(place, patch)]) if place == region[cut[0]] else None

    def merge(self, other: "SparseSlices") -> bool:
        """Take in the patches of `other` if there is room for them all, and tell whether there was."""
        is_alike = (self.zeros.shape, self.axis) == (other.zeros.shape, other.axis)
        if not (is_alike and all(self._has_room(place) for place, _ in other.patches)):
            return False
        for place, patch in other.patches:
            self.patches.insert(self._count_before(place.start), (place, patch))
        return True

    def _count_before(self, position: int) -> int:
        return bisect.bisect_left(self.patches, position, key=lambda piece: piece[0].start)

    def _has_room(self, place: range) -> bool:
        count = self._count_before(place.stop)
        return not count or self.patches[count - 1][0].stop <= place.start

    def joined(self, add: Callable[..., Symbol]) -> Symbol:
        """The tensor as a concatenation. `add` records an op."""
        shape = self.zeros.shape

        def gap(start: int, stop: int) -> list[Symbol]:
            return [add(Slice(region_along(shape, self.axis, range(start, stop))), self.zeros)] if start < stop else []

        parts, end = [], 0
        for place, patch in self.patches:
            parts += [*gap(end, place.start), patch]
            end = place.stop
        return add(Concat(self.axis), *parts, *gap(end, shape[self.axis]))


@dataclass
class DeferredSum:
    """A sum that is yet to be carried out. A slice that overlaps those of one term goes to the next that has room."""

    terms: list[Symbol | SparseSlices]

    @property
    def patches(self) -> list[int]:
        """How many each sparse term has."""
        return [len(term.patches) for term in self.terms if isinstance(term, SparseSlices)]

    def merge(self, other: "DeferredSum") -> None:
        for new in other.terms:
            sparse = (term for term in self.terms if isinstance(term, SparseSlices))
            if not (isinstance(new, SparseSlices) and any(term.merge(new) for term in sparse)):
                self.terms.append(new)
