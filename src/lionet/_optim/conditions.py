"""Which parameters a compiled step reaches only through branches that data chooses.

Such a branch is computed at every call, so its parameters always have a gradient, if only of zeros. An eager step
would skip them, and so must a compiled one, or momentum and weight decay would move them.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lionet._engine.core import Grads, Tensor, tape
from lionet._engine.core.context import context
from lionet._engine.core.handles import source_of
from lionet._engine.ops.elementwise import only_where


@dataclass(frozen=True, eq=False)
class _BranchBackward:
    is_taken: Tensor

    def __call__(self, _: tape.Entry, dys: Sequence[Tensor | None]) -> Grads:
        return [None if dy is None else only_where(self.is_taken, dy) for dy in dys]


def as_branch_input(x: Tensor, is_taken: Tensor) -> Tensor:
    """`x`, for a branch that gives it no gradient, not even NaN, unless it `is_taken`."""
    if not (x.requires_grad and context.taping):
        return x
    y = x.detach()
    tape.record([x], [y], _BranchBackward(is_taken))
    return y


def reach_conditions(loss: object, parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each parameter that `loss` reaches only through branches, whether it does. Ask before the backward pass."""
    if not isinstance(loss, Tensor) or context.recorder is None:
        return {}
    with context.unobserved():
        entries = _ancestors(loss)
        if all(_condition_of(entry) is None for entry in entries):
            return {}
    # Cached, so that parameters with the same condition get the same tensor, and share a step count
    along, across = functools.cache(both), functools.cache(_either)
    conditions: dict[tape.Entry, Tensor | None] = {entries[0]: None}
    for entry in entries:
        passed = along(conditions[entry], _condition_of(entry))
        for parent, _ in filter(None, entry.parents):
            conditions[parent] = across(conditions[parent], passed) if parent in conditions else passed
    found = ((parameter, conditions.get(source[0])) for parameter in parameters if (source := source_of(parameter)))
    return {parameter: condition for parameter, condition in found if condition is not None}


def both(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    """None is the condition that always holds."""
    return b if a is None else a if b is None else a & b


def _either(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return None if a is None or b is None else a if a is b else a | b


def _condition_of(entry: tape.Entry) -> Tensor | None:
    backward = getattr(entry, "backward", None)  # which a barrier lacks
    return backward.is_taken if isinstance(backward, _BranchBackward) else None


def _ancestors(loss: Tensor) -> list[tape.Entry]:
    """The entries behind `loss`, the newest first."""
    seen: set[tape.Entry] = set()
    waiting = [source_of(loss)]
    while waiting:
        if (source := waiting.pop()) and source[0] not in seen:
            seen.add(source[0])
            waiting += source[0].parents
    return sorted(seen, key=lambda entry: entry.serial, reverse=True)
