"""Finding the input axes that a model can take at any length.

The network is traced with symbolic lengths. Each comparison of them is then given its other outcome in a further
trace. If that is refused, the network does not run at such lengths, and if it gives the same model, they need no
other. Otherwise the comparison was a branch, and its axes are fixed.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias

from lionet._engine.core import Shape
from lionet._engine.core.symbolic import Atom, input_length
from lionet._host.errors import UnsupportedError
from lionet._onnx.exporter.guards import Decision, GuardRecorder, SpecializationRequired
from lionet._onnx.exporter.ir import LoweredGraph
from lionet._onnx.exporter.patches import accepting_symbols
from lionet._onnx.exporter.recording import ExportTarget
from lionet._onnx.exporter.translation import Translation

_MAX_TRACES = 200  # to show that one comparison is not a branch


class InputAxis(NamedTuple):
    input: int
    axis: int


AxisGroup: TypeAlias = tuple[InputAxis, ...]  # axes that must have one length


class _Trace(NamedTuple):
    lengths: dict[AxisGroup, Any]
    guards: GuardRecorder
    result: LoweredGraph | BaseException

    def atom(self, group: AxisGroup) -> Atom:
        atom: Atom = self.lengths[group].atoms[0]
        return atom

    def first_violated(self, decisions: Iterable[Decision], lengths: Mapping[AxisGroup, int]) -> Decision | None:
        """The first decision that these lengths would change."""
        values = {self.atom(group): length for group, length in lengths.items()}
        for decision in decisions:
            with suppress(ArithmeticError, ValueError):
                if decision.guard.holds(values) == decision.outcome:
                    continue
            return decision
        return None


class DynamicAxisSearch:
    """After `free`, the `translation` follows the lengths of `groups`, and `fixed` says why it follows no others."""

    def __init__(
        self, target: ExportTarget, first: LoweredGraph, translate: Callable[[LoweredGraph], Translation]
    ) -> None:
        self.target, self._translate = target, translate
        self._plain = self.translation = translate(first)
        self.groups: list[AxisGroup] = []
        self.fixed: dict[AxisGroup, str] = {}

    def length(self, axis: InputAxis) -> int:
        return self.target.example[axis.input].shape[axis.axis]

    def free(self, groups: Iterable[AxisGroup], *, may_join: bool) -> None:
        self.groups, self.translation = list(groups), self._plain
        while self.groups:
            with self._traced(self.groups) as trace:
                try:
                    if may_join and (pair := self._tied(trace)):
                        joined = tuple(sorted(pair[0] + pair[1]))
                        self.groups = [joined if each == pair[0] else each for each in self.groups if each != pair[1]]
                        continue
                    self.translation = self._verified(trace)
                    return
                except SpecializationRequired as failure:
                    blamed = [group for group in self.groups if trace.atom(group) in failure.inputs] or self.groups
                    self.fixed |= dict.fromkeys(blamed, str(failure))
                    self.groups = [group for group in self.groups if group not in blamed]

    def takes_other_lengths(self, group: AxisGroup) -> bool:
        """Whether the network itself does, perhaps along with axes of other inputs."""
        start, inputs = self.length(group[0]), {axis.input for axis in group}
        peers = [axis for axis in self.axes() if axis.input not in inputs and self.length(axis) == start]

        def runs(axes: AxisGroup, length: int) -> bool:
            try:
                return bool(self.target.record(self._shapes({axes: length})))
            except Exception:  # a network may refuse a size in any way
                return False

        return _is_flexible(start, lambda n: runs(group, n) or (bool(peers) and runs((*group, *peers), n)))

    def axes(self) -> list[InputAxis]:
        return [InputAxis(place, axis) for place, x in enumerate(self.target.example) for axis in range(x.ndim)]

    def _shapes(self, sizes: Mapping[AxisGroup, int]) -> list[Shape]:
        lengths = {axis: length for group, length in sizes.items() for axis in group}
        return [
            tuple(lengths.get(InputAxis(place, axis), length) for axis, length in enumerate(x.shape))
            for place, x in enumerate(self.target.example)
        ]

    @contextmanager
    def _traced(self, groups: Sequence[AxisGroup], forced: Sequence[bool] = ()) -> Iterator[_Trace]:
        guards = GuardRecorder(forced)
        lengths = {group: input_length(self.length(group[0]), guards) for group in groups}
        try:
            result: LoweredGraph | BaseException
            try:
                with accepting_symbols(self.target.layer):
                    result = self.target.record(self._shapes(lengths))
            except (Exception, SpecializationRequired) as error:
                result = error
            yield _Trace(lengths, guards, guards.escape or result)
        finally:
            guards.is_open = False

    def _tied(self, trace: _Trace) -> tuple[AxisGroup, AxisGroup] | None:
        """Two groups that pass a check only if they change together."""
        pairs = sorted(itertools.combinations(self.groups, 2), key=lambda pair: pair[0][0].axis != pair[1][0].axis)
        for position, decision in enumerate(trace.guards.decisions):
            for pair in pairs if decision.guard.is_equality and decision.outcome else ():
                start, other = (self.length(group[0]) for group in pair)
                far = 2 * start if start > 1 else 64
                is_tied = start == other and all(trace.first_violated([decision], {group: far}) for group in pair)
                if is_tied and not trace.first_violated([decision], dict.fromkeys(pair, far)):
                    self._require_no_branch(trace, position, None)
                    return pair
        return None

    def _verified(self, trace: _Trace) -> Translation:
        """The translation of a trace that stands for every length at which the network runs."""
        decisions = trace.guards.decisions
        for group in self.groups:
            start = self.length(group[0])
            if not _is_flexible(start, lambda n, group=group: not trace.first_violated(decisions, {group: n})):  # type: ignore[misc]
                cause = trace.first_violated(decisions, {group: 2 * start}) or decisions[-1]
                raise SpecializationRequired(str(cause.as_branch()), [trace.lengths[group]])
        if isinstance(trace.result, SpecializationRequired):
            raise trace.result
        if isinstance(trace.result, BaseException):
            reason = f"with a symbolic length, the network raises {type(trace.result).__name__}: {trace.result}"
            raise SpecializationRequired(reason, [trace.lengths[self._failing_group(trace.result)]])
        translation = self._translated(trace.result, trace.guards)
        for position in range(len(decisions)):
            self._require_no_branch(trace, position, translation)
        return translation

    def _translated(self, recorded: LoweredGraph, guards: GuardRecorder) -> Translation:
        if guards.text:
            raise guards.text
        guards.is_translating = True
        try:
            with accepting_symbols(None):
                return self._translate(recorded)
        except UnsupportedError as error:  # although it could be written for the example
            raise SpecializationRequired(f"with a symbolic length, {error.message}", ()) from None

    def _failing_group(self, error: BaseException) -> AxisGroup:
        """A group without which the error does not come. An axis of length 1 may be there to be broadcast."""
        suspects = sorted(self.groups, key=lambda group: (self.length(group[0]) == 1, group), reverse=True)
        for suspect in suspects:
            with self._traced([group for group in self.groups if group != suspect]) as trace:
                if not isinstance(trace.result, Exception) or repr(trace.result) != repr(error):
                    return suspect
        return suspects[0]

    def _require_no_branch(self, trace: _Trace, position: int, translation: Translation | None) -> None:
        """Raise unless each path on which a decision goes the other way is rejected, or gives this same model."""
        waiting = [trace.guards.decisions[: position + 1]]
        for _ in range(_MAX_TRACES):
            *same, flipped = path = waiting.pop()
            with self._traced(self.groups, [*(each.outcome for each in same), not flipped.outcome]) as other:
                taken, result = other.guards.decisions, other.result
                is_harmless = isinstance(result, Exception) and flipped.is_check(result)
                if translation and isinstance(result, LoweredGraph):
                    with suppress(SpecializationRequired):
                        is_harmless = translation.is_same_as(self._translated(result, other.guards))
            is_replay = [each.place for each in taken[: len(path)]] == [each.place for each in path]
            if not (is_harmless and is_replay):
                break
            waiting += [taken[: later + 1] for later in range(len(path), len(taken))]
            if not waiting:
                return
        raise trace.guards.decisions[position].as_branch()


def _is_flexible(start: int, takes: Callable[[int], bool]) -> bool:
    """Whether an axis takes more than a narrow band of lengths, as strides leave, or one other, by broadcasting."""
    far = [length for length in (2 * start, start // 2, 3 * start, start // 4) if length]
    first = next(filter(takes, far), None)
    return first is not None and any(takes(n) for n in (*far, start + 1, start - 1) if n and n != first)
