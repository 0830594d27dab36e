"""Finding the input axes that a model can take at any length.

The network is traced with symbolic lengths. Each comparison of them is then given its other outcome in a further
trace. If that is refused, the network does not run at such lengths, and if it gives the same model, they need no
other. Otherwise the comparison was a branch, and its axes are fixed.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

from lionet._engine.core.symbolic import Atom, input_length
from lionet._engine.core.value import Shape
from lionet._host.errors import UnsupportedError
from lionet.onnx._export.guards import Decision, Guards, SizeBound
from lionet.onnx._export.patches import accepting_symbols
from lionet.onnx._export.recording import Subject
from lionet.onnx._export.steps import Recorded
from lionet.onnx._export.translation import Translation

_MOST_TRACES = 200  # to show that one comparison is no branch


class Axis(NamedTuple):
    input: int
    axis: int


Group: TypeAlias = tuple[Axis, ...]  # axes that must have one length


class _Trace(NamedTuple):
    lengths: dict[Group, Any]
    guards: Guards
    result: Recorded | BaseException

    def atom(self, group: Group) -> Atom:
        atom: Atom = self.lengths[group].atoms[0]
        return atom

    def broken(self, decisions: Iterable[Decision], lengths: Mapping[Group, int]) -> Decision | None:
        """The first decision that these lengths would change."""
        values = {self.atom(group): length for group, length in lengths.items()}
        for decision in decisions:
            with suppress(ArithmeticError, ValueError):
                if decision.guard.holds(values) == decision.outcome:
                    continue
            return decision
        return None


class Search:
    """After `free`, the `translation` follows the lengths of `groups`, and `fixed` says why it follows no others."""

    def __init__(self, subject: Subject, first: Recorded, translate: Callable[[Recorded], Translation]) -> None:
        self._subject, self._translate = subject, translate
        self._plain = self.translation = translate(first)
        self.groups: list[Group] = []
        self.fixed: dict[Group, str] = {}

    def length(self, axis: Axis) -> int:
        return self._subject.example[axis.input].shape[axis.axis]

    def free(self, groups: Iterable[Group], *, may_join: bool) -> None:
        self.groups, self.translation = list(groups), self._plain
        while self.groups:
            with self._traced(self.groups) as trace:
                try:
                    if may_join and (pair := self._tied(trace)):
                        joined = tuple(sorted(pair[0] + pair[1]))
                        self.groups = [joined if each == pair[0] else each for each in self.groups if each != pair[1]]
                        continue
                    self.translation = self._proved(trace)
                    return
                except SizeBound as bound:
                    blamed = [group for group in self.groups if trace.atom(group) in bound.inputs] or self.groups
                    self.fixed |= dict.fromkeys(blamed, str(bound))
                    self.groups = [group for group in self.groups if group not in blamed]

    def takes_other_lengths(self, group: Group) -> bool:
        """Whether the network itself does, perhaps along with axes of other inputs."""
        start, inputs = self.length(group[0]), {axis.input for axis in group}
        peers = [axis for axis in self.axes() if axis.input not in inputs and self.length(axis) == start]

        def runs(axes: Group, length: int) -> bool:
            try:
                return bool(self._subject.record(self._shapes({axes: length})))
            except Exception:  # a network may refuse a size in any way
                return False

        return _is_flexible(start, lambda n: runs(group, n) or (bool(peers) and runs((*group, *peers), n)))

    def axes(self) -> list[Axis]:
        return [Axis(place, axis) for place, x in enumerate(self._subject.example) for axis in range(x.ndim)]

    def _shapes(self, sizes: Mapping[Group, int]) -> list[Shape]:
        lengths = {axis: length for group, length in sizes.items() for axis in group}
        return [
            tuple(lengths.get(Axis(place, axis), length) for axis, length in enumerate(x.shape))
            for place, x in enumerate(self._subject.example)
        ]

    @contextmanager
    def _traced(self, groups: Sequence[Group], forced: Sequence[bool] = ()) -> Iterator[_Trace]:
        guards = Guards(forced)
        lengths = {group: input_length(self.length(group[0]), guards) for group in groups}
        try:
            result: Recorded | BaseException
            try:
                with accepting_symbols(self._subject.layer):
                    result = self._subject.record(self._shapes(lengths))
            except (Exception, SizeBound) as error:
                result = error
            yield _Trace(lengths, guards, guards.escape or result)
        finally:
            guards.is_open = False

    def _tied(self, trace: _Trace) -> tuple[Group, Group] | None:
        """Two groups that pass a check only if they change together."""
        pairs = sorted(itertools.combinations(self.groups, 2), key=lambda pair: pair[0][0].axis != pair[1][0].axis)
        for turn, decision in enumerate(trace.guards.decisions):
            for pair in pairs if decision.guard.is_equality and decision.outcome else ():
                start, other = (self.length(group[0]) for group in pair)
                far = 2 * start if start > 1 else 64
                is_tied = start == other and all(trace.broken([decision], {group: far}) for group in pair)
                if is_tied and not trace.broken([decision], dict.fromkeys(pair, far)):
                    self._require_harmless(trace, turn, None)
                    return pair
        return None

    def _proved(self, trace: _Trace) -> Translation:
        """The translation of a trace that stands for every length at which the network runs."""
        decisions = trace.guards.decisions
        for group in self.groups:
            start = self.length(group[0])
            if not _is_flexible(start, lambda n, group=group: not trace.broken(decisions, {group: n})):  # type: ignore[misc]
                cause = trace.broken(decisions, {group: 2 * start}) or decisions[-1]
                raise SizeBound(str(cause.as_branch()), [trace.lengths[group]])
        if isinstance(trace.result, SizeBound):
            raise trace.result
        if isinstance(trace.result, BaseException):
            reason = f"with a symbolic length, the network raises {type(trace.result).__name__}: {trace.result}"
            raise SizeBound(reason, [trace.lengths[self._culprit(trace.result)]])
        translation = self._translated(trace.result, trace.guards)
        for turn in range(len(decisions)):
            self._require_harmless(trace, turn, translation)
        return translation

    def _translated(self, recorded: Recorded, guards: Guards) -> Translation:
        if guards.text:
            raise guards.text
        guards.is_translating = True
        try:
            with accepting_symbols(None):
                return self._translate(recorded)
        except UnsupportedError as error:  # although it could be written for the example
            raise SizeBound(f"with a symbolic length, {error.message}", ()) from None

    def _culprit(self, error: BaseException) -> Group:
        """A group without which the error does not come. An axis of length 1 may be there to be broadcast."""
        suspects = sorted(self.groups, key=lambda group: (self.length(group[0]) == 1, group), reverse=True)
        for suspect in suspects:
            with self._traced([group for group in self.groups if group != suspect]) as trace:
                if not isinstance(trace.result, Exception) or repr(trace.result) != repr(error):
                    return suspect
        return suspects[0]

    def _require_harmless(self, trace: _Trace, turn: int, translation: Translation | None) -> None:
        """Raise SizeBound unless each path on which a decision goes the other way is refused, or gives this model."""
        waiting = [trace.guards.decisions[: turn + 1]]
        for _ in range(_MOST_TRACES):
            *same, flipped = path = waiting.pop()
            with self._traced(self.groups, [*(each.outcome for each in same), not flipped.outcome]) as other:
                taken, result = other.guards.decisions, other.result
                is_harmless = isinstance(result, Exception) and flipped.is_check(result)
                if translation and isinstance(result, Recorded):
                    with suppress(SizeBound):
                        is_harmless = translation.is_same_as(self._translated(result, other.guards))
            is_replay = [each.place for each in taken[: len(path)]] == [each.place for each in path]
            if not (is_harmless and is_replay):
                break
            waiting += [taken[: later + 1] for later in range(len(path), len(taken))]
            if not waiting:
                return
        raise trace.guards.decisions[turn].as_branch()


def _is_flexible(start: int, takes: Callable[[int], bool]) -> bool:
    """Whether an axis takes more than a narrow band of lengths, as strides leave, or one other, by broadcasting."""
    far = [length for length in (2 * start, start // 2, 3 * start, start // 4) if length]
    first = next(filter(takes, far), None)
    return first is not None and any(takes(n) for n in (*far, start + 1, start - 1) if n and n != first)
