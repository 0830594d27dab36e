"""The back end of `torch.compile(model, backend="lionet")`, which PyTorch finds through an entry point.

AOTAutograd traces the forward and the backward pass as one joint graph. Lionet plans that graph as a whole, and runs
it in two stages. So Lionet, and not PyTorch's partitioner, decides what is saved between them, and in which layout.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from lionet._host.errors import ArgumentError
from lionet._torch.backend.attention import keep_attention_whole
from lionet._torch.backend.fallback import graph_in_pytorch, obstacle
from lionet._torch.backend.function import CompiledGraph
from lionet._torch.backend.partition import as_modules
from lionet._torch.decompositions import decompositions


def compile_graph(
    module: fx.GraphModule, examples: Sequence[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """Compile a graph of Dynamo's. The modes of `torch.compile` only tune Inductor, so they are ignored."""
    if options:
        raise ArgumentError(f'torch.compile(backend="lionet") takes no options, but got {", ".join(options)}')
    devices = {x.device.type for x in examples if isinstance(x, torch.Tensor)} - {"cpu"}
    if devices:
        return _left_to_pytorch(module, f"tensors on {', '.join(sorted(devices))}, and not on the CPU")
    if module.graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph):
        return _left_to_pytorch(module, "a nested compile region")  # AOTAutograd would partition each by itself
    keep_attention_whole(module)
    compiler = aot_autograd(
        inference_compiler=_compile_inference,
        partition_fn=_partition,
        fw_compiler=_compile_part,
        bw_compiler=_compile_part,
        decompositions=decompositions(),
    )
    compiled: Callable[..., Any] = compiler(module, examples)
    return compiled


def _left_to_pytorch(module: fx.GraphModule, reason: str) -> Callable[..., Any]:
    warnings.warn(f'backend="lionet" leaves a whole graph to PyTorch, since it has {reason}', stacklevel=1)
    return graph_in_pytorch(module)


def _boxed(function: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    """AOTAutograd's calling convention."""

    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _compile_inference(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[[list[Any]], Any]:
    if reason := obstacle(module):
        return _boxed(_left_to_pytorch(module, reason))
    return _boxed(CompiledGraph(module).forward)


def _partition(joint: fx.GraphModule, examples: Any, *, num_fwd_outputs: int, **settings: Any) -> Any:
    if reason := obstacle(joint):
        parts = min_cut_rematerialization_partition(joint, examples, num_fwd_outputs=num_fwd_outputs, **settings)
        for part in parts:
            part.meta["obstacle"] = reason
        return parts
    return as_modules(CompiledGraph(joint, num_fwd_outputs))


def _compile_part(module: fx.GraphModule, examples: Sequence[Any]) -> Callable[[list[Any]], Any]:
    reason = module.meta.get("obstacle")
    return _boxed(_left_to_pytorch(module, reason) if reason else module.forward)
