"""Functionalisation: the pure twins of operators that write, and the inverses of views."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from lionet._torch.operators.registry import Operator

aten = torch.ops.aten

_RESHAPES = (aten.view, aten.squeeze, aten.unsqueeze, aten.alias, aten._reshape_alias)
_TWIN_NAMES = {"__iand__": "__and__", "__ior__": "__or__", "__ixor__": "__xor__"}
_TWIN_NAMES |= {"__ilshift__": "__lshift__", "__irshift__": "__rshift__"}


class View(NamedTuple):
    """How a tensor comes from its parent: `op(parent, *args, **kwargs)`, or an item of that."""

    parent: "Traced"
    op: Operator
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    item: int | None
    no_grad: bool

    def of(self, parent: torch.Tensor) -> torch.Tensor:
        result = self.op(parent, *self.args, **self.kwargs)
        return result if self.item is None else result[self.item]

    def inverse(self, parent: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """A copy of `parent` with `value` in the place of this view."""
        packet = self.op.overloadpacket
        if packet in _RESHAPES:
            return value.reshape(parent.shape)
        if packet in (aten.t, aten.transpose):
            return self.of(value)
        if packet in (aten.slice, aten.select, aten.diagonal):
            return getattr(aten, f"{packet.__name__}_scatter")(parent, value, *self.args, **self.kwargs)
        places = self.of(torch.arange(parent.numel()).view(parent.shape))
        return parent.flatten().index_put((places,), value).view(parent.shape)


@dataclass(eq=False)
class Traced:
    """A tensor of the traced code, and the node that has its present value."""

    example: torch.Tensor  # a fake tensor
    storage: int
    node: fx.Node
    view: View | None = None
    parent_node: fx.Node | None = None  # that `node` was computed from; a write since then makes it stale


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two real tensors certainly share an element. Strided ones, such as columns, may only interleave."""
    if not all(x.layout == torch.strided and x.numel() for x in (a, b)) or storage_of(a) != storage_of(b):
        return False
    first, second = sorted((a, b), key=torch.Tensor.const_data_ptr)
    gap = second.const_data_ptr() - first.const_data_ptr()
    return bool(gap == 0 or (first.is_contiguous() and gap < first.nbytes))


def written_arguments(op: Operator) -> list[tuple[int, str]]:
    """The place and the name of each."""
    arguments = enumerate(op._schema.arguments)
    return [(place, each.name) for place, each in arguments if each.alias_info and each.alias_info.is_write]


@functools.cache
def pure_twin(op: Operator) -> Operator | None:
    """The operator that returns what `op` writes. New values of arguments are its last results."""
    name = op.overloadpacket.__name__
    stem = _TWIN_NAMES.get(name, name.removesuffix("_"))
    namespace = getattr(torch.ops, op.namespace)
    for packet in filter(None, (getattr(namespace, each, None) for each in (f"{stem}_functional", stem))):
        for twin in (getattr(packet, each) for each in packet.overloads()):
            if not twin._schema.is_mutable and _inputs(twin) == _inputs(op):
                return twin
    return None


def _inputs(op: Operator) -> list[str]:
    """The types of the arguments, but for outputs and the options of a new tensor, which an `out` variant lacks."""
    options = ("dtype", "layout", "device", "pin_memory")
    arguments = op._schema.arguments
    return [str(each.type) for each in arguments if not each.is_out and not (each.kwarg_only and each.name in options)]
