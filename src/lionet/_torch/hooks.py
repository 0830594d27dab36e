"""Lionet's forward hooks on the parts of a converted model, as nodes of the whole model's graph."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from lionet._engine.core import Tensor
from lionet._engine.core.context import context
from lionet._host.errors import UnsupportedError
from lionet._layers import hooks
from lionet._torch import trees
from lionet._torch.tracer import Tracer


class HookedPart(NamedTuple):
    layer: Any
    module: torch.nn.Module
    is_before: bool  # whether this is for its pre-hooks


class _HookCall:
    """A node that calls whichever hooks the layer has by then, and gives the tensors that they return."""

    __name__ = "hook"
    has_effects = True

    def __init__(self, part: HookedPart, structure: Hashable) -> None:
        self._part, self._structure = part, structure

    def __call__(self, leaves: Sequence[Any]) -> list[Any]:
        if context.recorder is not None:
            context.recorder.effects.append("it calls a hook on a part of a PyTorch module")
        (layer, _, is_before), given = self._part, trees.unflatten(self._structure, iter(leaves))
        before, after = hooks.hooks_of(layer)
        old = given if is_before else given[2]
        new = hooks.run_pre_hooks(before, layer, *given) if is_before else hooks.run_hooks(after, layer, *given)
        if _specs(new) != _specs(old):
            raise UnsupportedError("a hook on a part of a PyTorch module must keep the shapes and types of its tensors")
        trees.flatten(new, results := list[Any]())
        return results


def _specs(item: object) -> object:
    structure = trees.flatten(item, leaves := list[Any]())
    return structure, [(x.shape, x.dtype) for x in leaves if isinstance(x, Tensor)]


def _trace_hook(tracer: Tracer, part: HookedPart, module: torch.nn.Module, *given: Any) -> Any:
    """`given` are the arguments, the keyword arguments, and after the call its result."""
    structure = trees.flatten(given, leaves := list[Any]())
    replaced = trees.flatten(given if part.is_before else given[2], results := list[Any]())
    results = [tracer.untraced_like(x) if isinstance(x, torch.Tensor) else x for x in results]
    tracer.record(_HookCall(part, structure), (leaves,), {}, results)
    return trees.unflatten(replaced, iter(results))


@contextmanager
def tracing_hooks(tracer: Tracer, parts: Sequence[HookedPart]) -> Iterator[None]:
    with ExitStack() as stack:
        for part in parts:
            register = part.module.register_forward_pre_hook if part.is_before else part.module.register_forward_hook
            stack.enter_context(register(partial(_trace_hook, tracer, part), with_kwargs=True))
        yield
