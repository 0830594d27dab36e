"""Operator fusion: gather the nodes that are not inlined into groups, each of which is one pass over memory.

The fusion rule (`_can_join`): an element-wise op or a reduction joins a group that computes or loads one of its
inputs, if it runs over the same shape in the same layout, the group's root takes an epilogue, and no cycle results.
Any other op, such as a GEMM or a convolution, is the root of a new group.
"""

import itertools
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from lionet._engine.core import Graph, Node, Symbol
from lionet._engine.core.layout import order_of
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.layouts import Layouts
from lionet._engine.ops.elementwise import Elementwise
from lionet._engine.ops.reductions import Reduce
from lionet._engine.ops.views import View

MAX_MEMBERS = 16
SIBLING_WINDOW = 8  # how many groups back to look for one that loads the same tensor


@dataclass(eq=False)
class FusionGroup:
    """An optional root, then an epilogue of element-wise ops and reductions that run over the shape of `domain`."""

    index: int
    domain: Symbol
    root: Node | None = None
    members: list[Node] = field(default_factory=list)
    operands: dict[Symbol, None] = field(default_factory=dict)  # stored symbols that the root reads
    loads: dict[Symbol, None] = field(default_factory=dict)  # those that the members read from other groups
    after: dict["FusionGroup", None] = field(default_factory=dict)  # the groups that must run first
    ancestors: int = 0  # a bit for each group that must run first, however indirectly
    has_successors: bool = False
    in_place: bool = False  # whether the root's result takes the memory of its first input

    @property
    def nodes(self) -> list[Node]:
        return [self.root, *self.members] if self.root else self.members

    @property
    def reads(self) -> list[Symbol]:
        return [*self.operands, *self.loads]

    def follows(self, other: "FusionGroup") -> bool:
        return bool(self.ancestors >> other.index & 1)


class FusionGroups:
    def __init__(
        self, graph: Graph, layouts: Layouts, inlined: set[Symbol], backend: Backend, late: Container[Symbol] = ()
    ) -> None:
        """`late` are the symbols of a plan's second stage, which share no group with the others."""
        self._late = late
        self.layouts = layouts
        self.inlined = inlined
        self.backend = backend
        self.groups: list[FusionGroup] = []
        self.producer_of: dict[Symbol, FusionGroup] = {}  # the group that computes each stored symbol
        self._last_effect: list[FusionGroup] = []
        for node in graph.nodes:
            if not isinstance(node.op, View) and node.outputs[0] not in inlined:
                self.add(node)

    def add(self, node: Node, *, alone: bool = False) -> FusionGroup:
        leaves = dict.fromkeys(self._stored_leaves(node.inputs))
        is_root = not isinstance(node.op, Elementwise | Reduce) or not self.backend.is_native(node)
        domain = node.inputs[0] if isinstance(node.op, Reduce) and not is_root else node.outputs[0]
        group = None if is_root or alone else self._group_to_join(node, domain, leaves)
        if group is None:
            group = FusionGroup(len(self.groups), domain)
            self.groups.append(group)
        if is_root:
            group.root, group.operands = node, leaves
        else:
            group.members.append(node)
            group.loads.update((leaf, None) for leaf in leaves if self.producer_of.get(leaf) is not group)
        self.producer_of.update(dict.fromkeys(node.outputs, group))
        self.order(self._producers(leaves), group)
        if node.op.has_effects:
            self.order(self._last_effect, group)
            self._last_effect = [group]
        return group

    def order(self, earlier: Iterable[FusionGroup], later: FusionGroup) -> None:
        """Make `later` run after each of `earlier`, none of which may follow it."""
        known = later.ancestors
        for group in earlier:
            if group is not later:
                later.after[group] = None
                group.has_successors = True
                later.ancestors |= group.ancestors | 1 << group.index
        if later.has_successors and later.ancestors != known:
            for group in self.groups:
                if group.ancestors >> later.index & 1:
                    group.ancestors |= later.ancestors

    def _stored_leaves(self, symbols: Iterable[Symbol]) -> Iterator[Symbol]:
        for symbol in dict.fromkeys(symbols):
            if symbol in self.inlined and symbol.node:
                yield from self._stored_leaves(symbol.node.inputs)
            else:
                yield symbol

    def _producers(self, symbols: Iterable[Symbol]) -> list[FusionGroup]:
        bases = map(self.layouts.base, symbols)
        return [self.producer_of[base] for base in bases if base in self.producer_of]

    def _group_to_join(self, node: Node, domain: Symbol, leaves: dict[Symbol, None]) -> FusionGroup | None:
        """A group that has one of the node's inputs in registers, because it computes it or loads it."""
        alike = [leaf for leaf in leaves if self.layouts.lie_alike(leaf, domain)]
        producers = sorted(
            {self.producer_of[leaf] for leaf in alike if leaf in self.producer_of}, key=lambda group: -group.index
        )
        bases = set(map(self.layouts.base, alike))
        recent = self.groups[: -SIBLING_WINDOW - 1 : -1] if bases else []
        readers = (group for group in recent if not bases.isdisjoint(map(self.layouts.base, group.loads)))
        # An earlier producer is skipped: joining its group would delay that until the later ones have run.
        candidates = itertools.chain(producers[:1], readers)
        return next((group for group in candidates if self._can_join(group, node, domain, leaves)), None)

    def _can_join(self, group: FusionGroup, node: Node, domain: Symbol, leaves: dict[Symbol, None]) -> bool:
        if len(group.members) >= MAX_MEMBERS or not self.layouts.lie_alike(group.domain, domain):
            return False
        if (node.outputs[0] in self._late) != (group.nodes[0].outputs[0] in self._late):
            return False
        if group.root and not self.backend.takes_epilogue(group.root):
            return False
        if isinstance(node.op, Reduce) and not self._can_reduce(group, node.op.axes):
            return False
        for leaf in leaves:
            producer = self.producer_of.get(self.layouts.base(leaf))
            if producer is group:
                is_in_registers = leaf in self.producer_of and not (leaf.node and isinstance(leaf.node.op, Reduce))
                if not is_in_registers:
                    return False
            elif producer and producer.follows(group):
                return False
        return True

    def _can_reduce(self, group: FusionGroup, axes: tuple[int, ...]) -> bool:
        if any(isinstance(member.op, Reduce) and member.op.axes != axes for member in group.members):
            return False
        order = order_of(self.layouts.strides(group.domain))
        return group.root is None or self.backend.takes_reduction(group.root, axes, order)
