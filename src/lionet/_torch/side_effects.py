"""What a traced call has done to the attributes of its module. No fake tensor may stay there."""

import copy
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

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


class TensorNotKept:
    """Stands where `forward` has left a tensor, so that nobody takes an older value for that one."""

    __slots__ = ()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedError(
            "forward has left a tensor here, which the graph of a PyTorch module cannot do: return it instead"
        )

    __array__ = __bool__ = __float__ = __add__ = __radd__ = __mul__ = __rmul__ = item = _refuse

    def __repr__(self) -> str:
        return "<a tensor that ln.from_torch has not kept>"

    def __reduce__(self) -> str:
        return "NOT_KEPT"


NOT_KEPT = TensorNotKept()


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


@contextmanager
def marking_lost_tensors(
    tracer: Tracer, module: torch.nn.Module, sources: ModuleSources, state: Collection[int]
) -> Iterator[set[tuple[int, str]]]:
    """Gives the public attributes that hold something traced, each as the id of a submodule and a name.

    After the block, each place that had a computed tensor gets `NOT_KEPT`, in the module or outside it.
    """
    attributes = [(part, name, x) for part in module.modules() for name, x in vars(part).items()]
    weights = {id(x) for part, name, x in attributes if _is_computed_weight(part, name)}
    marks = [
        (change.put, _marked(change.new))
        for change in sources.changes()
        if id(change.new) not in weights
        and any(id(x) not in state and not _is_constant(tracer, x) for x in _traced_in(change.new))
        and not _has_same_marks(change.old, _marked(change.new))  # another container would outdate the other traces
    ]
    public = [
        each for each in attributes if each[1][0] != "_" and isinstance(each[2], FakeTensor | list | tuple | dict)
    ]
    yield {(id(part), name) for part, name, x in public if _traced_in(x)}
    for put, marked in marks:
        put(marked)
    for part in module.modules() if marks else ():  # PyTorch allows nothing else there
        part._buffers.update({name: None for name, x in part._buffers.items() if x is NOT_KEPT})


def _has_same_marks(old: Any, new: Any) -> bool:
    return is_marked(old) and (not isinstance(old, list) or (isinstance(new, deque | list) and len(old) == len(new)))


def is_marked(item: object) -> bool:
    return any(each is NOT_KEPT for each in _objects_in(item))


def _marked(item: Any) -> Any:
    if not isinstance(item, list | deque | dict):
        return NOT_KEPT
    marked = copy.copy(item)
    for key, part in item.items() if isinstance(item, dict) else enumerate(item):
        marked[key] = NOT_KEPT if _traced_in(part) else part
    return marked


def _is_computed_weight(module: torch.nn.Module, name: str) -> bool:
    """As by `weight_norm`, `spectral_norm` or `prune`, in an RNN too. Models ask it for its shape and its type."""
    return name == "_flat_weights" or f"{name}_g" in module._parameters or f"{name}_orig" in module._parameters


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
