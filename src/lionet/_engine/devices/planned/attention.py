"""What all devices' attention kernels share: where they apply, their layouts, and their operands over one batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lionet._engine.core import DType, Node, Order, Shape, Strides, dtypes
from lionet._engine.core.layout import dense_strides, order_of, row_major
from lionet._engine.core.op import Op
from lionet._engine.graph.loop_body import Access, LoopBody
from lionet._engine.ops.attention import Attention, AttentionGrad

MAX_DEPTH = 1024  # tiles hold whole rows of q, k and v, or of their gradients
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
class AttentionInputs:
    """The inputs of an `Attention`, broadcast to the same `batch` axes."""

    op: Attention
    batch: Shape
    q: LoopBody
    k: LoopBody
    v: LoopBody
    mask: LoopBody | None  # (..., queries, keys), like the next two
    key: LoopBody | None  # the random key of dropout
    positions: LoopBody  # of the weights, from which their random bits follow

    @classmethod
    def of(cls, op: Attention, inputs: Sequence[LoopBody], batch: Shape) -> Self:
        q, k, v = (body.broadcast(batch + body.shape[-2:]) for body in inputs[:3])
        own_shape = op.scores_shape(inputs[0].shape, inputs[1].shape)
        shape, (masks, key) = batch + own_shape[-2:], op.mask_and_key(inputs[3:])
        mask, key = (None if body is None else body.broadcast(shape) for body in (next(iter(masks), None), key))
        positions = LoopBody(own_shape, (Access(None, dtypes.int64, dense_strides(own_shape)),)).broadcast(shape)
        return cls(op, batch, q, k, v, mask, key, positions)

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
