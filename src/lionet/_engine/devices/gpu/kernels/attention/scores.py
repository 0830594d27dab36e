"""The C for one pair of a query and a key: its mask, its dropout, and its gradient through softmax."""

import math
from collections.abc import Sequence

from lionet._engine.core import dtypes
from lionet._engine.devices.gpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.gpu.kernels.builder import GpuKernel
from lionet._engine.devices.planned.attention import AttentionInputs
from lionet._engine.graph.loop_body import LoopBody
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.random_bits import STEP


class PairScores:
    """For one index of the batch. Every kernel computes a score through this, so that all get the same bits."""

    def __init__(self, k: GpuKernel, inputs: AttentionInputs, batch: Sequence[str]) -> None:
        self.k, self.inputs, self.batch = k, inputs, batch
        self.kind = elementwise.kind(inputs.dtype)
        self.hidden = elementwise.literal(-math.inf, inputs.dtype)
        self.scale = elementwise.literal(inputs.op.scale, inputs.dtype)
        self._random_key = inputs.key and loop_bodies.read(k, inputs.key, [*batch, "0", "0"])

    def let(self, expression: str) -> str:
        return self.k.let(expression, self.kind)

    def _mask(self, query: str, key: str) -> list[str]:
        mask = self.inputs.mask
        return [loop_bodies.read(self.k, mask, [*self.batch, query, key])] if mask else []

    def _is_seen(self, query: str, key: str, mask: Sequence[str]) -> str:
        conditions = [f"{key} <= {query}"] * self.inputs.op.causal + [f"{each} != {self.hidden}" for each in mask]
        return " && ".join(conditions) or "true"

    def is_seen(self, query: str, key: str) -> str:
        return self._is_seen(query, key, self._mask(query, key))

    def masked(self, product: str, query: str, key: str) -> str:
        """The score, from the dot product. A masked NaN does not show."""
        mask = self._mask(query, key)
        score = " + ".join([f"{product} * {self.scale}", *mask])
        return self.let(f"{self._is_seen(query, key, mask)} ? {score} : {self.hidden}")

    def dropped(self, query: str, key: str, *values: str) -> Sequence[str]:
        """The values, after the dropout of this pair's weight."""
        if not self._random_key:
            return values
        k, op, strides = self.k, self.inputs.op, next(self.inputs.positions.accesses()).strides
        # There may be more weights than `idx` can count.
        terms = (f"(u64){at} * {k.number(step)}" for at, step in zip([*self.batch, query, key], strides, strict=True))
        counter = k.let(f"(u64){self._random_key} + ({' + '.join(terms)}) * {STEP % (1 << 64):#x}", "u64")
        bits, (bit_mask, bound) = elementwise.apply(k, SplitMix64(), dtypes.int64, counter), op.kept_bits
        is_kept = k.let(f"((u32){bits} & {bit_mask}) < {bound}", "bool")
        factor = elementwise.literal(op.kept_scale, self.inputs.dtype)
        return [self.let(f"{is_kept} ? {x} * {factor} : 0") for x in values]

    def raised(self, top: str, score: str) -> None:
        """Update a running maximum. It ignores a NaN, since the sum will show that."""
        self.k.do(f"{top} = {score} > {top} ? {score} : {top}")

    def shift_for(self, top: str) -> str:
        """What to subtract from the scores: their maximum, unless all have been masked so far."""
        return self.let(f"{top} == {self.hidden} ? 0 : {top}")

    def normaliser_for(self, total: str) -> str:
        """The factor that makes the weights sum to one. Those of a fully masked query stay zero."""
        return self.let(f"1 / ({total} == 0 ? 1 : {total})")

    def write_statistics(self, outputs: Sequence[LoopBody], query: str, shift: str, normaliser: str) -> None:
        for body, value in zip(outputs, (shift, normaliser), strict=True):
            loop_bodies.write(self.k, body, [*self.batch, query, "0"], [value])

    def backward(self, score: str, dweight: str, query: str, key: str, saved: Sequence[LoopBody]) -> tuple[str, str]:
        """The weight after dropout, and the gradient of the dot product, given that of this weight.

        `saved` are the row sums of dy * y, and the two parts of the log-sum-exp.
        """
        mean, top, normaliser = (loop_bodies.read(self.k, body, [*self.batch, query, "0"]) for body in saved)
        # A library adds a score's terms in another order, so the score may exceed the saved maximum.
        weight = self.let(f"exp({score} > {top} ? 0 : {score} - {top}) * {normaliser}")
        weight = self.let(f"{score} == {self.hidden} ? 0 : {weight}")
        kept, dweight = self.dropped(query, key, weight, dweight)
        return kept, self.let(f"{weight} == 0 ? 0 : {weight} * ({dweight} - {mean}) * {self.scale}")
