"""Which lengths are dynamic, as the earlier shapes of a compiled function or an eager op show."""

from collections import deque
from typing import NamedTuple

from lionet._engine.core.value import Shape

REMEMBERED = 64
RUNS_TO_SPECIALISE = 16


class _Seen(NamedTuple):
    inputs: Shape
    lengths: frozenset[int]
    was_first: bool


class ShapeHistory:
    """The first shape gets code of its own. Later ones share generic code, until one of them keeps coming back."""

    def __init__(self, *, is_shared: bool = False) -> None:
        self._is_shared = is_shared  # by many layers, as that of an eager op is
        self._seen: deque[_Seen] = deque(maxlen=REMEMBERED)
        self._specialised = 0
        self.new_shapes = 0
        self.last_run = 0  # the id of the generic program that ran last

    def static_lengths(self, inputs: Shape, lengths: frozenset[int]) -> frozenset[int] | None:
        """Note a graph, given its inputs' lengths in order and all its lengths. Gives those that have never varied.

        None means that it is the first shape of its kind.
        """
        self.new_shapes += 1
        related = [seen for seen in self._seen if self._are_related(seen.inputs, inputs)]
        is_first = not related or any(seen.was_first and seen.inputs == inputs for seen in related)
        self._seen.append(_Seen(inputs, lengths, is_first))
        return None if is_first else lengths.intersection(*(seen.lengths for seen in related))

    def _are_related(self, first: Shape, second: Shape) -> bool:
        """Inputs that agree in half of their lengths, or in all but one, are taken for the same layer's."""
        if not self._is_shared or len(first) != len(second):
            return not self._is_shared
        changes = [(old, new) for old, new in zip(first, second, strict=True) if old != new]
        return 2 * len(changes) <= len(first) or len(set(changes)) == 1

    def earns_specialisation(self, runs: int) -> bool:
        """Given a shape's runs since the last new one. The threshold rises, which bounds the time spent compiling."""
        if runs < RUNS_TO_SPECIALISE << self._specialised // 4:
            return False
        self._specialised += 1
        return True
