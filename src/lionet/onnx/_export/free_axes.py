"""Finding the input axes that a model can take at any length, by recording the network at other lengths."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from lionet._engine.core.value import Shape
from lionet._host.errors import CaptureError, UnsupportedError
from lionet.onnx._export.overlay import Overlay, Recorded, SizeBound
from lionet.onnx._export.recording import Subject
from lionet.onnx._export.translation import Translation

_SMALL = (1, 2, 3, 4, 5, 6, 7, 10, 12)
_LARGE = (8, 17, 64, 131, 517, 2053, 8209)  # past the limits that networks usually have in them
_VAST = (65_539, 1_048_583)  # as in sound; tried only while no constant grows with the length
_MOST_ELEMENTS = 1 << 27  # of an input that is imagined
_MOST_HELD = 1 << 21  # elements of constants that grow with a length, after which no greater one is tried
_FEW = 64  # elements of constants, such as counts, that only some lengths need
_MOST_GROUPS = 48  # that are tried for one axis


class Axis(NamedTuple):
    input: int
    axis: int


Group: TypeAlias = tuple[Axis, ...]  # axes that must have one length
Sizes: TypeAlias = Mapping[Group, int]


class Refused(SizeBound):
    """The network itself takes no other sizes."""


class Search:
    def __init__(self, subject: Subject, first: Recorded, translate: Callable[[list[Recorded]], Translation]) -> None:
        self._subject = subject
        self._translate = translate
        self._example = tuple(x.shape for x in subject.example)
        self._tried: dict[tuple[Shape, ...], Recorded | None] = {self._example: first}
        self._agreed = [first]
        self.groups: dict[Group, list[int]] = {}  # those that are free, and lengths at which each works
        self.limits: dict[Group, int] = {}  # where the model ends, but the network would go on
        self.translation = translate(self._agreed)

    def length(self, axis: Axis) -> int:
        return self._example[axis.input][axis.axis]

    def _record(self, sizes: Sizes) -> Recorded | None:
        """None if the network does not take these sizes."""
        lengths = {axis: length for group, length in sizes.items() for axis in group}
        shapes = tuple(
            tuple(lengths.get(Axis(place, axis), length) for axis, length in enumerate(shape))
            for place, shape in enumerate(self._example)
        )
        if shapes not in self._tried:
            try:
                self._tried[shapes] = self._subject.record(shapes)
            except (CaptureError, UnsupportedError) as error:
                raise SizeBound(f"at another size, {error.message}") from None
            except Exception:  # a network may refuse a size in any way, by an assert too
                self._tried[shapes] = None
        return self._tried[shapes]

    def _other_length(self, group: Group, fixed: Sizes, start: int) -> int | None:
        """A length near `start` that the group can have. It is not 1, at which axes fit by broadcasting."""
        lengths = (length for length in (start + 1, 2 * start, start - 1) if length > 1)
        return next((length for length in lengths if self._record({**fixed, group: length})), None)

    def group_of(self, axis: Axis) -> Group:
        """The fewest axes that must change with this one."""
        taken = {each for group in self.groups for each in group}
        peers = [
            other
            for place, shape in enumerate(self._example)
            for other in (Axis(place, index) for index in range(len(shape)))
            if other != axis and other not in taken and self.length(other) == self.length(axis)
        ]
        aligned = (axis, *(other for other in peers if other.axis == axis.axis))
        for group in itertools.chain([aligned], _groups(axis, peers)):
            if length := self._other_length(group, {}, self.length(axis)):
                parts = (part for part in _groups(axis, group[1:]) if len(part) < len(group))
                return next((part for part in parts if self._other_length(part, {group: length}, length)), group)
        raise Refused("the network takes no other size")

    def free(self, group: Group) -> None:
        """Make the translation follow the length of these axes, or raise SizeBound and leave it as it is."""
        start = self.length(group[0])
        limit = _MOST_ELEMENTS * start // max(math.prod(self._example[each.input]) or 1 for each in group)
        near = (start + 1, start + 2, start + 3, start - 1, start // 2, 2 * start, 3 * start, *_SMALL)
        found: dict[int, Recorded] = {}
        for lengths in (near, [length for length in _LARGE if length <= limit]):
            for length in lengths:
                if length > 0 and length != start and (recorded := self._record({group: length})):
                    found[length] = recorded
                    if lengths is not near and _held(recorded) > _held(self._agreed[0]) + _MOST_HELD:
                        break
            Overlay([self._agreed[0], *found.values()])  # a loop over the axis shows before it gets long
        if len(found) < 2 or all(start / 2 < length < 2 * start for length in found):
            raise Refused("the network takes no other size")
        if _held(found[max(found)]) <= _held(self._agreed[0]) + _FEW:
            vast = {length: self._record({group: length}) for length in _VAST if start < length <= limit}
            found |= {length: recorded for length, recorded in vast.items() if recorded}

        groups = self.groups | {group: sorted([start, *found])}
        together = map(self._record, _mixtures(groups) if self.groups else ())
        recordings = [*self._agreed, *found.values(), *filter(None, together)]
        translation = self._translate(recordings)
        if len(translation.tabled) > len(self.translation.tabled):
            longest = groups[group][-1]
            if self._record({group: longest + 1}) and not self._record({group: _LARGE[-1] + 1}):
                recordings.append(self._at_limit(group, longest, _LARGE[-1] + 1))
                translation = self._translate(recordings)
            elif self._record({group: longest + 1}):
                self.limits[group] = longest
        self.translation, self._agreed, self.groups = translation, recordings, groups

    def _at_limit(self, group: Group, taken: int, refused: int) -> Recorded:
        """The recording at the greatest length that the network takes."""
        while refused - taken > 1:
            middle = (taken + refused) // 2
            taken, refused = (middle, refused) if self._record({group: middle}) else (taken, middle)
        recorded = self._record({group: taken})
        assert recorded is not None
        return recorded


def _held(recorded: Recorded) -> int:
    return sum(symbol.size for symbol in recorded.graph.constants)


def _groups(axis: Axis, peers: Sequence[Axis]) -> Iterator[Group]:
    """The axis with some of its peers, the fewest first."""
    choices = (chosen for count in range(len(peers) + 1) for chosen in itertools.combinations(peers, count))
    return ((axis, *chosen) for chosen in itertools.islice(choices, _MOST_GROUPS))


def _mixtures(groups: Mapping[Group, list[int]]) -> Iterator[Sizes]:
    """Sizes at which all the groups change at once, from all at their least on."""
    for turn, stride in ((0, 0), (1, 1), (2, 3), (5, 2), (4, -1)):
        yield {
            group: sizes[(turn + place * stride) % len(sizes)] for place, (group, sizes) in enumerate(groups.items())
        }
