"""Error messages that say how ranks differ."""

import itertools
from collections.abc import Iterable, Sequence

_MAX_NAMED = 8


def name_ranks(ranks: Iterable[int]) -> str:
    """Like "rank 2" or "ranks 0, 1 and 3"."""
    *others, last = ranks
    if len(others) >= _MAX_NAMED:
        return f"ranks {', '.join(map(str, others[:_MAX_NAMED]))} and {len(others) + 1 - _MAX_NAMED} more"
    return f"ranks {', '.join(map(str, others))} and {last}" if others else f"rank {last}"


def by_rank(lines: Iterable[tuple[int, str]]) -> str:
    """An indented line for each text, after the ranks that it belongs to."""
    groups: dict[str, list[int]] = {}
    for rank, line in lines:
        groups.setdefault(line, []).append(rank)
    return "".join(f"\n  {name_ranks(ranks)}: {line}" for line, ranks in list(groups.items())[:_MAX_NAMED])


def describe_mismatch(descriptions: Sequence[str]) -> str:
    """The first difference among the ranks' descriptions of a collective."""
    rows = list(itertools.zip_longest(*(text.split("\n") for text in descriptions), fillvalue="nothing more"))
    place = next(place for place, row in enumerate(rows) if len(set(row)) > 1)
    heading = f"the ranks disagree where each {rows[0][0]}:"
    if place == 0:
        heading = "the ranks are out of step. All must take the same steps and call the same collectives, but:"
    return heading + by_rank(enumerate(rows[place]))
