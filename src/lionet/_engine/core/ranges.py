"""Ranges of positions along an axis, whose length may be symbolic, or a dynamic `Size`."""

from dataclasses import dataclass
from typing import Any, cast

from lionet._engine.core.context import context
from lionet._engine.core.sizes import Size
from lionet._engine.core.symbolic import extreme, if_negative, is_symbolic


@dataclass(frozen=True)
class SymRange:
    """Stands for a `range`. Its `len` is symbolic too while a model is exported."""

    start: int
    count: int
    step: int = 1

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step

    def __len__(self) -> int:
        return self.count


def span(count: int, start: int = 0) -> range:
    """A run of consecutive positions."""
    if type(count) is int and type(start) is int:
        return range(start, start + count)
    is_dynamic = is_symbolic(count, start) or any(isinstance(each, Size) for each in (count, start))
    return cast(range, SymRange(start, count)) if is_dynamic else range(start, start + count)


def count_of(taken: range | SymRange) -> int:
    """Unlike `len`, it leaves a dynamic count as it is."""
    return taken.count if isinstance(taken, SymRange) else len(taken)


def sliced(length: int, start: int | None = None, stop: int | None = None, step: int | None = None) -> range:
    """`range(length)[start:stop:step]`."""
    if context.recorder is None or not is_symbolic(length, start, stop, step):
        return range(length)[start:stop:step]

    def clamped(bound: int | None, default: int) -> Any:
        if bound is None:
            return default
        return if_negative(bound, extreme("max", bound + length, low), extreme("min", bound, high))

    step = 1 if step is None else step
    low, high = (0, length) if step > 0 else (-1, length - 1)
    first = clamped(start, low if step > 0 else high)
    last = clamped(stop, high if step > 0 else low)
    distance = last - first if step > 0 else first - last
    if start is not None and stop is not None:  # only then can the bounds cross
        distance = extreme("max", distance, 0)
    return cast(range, SymRange(first, (distance + abs(step) - 1) // abs(step), step))
