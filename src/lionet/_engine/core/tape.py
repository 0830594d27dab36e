"""Reverse-mode automatic differentiation: the tape, and backpropagation along it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from lionet._engine.core import dtypes
from lionet._engine.core.batch import batch_of, with_batch
from lionet._engine.core.context import changed, context, next_serial
from lionet._engine.core.tensor import Tensor
from lionet._engine.core.value import Placed
from lionet._host.errors import GradientError

if TYPE_CHECKING:
    from lionet._engine.core.op import Op

Grads: TypeAlias = Sequence[Tensor | Callable[[], Tensor | None] | None]
Source: TypeAlias = tuple["Entry", int]  # an entry, and which of its outputs
Backward: TypeAlias = Callable[["Entry", Sequence[Tensor | None]], Grads]

_TERMS_PER_PARTIAL_SUM = 256


class SparseGradient:
    """A gradient that is mostly zeros. Calling it gives the dense tensor, so it serves as one of `Grads`."""

    def __call__(self) -> Tensor:
        raise NotImplementedError


class Entry:
    """One differentiable step. A leaf, such as a parameter, is an entry with no parents."""

    __slots__ = ("backward", "call", "communicates", "outputs", "parents", "recorder", "scope", "serial", "wanted")

    def __init__(
        self, parents: Sequence[Source | None] = (), backward: Backward | None = None, outputs: int = 1
    ) -> None:
        self.parents = parents
        self.backward = backward  # None once it has been used
        self.outputs = outputs
        self.recorder = context.recorder
        self.scope = context.scope
        self.call = context.call
        self.communicates = False  # whether other ranks wait for this entry's `backward`, or for an ancestor's
        self.serial = next_serial()
        self.wanted: Sequence[bool] = ()  # while `backward` runs, the parents that lead to a target

    @property
    def is_leaf(self) -> bool:
        return not self.parents


class ParameterLeaf(Entry):
    """The leaf of a parameter, as opposed to that of an input for which a gradient is wanted."""

    __slots__ = ()


class Barrier(Entry):
    """Behind tensors that entered or left a compiled call: they have a history, but it cannot be followed."""

    __slots__ = ("reason",)

    def __init__(self, reason: str, outputs: int = 1) -> None:
        self.parents = (None,)
        self.outputs = outputs
        self.serial = next_serial()
        self.communicates = False
        self.reason = reason


def record(inputs: Sequence[Tensor], outputs: Sequence[Tensor], backward: Backward, communicates: bool = False) -> None:
    """Note that `outputs`, which are fresh handles, were computed from `inputs`."""
    parents = []
    for tensor in inputs:
        parents.append(parent := tensor._source)
        if parent is not None and parent[0].communicates:
            communicates = True
    entry = Entry(parents or [None], backward, len(outputs))
    entry.communicates = communicates
    for index, output in enumerate(outputs):
        if dtypes.is_float(output._value.dtype):
            output._source = (entry, index)


def record_op(op: Op, inputs: Sequence[Tensor], values: Sequence[Placed], outputs: Sequence[Tensor]) -> None:
    saves = op.saves
    kept_inputs = values if saves.inputs else list(map(_spec_only, values))
    kept_outputs = [y._value if saves.outputs else _spec_only(y._value) for y in outputs]
    record(inputs, outputs[: op.differentiable_outputs], partial(_op_backward, op, kept_inputs, kept_outputs))


def _op_backward(
    op: Op, inputs: Sequence[Placed], outputs: Sequence[Placed], entry: Entry, dys: Sequence[Tensor | None]
) -> Grads:
    # The handles are made anew here: an entry that held its own outputs' handles would be a cycle.
    parents, taping = zip(inputs, entry.parents, entry.wanted, strict=True), context.taping
    xs = [Tensor._of(value, parent if wanted or taping else None) for value, parent, wanted in parents]
    ys = [Tensor._of(y, (entry, i) if i < entry.outputs else None) for i, y in enumerate(outputs)]
    return op.backward(dys, ys, xs)


def _is_built_in(entry: Entry) -> bool:
    """Any other `backward` may be the user's."""
    backward = entry.backward
    return backward is _unchanged or (isinstance(backward, partial) and backward.func is _op_backward)


def communicates(loss: Tensor) -> bool:
    """Whether other ranks take part in the backward pass of `loss`, even if no parameter of this rank's does."""
    return loss._source is not None and loss._source[0].communicates


def _spec_only(value: Placed) -> Placed:
    return Placed(value.shape, value.dtype, value.device)


def watched(tensor: Tensor) -> Tensor:
    """The same tensor under an entry of its own, so that a gradient can be taken for this one use of it."""
    alias = tensor.detach()
    record([tensor], [alias], _unchanged)
    return alias


def _unchanged(entry: Entry, dys: Sequence[Tensor | None]) -> Grads:
    return dys


class _GradientAccumulator:
    """The gradients from the uses of one tensor. They are added in at least float32, in partial sums if many."""

    __slots__ = ("count", "dtype", "earlier", "latest")

    def __init__(self, first: Tensor) -> None:
        self.dtype, self.count = first.dtype, 1
        self.earlier: Tensor | None = None  # the sum of the terms before those in `latest`
        self.latest = first

    def add(self, term: Tensor) -> None:
        self.count += 1
        if self.count == 2 and self.dtype in dtypes.HALVES:
            self.earlier, self.latest = self.latest, term  # if there is no third, one addition needs no float32
            return
        if self.latest.dtype in dtypes.HALVES:
            self.latest = self.latest.astype(dtypes.float32)
        if self.count % _TERMS_PER_PARTIAL_SUM:
            self.latest = self.latest + term
        else:
            self.earlier, self.latest = self._joined(), term

    def total(self) -> Tensor:
        """To be asked for once all terms are in."""
        total = self._joined()
        self.earlier, self.latest = None, total if total.dtype == self.dtype else total.astype(self.dtype)
        return self.latest

    def _joined(self) -> Tensor:
        return self.latest if self.earlier is None else self.earlier + self.latest


def backpropagate(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    targets: Sequence[Tensor],
    *,
    create_graph: bool,
    keep: bool = False,
    communicate: bool = False,
    ready: Callable[[int, Tensor], None] | None = None,
    claim: Callable[[Tensor, SparseGradient], bool] | None = None,
) -> list[Tensor | None]:
    """The gradient for each target, given those of the outputs; None for a target that they do not reach.

    With `keep` the tape can be walked again. `ready` gets each reached target's index and gradient as soon as that
    is whole. With `communicate`, entries that other ranks wait for are run even if they lead to no target.
    `claim` is offered each sparse term of a target's gradient, and those that it accepts are left out of the sum.
    """
    wanted = {target._source: target for target in targets if target._source}
    sums: dict[Source, _GradientAccumulator] = {}
    batch = batch_of(outputs)

    def accumulate(source: Source, gradient: Tensor) -> None:
        with_batch(gradient, batch)
        if source in sums:
            sums[source].add(gradient)
        else:
            sums[source] = _GradientAccumulator(gradient)

    def gradient_of(source: Source | None) -> Tensor | None:
        if source is None or source not in sums:
            return None
        return (sums[source] if source in wanted else sums.pop(source)).total()

    def run_backward(entry: Entry, needs_grad: Sequence[bool]) -> None:
        dys = [gradient_of((entry, index)) for index in range(entry.outputs)]
        if all(dy is None for dy in dys):
            return
        if entry.backward is None:
            raise GradientError(
                "the tape behind this result was freed by an earlier gradient. Take both gradients in one "
                "call, pass create_graph=True to the first, or detach() what is carried between steps."
            )
        context.scope, entry.wanted = entry.scope, needs_grad
        grads = entry.backward(entry, dys)
        for parent, is_wanted, grad in zip(entry.parents, needs_grad, grads, strict=True):
            if claim and isinstance(grad, SparseGradient) and parent in wanted and claim(wanted[parent], grad):
                continue
            gradient = (grad() if callable(grad) else grad) if is_wanted else None
            if parent is not None and gradient is not None:
                accumulate(parent, gradient)
        if not (create_graph or keep):
            entry.backward = None

    def report_ready(entry: Entry | None) -> None:
        for index, source in completed.pop(entry, ()):
            if ready and source in sums:
                ready(index, sums[source].total())

    with changed(taping=create_graph, autocast=None, scope=context.scope):
        for output, seed in zip(outputs, seeds, strict=True):
            if output._source and seed is not None:
                accumulate(output._source, seed)
        with context.unobserved():
            path = _entries_between(list(sums), set(wanted), communicate)
            is_built_in = context.recorder is not None and all(map(_is_built_in, path))
        completed = _completed_by(list(path), targets) if ready else {}
        report_ready(None)
        with context.unobserved() if is_built_in else nullcontext():
            while path:
                entry, needs_grad = path.popitem()
                run_backward(entry, needs_grad)
                report_ready(entry)
        return [gradient_of(target._source) for target in targets]


def _completed_by(path: Sequence[Entry], targets: Sequence[Tensor]) -> dict[Entry | None, list[tuple[int, Source]]]:
    """The targets, by the last entry that adds to their gradient."""
    oldest_user = {parent: entry for entry in reversed(path) for parent in entry.parents}
    completed: dict[Entry | None, list[tuple[int, Source]]] = {}
    for index, target in enumerate(targets):
        if target._source:
            completed.setdefault(oldest_user.get(target._source), []).append((index, target._source))
    return completed


def _entries_between(starts: Sequence[Source], targets: set[Source], communicate: bool) -> dict[Entry, list[bool]]:
    """The entries on a path from `starts` back to a target, oldest first, and which parents need a gradient."""
    oldest = min((entry.serial for entry, _ in targets), default=next_serial())
    seen: set[Entry] = set()
    waiting = [entry for entry, _ in starts]
    while waiting:
        entry = waiting.pop()
        if entry not in seen and (entry.serial > oldest or (communicate and entry.communicates)):
            if isinstance(entry, Barrier):
                raise GradientError(entry.reason)
            seen.add(entry)
            waiting.extend(parent[0] for parent in entry.parents if parent)

    path: dict[Entry, list[bool]] = {}
    for entry in sorted(seen, key=lambda entry: entry.serial):
        needs_grad = [parent is not None and (parent in targets or parent[0] in path) for parent in entry.parents]
        if any(needs_grad) or (communicate and entry.communicates):
            if context.recorder is not None and entry.recorder is not context.recorder:
                raise GradientError(
                    "a compiled function uses a tensor that was computed outside it, where a gradient taken inside "
                    "cannot follow. Compute the tensor inside, or detach() it if no gradient should pass."
                )
            path[entry] = needs_grad
    return path
