"""Recurrent layers and attention."""

import math
from typing import Any

from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops import attention
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.recurrent import Recurrent
from lionet._onnx.exporter.builder import GraphBuilder
from lionet._onnx.exporter.ir import ExportNode, Operand, ShapedName
from lionet._onnx.exporter.rules.arrays import fill_value
from lionet._onnx.exporter.rules.table import Result, rule, settings, substitute

# Each cell's operator, where ONNX's gates lie among ours, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
}


def _states(op: Recurrent) -> int:
    return 2 if op.cell == "lstm" else 1


@rule(Recurrent, outputs=lambda op: 1 + _states(op))
def _recurrent(b: GraphBuilder, step: ExportNode, x: Operand, *others: Operand) -> Result:
    operator, order, attributes = _CELLS[step.op.cell]
    count = _states(step.op)
    (w_ih, w_hh, b_ih, b_hh), starts, limits = others[:4], others[4 : 4 + count], others[4 + count :]
    (steps, b.batch, _), hidden = x.shape, int(w_hh.shape[1])
    last_shape = (1, x.shape[1], hidden)

    def reordered(weight: Operand) -> str:
        """Done in the graph, where runtimes fold it, so that the file holds the layer's own state."""
        shape = (len(order), hidden, *weight.shape[1:])
        if len(order) == 1:
            return b.name(weight, shape)
        gates = b.add("Gather", b.name(weight, shape), b.constant(order))
        return b.reshaped(ShapedName(gates, shape), (1, *weight.shape))

    y, *lasts = b.add_with(
        1 + count,
        operator,
        x,
        reordered(w_ih),
        reordered(w_hh),
        b.add("Concat", reordered(b_ih), reordered(b_hh), axis=1),
        b.cast(limits[0], dtypes.int32) if limits else "",
        *("" if fill_value(start) == 0 else b.name(start, last_shape) for start in starts),
        hidden_size=hidden,
        direction="reverse" if step.op.reverse else "forward",
        **attributes,
    )
    if limits:  # after no steps the state is still the first one, which runtimes give as zeros
        is_empty = b.add("Equal", b.name(limits[0], (x.shape[1], 1)), b.constant(0, limits[0].dtype))
        lasts = [b.add("Where", is_empty, start, last) for start, last in zip(starts, lasts, strict=True)]
    return [ShapedName(y, (steps, *last_shape))], *([ShapedName(last, last_shape)] for last in lasts)


@substitute(attention.Attention, when=lambda op, *_: not op.dropout)
def _attention(op: attention.Attention, q: Tensor, k: Tensor, v: Tensor, *mask: Tensor) -> tuple[Tensor, ...]:
    """In one piece, since the op's own decomposition is cut into blocks by the length."""
    weights, *statistics = op.softmax(q, k, *mask)
    return (weights @ widened(v)).astype(v.dtype), *statistics


@rule(attention.masked_softmax)
def _masked_softmax(b: GraphBuilder, step: ExportNode, products: Operand, *mask: Operand) -> Result:
    dtype, shape = products.dtype, products.shape
    b.batch = shape[0] if len(shape) == 4 else b.batch
    minus_infinity = b.constant(-math.inf, dtype)
    scores = b.add("Mul", products, b.number(settings(step.op)["scale"], dtype))
    if mask:
        scores = b.add("Add", scores, b.cast(mask[0], dtype))
    if settings(step.op)["causal"]:
        queries = b.add("Unsqueeze", b.positions(shape[-2]), b.constant([1]))
        scores = b.add("Where", b.add("Less", queries, b.positions(shape[-1])), minus_infinity, scores)
    weights = b.add("Softmax", scores, axis=-1)
    if not mask:
        return weights
    fully_masked = b.add("Equal", b.add("ReduceMax", scores, b.constant([-1])), minus_infinity)
    return b.add("Where", fully_masked, b.constant(0, dtype), weights)
