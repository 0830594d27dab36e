"""A loop as one node, so that a long sequence costs no more to compile than a short one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from lionet._engine.core import Grads, Spec, Tensor, dtypes
from lionet._engine.core.dispatch import apply, infer
from lionet._engine.core.op import ALL_OUTPUTS
from lionet._engine.ops.composite import Composite, Pullback
from lionet._engine.ops.elementwise import widened_to_sum
from lionet._engine.ops.views import Concat, filled

_Item = TypeVar("_Item")


def scan(
    step: Composite,
    carries: Sequence[Tensor],
    sequences: Sequence[Tensor],
    constants: Sequence[Tensor] = (),
    *,
    reverse: bool = False,
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Apply `step` along the first axis of the sequences. Give the last carries, and its other outputs stacked.

    It takes (*carries, *an element of each sequence, *constants) and gives (*new carries, *outputs).
    """
    results = apply(Scan(step, len(carries), len(sequences), reverse), *carries, *sequences, *constants)
    return results[: len(carries)], results[len(carries) :]


def parted(items: Sequence[_Item], *counts: int) -> list[Sequence[_Item]]:
    """Runs of the given lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(items[start : start + count])
        start += count
    return [*parts, items[start:]]


@dataclass(frozen=True)
class Scan(Composite):
    """The planner repeats one step's kernels. The reference device uses the unrolled decomposition."""

    step: Composite
    carries: int
    sequences: int
    reverse: bool = False
    differentiable_outputs = ALL_OUTPUTS

    @property
    def name(self) -> str:
        return f"Scan({self.step.name})"

    def parts(self, inputs: Sequence[_Item]) -> list[Sequence[_Item]]:
        """The carries, the sequences and the constants."""
        return parted(inputs, self.carries, self.sequences)

    def time_steps(self, inputs: Sequence[Spec | Tensor]) -> range:
        """The positions in the sequences, in the order in which they are visited."""
        return range(inputs[self.carries].shape[0])[:: -1 if self.reverse else 1]

    def step_inputs(self, inputs: Sequence[Spec]) -> list[Spec]:
        carries, sequences, constants = self.parts(inputs)
        return [*carries, *(Spec(each.shape[1:], each.dtype) for each in sequences), *constants]

    def infer(self, *inputs: Any) -> tuple[Spec, ...]:
        carries, sequences, _ = self.parts(inputs)
        lengths = {each.shape[0] if each.ndim else 0 for each in sequences}
        self.require(len(lengths) == 1 and 0 not in lengths, "sequences of one length, at least 1", *sequences)
        carried, outputs = parted(infer(self.step, self.step_inputs(inputs)), self.carries)
        self.require(list(map(_kind, carried)) == list(map(_kind, carries)), "carries that stay alike", *carried)
        return *carried, *(Spec((*lengths, *each.shape), each.dtype) for each in outputs)

    def flops(self, inputs: Sequence[Spec], results: Sequence[Spec]) -> int:
        specs = self.step_inputs(inputs)
        return len(self.time_steps(inputs)) * self.step.flops(specs, infer(self.step, specs))

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        carries, sequences, constants = self.parts(inputs)
        outputs: dict[int, Sequence[Tensor]] = {}
        for t in self.time_steps(inputs):
            results = apply(self.step, *carries, *(each[t] for each in sequences), *constants)
            carries, outputs[t] = parted(results, self.carries)
        columns = zip(*(outputs[t] for t in sorted(outputs)), strict=True)
        return *carries, *(Concat(0)(*(each[None] for each in column)) for column in columns)

    def backward(self, dys: Sequence[Tensor | None], ys: Sequence[Tensor], xs: Sequence[Tensor]) -> Grads:
        carries, sequences, constants = self.parts(xs)
        dlast, doutputs = parted(dys, self.carries)
        is_float = [dtypes.is_float(x.dtype) for x in carries]
        wanted = (*is_float, *(x.requires_grad for x in (*sequences, *constants)))
        seeded = (*is_float, *(dy is not None for dy in doutputs))

        history = scan(_RecordCarries(self), carries, sequences, constants, reverse=self.reverse)[1] if carries else ()
        starts = [filled(0, x) if dy is None else dy for x, dy, on in zip(carries, dlast, is_float, strict=True) if on]
        summed = [x for x in constants if x.requires_grad]
        sums = [widened_to_sum(filled(0, x), len(self.time_steps(xs))) for x in summed]
        totals, dsequences = scan(
            _StepGradient(self, wanted, seeded),
            [*starts, *sums],
            [*history, *sequences, *(dy for dy in doutputs if dy is not None)],
            constants,
            reverse=not self.reverse,
        )
        dcarries, wide = parted(totals, len(starts))
        dconstants = [total.astype(x.dtype) for total, x in zip(wide, summed, strict=True)]
        gradients = iter([*dcarries, *dsequences, *dconstants])
        return [next(gradients) if is_wanted else None for is_wanted in wanted]


def _kind(spec: Spec) -> tuple[Any, ...]:
    return spec.shape, spec.dtype


@dataclass(frozen=True)
class _RecordCarries(Composite):
    """A loop's step, with the carries that came in as its outputs."""

    loop: Scan
    differentiable_outputs = ALL_OUTPUTS

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        count = self.loop.carries
        return *self.loop.step.expand(inputs)[:count], *inputs[:count]


@dataclass(frozen=True)
class _StepGradient(Composite):
    """A step of the loop that runs backwards. It carries the gradients of the carries and of the constants."""

    loop: Scan
    wanted: tuple[bool, ...]
    seeded: tuple[bool, ...]
    differentiable_outputs = ALL_OUTPUTS

    def decompose(self, *inputs: Tensor) -> Sequence[Tensor]:
        loop = self.loop
        is_float, varying, summed = map(sum, loop.parts(self.wanted))
        dcarries, sums, primals, doutputs, constants = parted(
            inputs, is_float, summed, loop.carries + loop.sequences, sum(self.seeded) - is_float
        )
        gradients = apply(Pullback(loop.step, self.wanted, self.seeded), *primals, *constants, *dcarries, *doutputs)
        dcarries, delements, dconstants = parted(gradients, is_float, varying)
        return *dcarries, *(total + term for total, term in zip(sums, dconstants, strict=True)), *delements
