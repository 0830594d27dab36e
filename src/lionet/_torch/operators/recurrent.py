"""RNN, GRU and LSTM layers. Each direction of each layer is one loop op, so a new length needs no new trace."""

from collections.abc import Sequence
from functools import partial

from lionet._array.operands import promoted
from lionet._array.shapes import concat, stack
from lionet._engine.core import Tensor, apply
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.views import filled
from lionet._host.errors import UnsupportedError
from lionet._torch.operators.registry import Results, converts
from lionet.nn import functional


def recurrent(
    cell: str,
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Results:
    states = [state] if isinstance(state, Tensor) else state
    directions, count = (False, True) if bidirectional else (False,), 4 if has_biases else 2
    if len(parameters) != layers * len(directions) * count:
        raise UnsupportedError("an LSTM with proj_size cannot be converted")
    x = x.swapaxes(0, 1) if batch_first else x
    ends: list[Sequence[Tensor]] = []
    for layer in range(layers):
        x = functional.dropout(x, dropout, training=training) if layer else x
        outputs = []
        for reverse in directions:
            weights = parameters[len(ends) * count :][:count]
            biases = [] if has_biases else [filled(0, x, weights[0].shape[:1])] * 2
            operands = promoted(x, *weights, *biases, *(each[len(ends)] for each in states))  # which autocast may mix
            y, *end = apply(Recurrent(cell, reverse), *operands)
            outputs.append(y)
            ends.append(end[: len(states)])
        x = concat(outputs, 2)
    return x.swapaxes(0, 1) if batch_first else x, *(stack(parts) for parts in zip(*ends, strict=True))


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    converts(f"{_name}.input")(partial(recurrent, _name.removeprefix("rnn_")))
