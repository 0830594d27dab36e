"""What a traced call has done to the attributes of its module. No fake tensor may stay there."""

import weakref
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor

from lionet._compile.guards import Change
from lionet._compile.trees import held_items
from lionet._host.errors import UnsupportedError
from lionet._torch import trees
from lionet._torch.interpreter import needed_nodes
from lionet._torch.sizes import SYMBOLIC_NUMBERS
from lionet._torch.sources import ModuleSources
from lionet._torch.tracer import Tracer

Call = Callable[[ModuleSources], Any]


def undo(changes: Sequence[Change]) -> None:
    for change in changes:
        change.undo()


def settle(
    tracer: Tracer, module: torch.nn.Module, sources: ModuleSources, state: Collection[int], call: Call
) -> str | None:
    """Keep or undo each change, and describe one that was kept. `state` has the ids of the parameters and buffers.

    Python's values stay as the call left them. Constant tensors are a cache, without which each call is like the
    first. Other tensors are forgotten, once another `call` has shown that it does not use them.
    """
    changes = sources.changes()
    for change in changes:
        if any(isinstance(item, torch.nn.Module) for item in _objects_in(change.new)):
            raise UnsupportedError(f"the model sets {change.label} while it runs: call it once before from_torch")
    kept = {change.label: [x for x in _traced_in(change.new) if id(x) not in state] for change in changes}
    is_cache = any(_is_constant(tracer, x) for items in kept.values() for x in items)
    if any(kept.values()) and sources.iterator:
        raise UnsupportedError(
            f"the model keeps a tensor in {next(filter(kept.get, kept))} and also uses the iterator "
            f"{sources.iterator}: pass it the iterator's items instead"
        )
    if any(kept.values()) and (carried := _carried(tracer, module, kept, call, is_cache=is_cache)):
        raise UnsupportedError(
            f"the model carries {carried[0]} from one call to the next. Make it a buffer with register_buffer, or "
            "pass it in and return it."
        )
    staying = [] if is_cache else list(filter(_can_stay, changes))
    undo([change for change in changes if is_cache or not _can_stay(change)])
    return str(staying[0]) if staying else None


def _carried(
    tracer: Tracer, module: torch.nn.Module, kept: dict[str, list[Any]], call: Call, *, is_cache: bool
) -> list[str]:
    """The attributes through which a second call depends on the first. That call leaves nothing in the graph."""
    before = {label: tracer.node_of(items) for label, items in kept.items()}
    sources, older = ModuleSources(module), set(tracer.graph.nodes)

    def used_by(items: Any) -> list[fx.Node]:
        return needed_nodes(tracer.graph, items, stop=older)

    try:
        used = used_by(tracer.node_of(_traced_in(call(sources))))
        changes = sources.changes()
        after = kept | {change.label: _traced_in(change.new) for change in changes}
        carried = [change.label for change in changes if (is_cache and _can_stay(change)) or _grows(change)]
    finally:
        undo(sources.changes())
    for label, nodes in before.items():
        renewed = [node for node in tracer.node_of(after[label]) if node not in older]
        tensors = [node for node, x in zip(nodes, kept[label], strict=True) if isinstance(x, FakeTensor)]
        if any(node in used_by(renewed) or (node in used and not tracer.is_constant(node)) for node in tensors):
            carried.append(label)
    for node in reversed([node for node in tracer.graph.nodes if node not in older]):
        tracer.graph.erase_node(node)
        tracer.externals.pop(node, None)
    return carried


def attributes_with_tensors(module: torch.nn.Module) -> set[tuple[int, str]]:
    """The public ones that hold something traced, each as the id of a submodule and a name."""
    attributes = ((id(part), name, item) for part in module.modules() for name, item in vars(part).items())
    kinds = (FakeTensor, list, tuple, dict)
    return {(at, name) for at, name, x in attributes if name[0] != "_" and isinstance(x, kinds) and _traced_in(x)}


def _is_constant(tracer: Tracer, item: Any) -> bool:
    return isinstance(item, SYMBOLIC_NUMBERS) or tracer.is_constant(tracer.node_of(item))


def _grows(change: Change) -> bool:
    """Whether a list has collected more tensors, which a later call could count or read."""
    return isinstance(change.old, list) and len(_traced_in(change.new)) > len(_traced_in(change.old))


def _can_stay(change: Change) -> bool:
    """A weak reference may be to a fake tensor, as those of `nn.LSTM` to its weights are."""
    return not _traced_in(change.new) and not any(isinstance(item, weakref.ref) for item in _objects_in(change.new))


def _traced_in(item: object) -> list[Any]:
    trees.flatten(list(item) if isinstance(item, deque) else item, leaves := list[Any]())
    return [each for each in leaves if isinstance(each, (FakeTensor, *SYMBOLIC_NUMBERS))]


def _objects_in(item: object) -> list[object]:
    return list(held_items(trees.flatten(item, [])))
