"""What the CPU's attention kernels share: the tasks of a batch, and dropout."""

from lionet._engine.core import dtypes
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.devices.planned.attention import AttentionInputs
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.random_bits import STEP

WANTED_TASKS = 16  # for fewer, the work of each head is divided further than is best for one core


class AttentionProblem(AttentionInputs):
    def task_parts(self, k: Kernel, parts: Index) -> tuple[list[Index], Index]:
        """The index in the batch of a task, and which of that index's `parts` tasks it is."""
        *batch, part = k.task_parts(*map(k.argument, self.batch), parts)
        return batch, part

    def dropped(self, k: Kernel, x: Register, at: At) -> Register:
        """`x` after the dropout of the weights at an index (..., query, key)."""
        if self.key is None:
            return x
        first = At(at.start, 1)
        counter = loop_bodies.read(k, self.key, first) + loop_bodies.read(k, self.positions, first) * STEP
        if at.lanes > 1:
            stride = k.argument(self.keys, key="keys") if at.axis == -2 else 1
            counter += k.ramp(at.lanes, dtype=dtypes.int64) * stride * STEP
        bits = elementwise.apply(k, SplitMix64(), dtypes.int64, counter).converted("trunc", dtypes.int32)
        bit_mask, bound = self.op.kept_bits
        return k.select(bits & bit_mask < bound, x * self.op.kept_scale, 0)
