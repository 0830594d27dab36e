"""Rematerialisation (gradient checkpointing): drop a buffer that is live at the peak, and recompute it when needed."""

import bisect
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lionet._engine.graph.arena import Arena, place, shared_lifetimes
from lionet._engine.graph.jobs import Buffer, Job, lifetimes

SMALL = 1 / 16  # an input that is this much smaller than the dropped buffer is kept rather than computed again
MAX_REPEATED = 96  # jobs, for one buffer
PATIENCE = 24  # rounds without a new low before the search ends
AUTO_MIN_ARENA = 512 << 20  # smaller arenas are left as they are
AUTO_MAX_SLOWDOWN = 0.02  # of the step
AUTO_MIN_RATIO = 10  # the fraction of memory saved, over the fraction of time added


def automatic(jobs: list[Job], arena: Arena) -> tuple[list[Job], Arena]:
    """With no limit given: recompute only what saves much memory for very little time."""
    if arena.nbytes < AUTO_MIN_ARENA:
        return jobs, arena
    best, cost = jobs, sum(job.work.cost for job in jobs)
    for lighter, peak in _lower_peaks(jobs):
        slowdown = sum(job.work.cost for job in lighter) / cost - 1
        if slowdown > AUTO_MAX_SLOWDOWN:
            break
        if 1 - peak / arena.nbytes >= AUTO_MIN_RATIO * slowdown:
            best = lighter
    return (jobs, arena) if best is jobs else (best, place(best))


def fit(jobs: list[Job], nbytes: int) -> tuple[list[Job], Arena]:
    """Jobs whose arena takes at most `nbytes` or, failing that, those with the least that was found.

    The search takes the same path whatever the limit, so asking for that least is sure to succeed.
    """
    tried = []
    for lighter, peak in _lower_peaks(jobs):
        if peak <= nbytes and (arena := place(lighter)).nbytes <= nbytes:
            return lighter, arena
        tried.append((lighter, peak))

    # An arena is larger than its peak by its gaps, so that of the lowest peak need not be the smallest.
    best, _ = tried.pop()
    smallest = place(best)
    for lighter, peak in reversed(tried):
        if peak < smallest.nbytes and (arena := place(lighter)).nbytes < smallest.nbytes:
            best, smallest = lighter, arena
    return best, smallest


def within(jobs: list[Job], extra_cost: float) -> tuple[list[Job], Arena]:
    """The jobs with the lowest peak that recomputing at most this much leads to."""
    best, most = jobs, sum(job.work.cost for job in jobs) + extra_cost
    for lighter, _ in _lower_peaks(jobs):
        if sum(job.work.cost for job in lighter) > most:
            break
        best = lighter
    return best, place(best)


def _lower_peaks(jobs: list[Job]) -> Iterator[tuple[list[Job], int]]:
    lowest, rounds_left = np.inf, PATIENCE
    while rounds_left:
        profile = _MemoryProfile(jobs)
        rounds_left -= 1
        if profile.peak < lowest:
            lowest, rounds_left = profile.peak, PATIENCE
            yield jobs, profile.peak
        lighter = profile.drop_one()
        if lighter is None:
            return
        jobs = lighter


class _MemoryProfile:
    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = jobs
        self.uses = lifetimes(jobs)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        for position, job in enumerate(jobs):
            for buffer in job.writes:
                self.writers[buffer].append(position)
        changes = np.zeros(len(jobs) + 1, np.int64)
        for buffer, uses in shared_lifetimes(jobs)[0].items():
            changes[uses[0]] += buffer.nbytes
            changes[uses[-1] + 1] -= buffer.nbytes
        self.live_bytes = changes.cumsum()
        self.peak_at = int(self.live_bytes.argmax())
        self.peak = int(self.live_bytes[self.peak_at])

    def drop_one(self) -> list[Job] | None:
        """The jobs without the buffer that frees the most memory, for the longest, for the least work."""
        best: tuple[float, Buffer, int, list[int]] | None = None
        for buffer, uses in self.uses.items():
            if not uses[0] < self.peak_at < uses[-1] or self.peak_at in uses or buffer.nbytes < self.peak / 1000:
                continue
            following = bisect.bisect(uses, self.peak_at)
            needed_at = uses[following]
            repeated = self._jobs_to_repeat(buffer, needed_at)
            if repeated:
                cost = sum(self.jobs[position].work.cost for position in repeated)
                score = buffer.nbytes * (needed_at - uses[following - 1]) ** 0.5 / cost
                if best is None or score > best[0]:
                    best = (score, buffer, needed_at, repeated)
        return None if best is None else self._repeating(*best[1:])

    def _jobs_to_repeat(self, dropped: Buffer, needed_at: int) -> list[int] | None:
        repeated: set[int] = set()
        missing = [dropped]
        while missing:
            writers = self.writers[missing.pop()]
            if writers[-1] >= needed_at or len(repeated) > MAX_REPEATED:
                return None
            for position in set(writers) - repeated:
                repeated.add(position)
                job = self.jobs[position]
                if job.is_pinned or any(buffer.external for buffer in job.writes):
                    return None
                for buffer in job.reads:
                    if buffer.external:
                        if any(position < writer < needed_at for writer in self.writers[buffer]):
                            return None  # state that has been updated by then
                    elif buffer in job.writes or (
                        self.uses[buffer][-1] < needed_at and not self._is_cheap_to_keep(buffer, dropped)
                    ):
                        missing.append(buffer)
        return sorted(repeated)

    def _is_cheap_to_keep(self, buffer: Buffer, dropped: Buffer) -> bool:
        return buffer.nbytes <= dropped.nbytes * SMALL

    def _repeating(self, dropped: Buffer, needed_at: int, repeated: list[int]) -> list[Job]:
        again = []
        names: dict[Buffer, Buffer] = {}
        chosen = set(repeated)
        for position in repeated:
            job = self.jobs[position]
            for buffer in job.writes:
                names.setdefault(buffer, Buffer(buffer.nbytes))
            # A buffer that the repeated jobs write only in part is of no use to their readers.
            usable = {old: new for old, new in names.items() if old in job.writes or chosen >= {*self.writers[old]}}
            again.append(job.renamed(usable))
        later = self.jobs[needed_at:]
        later = [job.renamed({dropped: names[dropped]}) if dropped in job.reads else job for job in later]
        return [*self.jobs[:needed_at], *again, *later]
