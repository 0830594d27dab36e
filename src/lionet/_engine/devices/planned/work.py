"""The NumPy fallback, for ops that a device has no kernel for."""

import math
from dataclasses import dataclass

from lionet._engine.core import Shape
from lionet._engine.core.op import Op
from lionet._engine.graph.jobs import Work
from lionet._engine.graph.loop_body import Access, Fusion


@dataclass(frozen=True, eq=False)
class Fallback(Work):
    op: Op
    inputs: tuple[tuple[Shape, Access], ...]
    outputs: tuple[tuple[Shape, Access], ...]
    runs_in_numpy = True


def fallback(op: Op, fusion: Fusion) -> Fallback:
    inputs = tuple((operand.shape, operand.plain) for operand in fusion.operands if operand.plain)
    outputs = tuple((output.shape, output.stores[0].target) for output in fusion.outputs)
    reads, writes = (tuple(access.slot or 0 for _, access in side) for side in (inputs, outputs))
    nbytes = sum(math.prod(shape) * access.dtype.itemsize for shape, access in (*inputs, *outputs))
    return Fallback(op.name, 1, reads, writes, 0, nbytes, op, inputs, outputs)
