"""Attention as matmuls around a stored score matrix, for the two kinds of shape where flash attention would be slower.

In both, memory stays linear in the length, and the scores last only for the op: the backward pass computes them again.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lionet._engine.core import DType, dtypes
from lionet._engine.core.layout import order_of
from lionet._engine.devices.gpu.kernels import loop_bodies
from lionet._engine.devices.gpu.kernels.attention import flash
from lionet._engine.devices.gpu.kernels.attention.scores import PairScores
from lionet._engine.devices.gpu.kernels.gemm import MIN_TILED
from lionet._engine.devices.gpu.kernels.lowered import GpuLowered
from lionet._engine.devices.planned.attention import GRADIENT_INPUTS, AttentionInputs, qkv_places
from lionet._engine.devices.planned.rounding import ceil_div
from lionet._engine.graph.loop_body import Fusion, LoopBody
from lionet._engine.ops.attention import Attention, AttentionGrad
from lionet._engine.ops.matmul import MatMul

MAX_KEYS_PER_DEPTH = 8  # for tensor cores; it bounds the scores at this many times the elements of q
MANY_KEYS = 256  # for a few queries; with no more, one launch is quicker than several
WARP = 32  # threads that share a short row in softmax


def is_faster(op: Attention | AttentionGrad, fusion: Fusion, has_library: Callable[[Fusion, int], bool]) -> bool:
    """Flash attention uses no tensor cores, and does not share one query's keys among work-groups."""
    q, k, _ = (fusion.operands[place] for place in qkv_places(op))
    (queries, depth), keys = q.shape[-2:], k.shape[-2]
    if queries < MIN_TILED:
        return keys > MANY_KEYS
    scores = LoopBody.loading(0, dtypes.float32, (*fusion.outputs[0].shape[:-2], queries, keys))
    is_short = q.dtype in dtypes.HALVES and keys <= MAX_KEYS_PER_DEPTH * depth
    return is_short and has_library(_matmul(q, k.mT, _storing(scores)), 2 * scores.size * depth)


def lower(
    lowered: GpuLowered, op: Attention | AttentionGrad, fusion: Fusion, lower_matmul: Callable[[Fusion], None]
) -> None:
    """A matmul lets a NaN through a weight of zero, so flash attention then repairs what is not finite."""
    settings, first = op if isinstance(op, Attention) else op.attention, qkv_places(op).start
    inputs = AttentionInputs.of(settings, fusion.operands[first:], fusion.outputs[0].shape[:-2])
    stored = _StoredScores(lowered, inputs, lower_matmul)
    has_zeros = inputs.mask is not None or settings.causal or settings.dropout > 0
    if isinstance(op, Attention):
        stored.forward(fusion)
        if has_zeros:
            flash.attention(lowered, op, fusion, repairs=True)
    else:
        stored.backward(fusion)
        if has_zeros:
            flash.attention_grad(lowered, op, fusion, repairs=True)


def _matmul(a: LoopBody, b: LoopBody, result: LoopBody) -> Fusion:
    slots = {access.slot for body in (a, b, result) for access in body.accesses()}
    return Fusion(MatMul(), (a, b), result, order_of(result.stores[0].target.strides), len(slots), True, (False, False))


def _storing(matrix: LoopBody) -> LoopBody:
    return LoopBody.storing(matrix.shape, *matrix.accesses())


class _StoredScores:
    def __init__(self, lowered: GpuLowered, inputs: AttentionInputs, lower_matmul: Callable[[Fusion], None]) -> None:
        self.lowered, self.inputs, self._lower_matmul = lowered, inputs, lower_matmul
        self.shape = (*inputs.batch, inputs.queries, inputs.keys)
        # Tensor cores take the weights, and their gradients, in half precision.
        self.weights_dtype = inputs.dtype if inputs.queries < MIN_TILED else inputs.q.dtype

    def forward(self, fusion: Fusion) -> None:
        (q, k, v, *_), (y, *statistics) = fusion.operands, fusion.outputs
        weights = self._softmax(self._dot_products(q, k), statistics)
        self._lower_matmul(_matmul(weights, v, y))

    def backward(self, fusion: Fusion) -> None:
        (dy, *saved), (q, k, v, *_) = fusion.operands[:GRADIENT_INPUTS], fusion.operands[GRADIENT_INPUTS:]
        weights, gradients = self._through_softmax(self._dot_products(q, k), self._dot_products(dy, v), saved)
        for a, b, result in zip((gradients, gradients.mT, weights.mT), (k, q, dy), fusion.outputs, strict=True):
            self._lower_matmul(_matmul(a, b, result))

    def _new_matrix(self, dtype: DType) -> LoopBody:
        return LoopBody(self.shape, (self.lowered.dense_temporary(self.shape, dtype),))

    def _dot_products(self, a: LoopBody, b: LoopBody) -> LoopBody:
        products = self._new_matrix(self.inputs.dtype)
        self._lower_matmul(_matmul(a, b.mT, _storing(products)))
        return products

    def _softmax(self, products: LoopBody, statistics: list[LoopBody]) -> LoopBody:
        """A few threads share each row. They go through it three times, of which the cache should serve two."""
        weights, keys, threads = self._new_matrix(self.weights_dtype), self.inputs.keys, self.lowered.target.threads
        rows, lanes = math.prod(self.shape[:-1]), min(threads, WARP if keys <= WARP * WARP else threads)
        with self.lowered.kernel("attention, softmax", ceil_div(rows, threads // lanes), 5 * products.size) as k:
            row, lane = k.let(f"(idx)GROUP * {threads // lanes} + THREAD / {lanes}"), k.let(f"THREAD % {lanes}")
            exists = k.let(f"{row} < {k.argument(rows)}", "bool")
            *batch, query = k.unravel(k.let(f"{exists} ? {row} : 0"), self.shape[:-1])
            scores = PairScores(k, self.inputs, batch)

            @contextmanager
            def each_score() -> Iterator[tuple[str, str]]:
                with k.loop(k.number(keys), lane, lanes) as key:
                    yield key, scores.masked(loop_bodies.read(k, products, [*batch, query, key]), query, key)

            @contextmanager
            def each_lanes(partial: str) -> Iterator[str]:
                partials = k.array(scores.kind, threads, shared=True)
                k.do(f"{partials}[THREAD] = {partial}")
                k.barrier()
                with k.loop(lanes) as other:
                    yield f"{partials}[THREAD / {lanes} * {lanes} + {other}]"

            top, own_total, total = scores.let(scores.hidden), scores.let("0"), scores.let("0")
            with each_score() as (_, score):
                scores.raised(top, score)
            with each_lanes(top) as partial:
                scores.raised(top, partial)
            shift = scores.shift_for(top)
            with each_score() as (_, score):
                k.do(f"{own_total} += exp({score} - {shift})")
            with each_lanes(own_total) as partial:
                k.do(f"{total} += {partial}")
            normaliser = scores.normaliser_for(total)
            with k.when(exists), each_score() as (key, score):
                weight = scores.dropped(query, key, scores.let(f"exp({score} - {shift}) * {normaliser}"))
                loop_bodies.write(k, _storing(weights), [*batch, query, key], weight)
            with k.when(exists, f"{lane} == 0"):
                scores.write_statistics(statistics, query, shift, normaliser)
        return weights

    def _through_softmax(self, products: LoopBody, dweights: LoopBody, saved: list[LoopBody]) -> list[LoopBody]:
        """The weights after dropout, and the gradients of the dot products."""
        results = [self._new_matrix(self.weights_dtype) for _ in range(2)]
        with self.lowered.each("attention gradient, softmax", products.size) as (k, flat):
            *batch, query, key = index = k.unravel(flat, self.shape)
            scores = PairScores(k, self.inputs, batch)
            score = scores.masked(loop_bodies.read(k, products, index), query, key)
            values = scores.backward(score, loop_bodies.read(k, dweights, index), query, key, saved)
            for result, value in zip(results, values, strict=True):
                loop_bodies.write(k, _storing(result), index, [value])
        return results
