"""The forward and the backward module that AOTAutograd expects of a partitioner. Each is one call of a stage."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from lionet._torch.backend.function import CompiledGraph


def as_modules(compiled: CompiledGraph) -> tuple[fx.GraphModule, fx.GraphModule]:
    def forward(*primals: Any) -> list[Any]:  # FX cannot name a bound method
        return compiled.forward(*primals)

    def backward(*arguments: torch.Tensor) -> list[Any]:
        return compiled.backward(arguments[: len(saved)], arguments[len(saved) :])

    joint, saved = compiled.joint, [None] * compiled.saved_count
    outputs = [{} if each is None else _meta(each) for each in joint.outputs]
    gradients = [None if each is None else _meta(each) for each in joint.gradients]
    return (
        _calling(forward, joint.primals, [*outputs, *({} for _ in saved)]),
        _calling(backward, [*saved, *joint.tangents], gradients),
    )


def _meta(item: Any) -> dict[str, Any]:
    return {"val": item.meta.get("val") if isinstance(item, fx.Node) else item}


def _calling(
    function: Callable[..., list[Any]], inputs: Sequence[fx.Node | None], results: Sequence[dict[str, Any] | None]
) -> fx.GraphModule:
    """A result without metadata is None, by which AOTAutograd knows that an input gets no gradient."""
    graph = fx.Graph()
    placeholders = [graph.placeholder(node.name if node else f"saved_{place}") for place, node in enumerate(inputs)]
    for placeholder, node in zip(placeholders, inputs, strict=True):
        placeholder.meta.update(_meta(node))
    call = graph.call_function(function, tuple(placeholders))
    outputs: list[fx.Node | None] = [None] * len(results)
    for place, meta in enumerate(results):
        if meta is not None:
            outputs[place] = item = graph.call_function(operator.getitem, (call, place))
            item.meta.update(meta)
    graph.output(outputs)
    return fx.GraphModule(torch.nn.Module(), graph)
