"""How the ranks of a job share a batch, and how much of it this rank holds just now."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lionet._engine.core.state import Guarded


def share(count: int, rank: int, size: int) -> slice:
    """A rank's part of `count` things. The first ranks get one more if need be."""
    each, extra = divmod(count, size)
    return slice(rank * each + min(rank, extra), (rank + 1) * each + min(rank + 1, extra))


class Hand(NamedTuple):
    samples: int  # that count on this rank
    rows: tuple[int, ...] | None  # in each rank's batch, as far as that can be known here


class _Dealt(Guarded):
    """The `rows` of the batch in hand. A layer that holds this is captured again when they change."""

    def __init__(self) -> None:
        self.rows: tuple[int, ...] | None = None

    def __reduce__(self) -> str:
        return "dealt"


class _Given(threading.local):
    samples: int | None = None


dealt = _Dealt()
_given = _Given()
_hands: dict[object, Hand] = {}  # of the loops that wait at a batch, the latest last


@contextmanager
def holding(hand: Hand) -> Iterator[None]:
    """Inside the block, a loop over a loader is at a batch."""
    key = object()
    _hands[key], dealt.rows = hand, hand.rows
    try:
        yield
    finally:
        del _hands[key]
        dealt.rows = next(reversed(_hands.values())).rows if _hands else None


def samples_in_hand() -> int | None:
    return next(reversed(_hands.values())).samples if _hands else None


def holds_a_share() -> bool:
    """Whether the batch in hand is only a part of the job's."""
    return dealt.rows is not None


@contextmanager
def counting(samples: int | None) -> Iterator[None]:
    """Inside the block, this rank counts for so many samples, whatever a loader has given it."""
    before, _given.samples = _given.samples, samples
    try:
        yield
    finally:
        _given.samples = before


def weight_reader() -> Callable[[], int | None]:
    """A function that tells, whenever the step that is being made runs, how many samples this rank counts for."""
    samples = _given.samples
    return samples_in_hand if samples is None else lambda: samples
