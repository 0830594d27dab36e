"""What the attention kernels share: where they apply, their layouts, and their operands over one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lionet._engine.core import DType, Node, Order, Shape, Strides, dtypes
from lionet._engine.core.layout import dense_strides, order_of, row_major
from lionet._engine.core.op import Op
from lionet._engine.devices.cpu.codegen.values import Index, Register
from lionet._engine.devices.cpu.kernels import elementwise, loop_bodies
from lionet._engine.devices.cpu.kernels.loop_bodies import At
from lionet._engine.devices.cpu.kernels.lowered import Kernel
from lionet._engine.graph.loop_body import Access, LoopBody
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.logic import SplitMix64
from lionet._engine.ops.random_bits import STEP

MAX_DEPTH = 1024  # tiles hold whole rows of q, k and v
WANTED_TASKS = 16  # for fewer, the work of each head is divided further than is best for one core
GRADIENT_INPUTS = 4  # that `AttentionGrad` takes before those of its `Attention`


def qkv_places(op: Op) -> range:
    """Where q, k and v are among the inputs of attention or of its gradient."""
    first = GRADIENT_INPUTS if isinstance(op, AttentionGrad) else 0
    return range(first, first + 3)


def has_kernel(node: Node) -> bool:
    """The gradient of a mask is as large as the scores, so it is left to the decomposition."""
    trains_mask = isinstance(node.op, AttentionGrad) and node.op.trains_mask
    return not trains_mask and all(node.inputs[index].shape[-1] <= MAX_DEPTH for index in qkv_places(node.op))


def orders(node: Node, strides: Sequence[Strides]) -> tuple[list[Order | None], Order]:
    """Rows must be contiguous. The results lie as q does, so that joining their heads again takes no copy."""
    qkv, ndim = qkv_places(node.op), node.outputs[0].ndim
    wanted = [
        row_major(len(each)) if index in qkv and each[-1] not in (0, 1) else None for index, each in enumerate(strides)
    ]
    like_q = order_of(strides[qkv[0]])
    return wanted, like_q if len(like_q) == ndim and like_q[-1] == ndim - 1 else row_major(ndim)


@dataclass(frozen=True)
class AttentionProblem:
    """The inputs of an `Attention`, broadcast to the same `batch` axes."""

    op: Attention
    batch: Shape
    q: LoopBody
    k: LoopBody
    v: LoopBody
    mask: LoopBody | None  # (..., queries, keys), like the next two
    key: LoopBody | None  # the random key of dropout
    positions: LoopBody  # of the weights, from which their random bits follow

    @staticmethod
    def of(op: Attention, inputs: Sequence[LoopBody], batch: Shape) -> "AttentionProblem":
        q, k, v = (body.broadcast(batch + body.shape[-2:]) for body in inputs[:3])
        own_shape = op.scores_shape(inputs[0].shape, inputs[1].shape)
        shape, (masks, key) = batch + own_shape[-2:], op.mask_and_key(inputs[3:])
        mask, key = (None if body is None else body.broadcast(shape) for body in (next(iter(masks), None), key))
        positions = LoopBody(own_shape, (Access(None, dtypes.int64, dense_strides(own_shape)),)).broadcast(shape)
        return AttentionProblem(op, batch, q, k, v, mask, key, positions)

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def depth(self) -> int:
        return self.q.shape[-1]

    @property
    def width(self) -> int:
        return self.v.shape[-1]

    @property
    def dtype(self) -> DType:
        return dtypes.working(self.q.dtype)

    @property
    def pairs(self) -> int:
        """Of a query and a key, without those that a causal mask hides."""
        diagonal = min(self.queries, self.keys)
        causal_pairs = diagonal * (diagonal + 1) // 2 + (self.queries - diagonal) * self.keys
        return self.batches * (causal_pairs if self.op.causal else self.queries * self.keys)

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
