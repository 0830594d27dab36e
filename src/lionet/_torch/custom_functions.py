"""`torch.autograd.Function`s, whose `backward` is traced too and becomes their gradient in Lionet."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.autograd.function import FunctionCtx, _is_setup_context_defined, _SingleLevelFunction
from torch.utils.checkpoint import CheckpointFunction

from lionet._autograd import custom_grad
from lionet._compile.observer import unobserved
from lionet._engine.core import Tensor
from lionet._host.errors import UnsupportedError
from lionet._torch.interpreter import Interpreter, needed_nodes
from lionet._torch.tracer import Tracer


class _Context(FunctionCtx):  # type: ignore[misc]
    to_save: Sequence[Any] = ()
    non_differentiable: Sequence[torch.Tensor] = ()
    dirty_tensors: Sequence[torch.Tensor] = ()

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(map(_is_differentiable, args))

    @property
    def saved_tensors(self) -> Any:
        return self.to_save


class _CustomGradient:
    """A node that passes on the results of `forward`, with the traced `backward` as their gradient."""

    __name__ = "autograd.Function"

    def __init__(self, backward: Interpreter) -> None:
        self._backward = backward

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], saved: Sequence[Any]) -> Any:
        def backward(*dys: Tensor) -> list[Any]:
            with unobserved():  # `ln.compile` would take FX's native code for the user's, and capture at each call
                return self._backward([*dys, *saved], outputs[0].device)

        return custom_grad(lambda *_: (tuple(outputs), backward))(*inputs)


@contextmanager
def tracing_custom_functions(tracer: Tracer) -> Iterator[None]:
    """PyTorch has no hook for these, so the `apply` that `Function.apply` calls is replaced meanwhile.

    That reaches a method that was bound earlier too, as in `swish = Swish.apply`. Other threads get the original.
    """
    original, thread = vars(torch._C._FunctionBase)["apply"], threading.get_ident()

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread or torch._C._are_functorch_transforms_active():
            return original(function, *args, **kwargs)
        if function is CheckpointFunction:  # `memory_limit` does that
            return args[0](*args[2:])
        return _traced_call(tracer, function, args, kwargs)

    with mock.patch.object(_SingleLevelFunction, "apply", classmethod(apply)):
        yield


def _is_differentiable(item: object) -> bool:
    return isinstance(item, torch.Tensor) and item.is_floating_point()


def _traced_call(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    has_setup = _is_setup_context_defined(function.setup_context)
    ctx = _Context(args)
    inputs = tracer.node_of([each for each in args if _is_differentiable(each)])
    with torch.no_grad():
        result = function.forward(*args, **kwargs) if has_setup else function.forward(ctx, *args, **kwargs)
        if has_setup:
            function.setup_context(ctx, args, result)
    results = list(result) if isinstance(result, tuple) else [result]
    places = [
        place
        for place, y in enumerate(results)
        if _is_differentiable(y) and not any(y is each for each in ctx.non_differentiable)
    ]
    if not (torch.is_grad_enabled() and inputs and places):
        return result
    if ctx.dirty_tensors:
        raise UnsupportedError(f"{function.__name__} writes to its input, which an autograd.Function cannot do here")

    outputs = tracer.node_of([results[place] for place in places])
    backward, saved = _traced_backward(tracer, function, ctx, results, places)
    fresh = [tracer.untraced_like(results[place]) for place in places]
    tracer.record(_CustomGradient(backward), (inputs, outputs, saved), {}, fresh)
    for place, y in zip(places, fresh, strict=True):
        results[place] = y
    return tuple(results) if isinstance(result, tuple) else results[0]


def _traced_backward(
    tracer: Tracer, function: Any, ctx: _Context, results: list[Any], places: list[int]
) -> tuple[Interpreter, list[fx.Node]]:
    """It takes a gradient for each result at `places`, and then the nodes of the forward pass that it uses."""
    older = set(tracer.graph.nodes)
    seeds = [torch.zeros_like(y) if isinstance(y, torch.Tensor) else None for y in results]
    seed_nodes = tracer.node_of([seeds[place] for place in places])
    returned = function.backward(ctx, *seeds)
    gradients = returned if isinstance(returned, tuple) else (returned,)
    outputs = tracer.node_of([dx for dx, is_input in zip(gradients, ctx.needs_input_grad, strict=False) if is_input])

    older.update(tracer.externals, tracer.size_nodes.values())
    needed = needed_nodes(tracer.graph, outputs, stop=[*older, *seed_nodes])
    saved = [node for node in needed if node in older]
    graph = fx.Graph(tracer.graph.owning_module)
    copies = {node: graph.placeholder(node.name) for node in (*seed_nodes, *saved)}
    for node, placeholder in copies.items():
        placeholder.meta.update(node.meta)
    for node in needed:
        if node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return Interpreter(graph, [copies.get(node) for node in outputs]), saved
