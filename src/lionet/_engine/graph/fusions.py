"""Writing a group out as formulas."""

from collections.abc import Container

from lionet._engine.core.ir import Symbol
from lionet._engine.core.layout import broadcast_strides, dense_strides, order_of
from lionet._engine.core.value import Shape
from lionet._engine.graph.formula import Access, Apply, Formula, Fusion, Given, Step, Store
from lionet._engine.graph.groups import Group, Grouping
from lionet._engine.ops.elementwise import Copy, Elementwise, Position
from lionet._engine.ops.reductions import Reduce


def describe(
    group: Group, grouping: Grouping, needed: Container[Symbol], steady: Container[Symbol]
) -> tuple[Fusion, list[tuple[Symbol, int]]]:
    """A group's fusion, and for each of its slots a symbol with memory and an offset into it, in elements.

    `needed` are the symbols that are read outside their own group. `steady` ones seldom change.
    """
    slots: dict[tuple[Symbol, int], int] = {}
    operands, is_steady = [], []
    for symbol in group.anchor.inputs if group.anchor else ():
        writer = _Writer(symbol.shape, grouping, slots)
        writer.step_for(symbol)
        operands.append(Formula(symbol.shape, tuple(writer.steps)))
        is_steady.append(symbol in steady)

    writer = _Writer(group.domain.shape, grouping, slots)
    stores = []
    if group.anchor:
        must_store = not grouping.backend.takes_epilogue(group.anchor)
        for index, output in enumerate(group.anchor.outputs):
            step = writer.define(output, Given(index, output.dtype))
            if output in needed or must_store:
                stores.append(Store(step, writer.access(output)))
    for node in group.members:
        (output,) = node.outputs
        if isinstance(node.op, Reduce):
            stores.append(Store(writer.step_for(node.inputs[0]), writer.access(output), node.op))
        else:
            step = writer.compute(output)
            if output in needed:
                stores.append(Store(step, writer.access(output)))

    epilogue = Formula(group.domain.shape, tuple(writer.steps), tuple(stores))
    order = order_of(grouping.layouts.strides(group.domain))
    op = group.anchor.op if group.anchor else None
    is_native = group.anchor is None or grouping.backend.is_native(group.anchor)
    return Fusion(op, tuple(operands), epilogue, order, len(slots), is_native, tuple(is_steady)), list(slots)


class _Writer:
    def __init__(self, shape: Shape, grouping: Grouping, slots: dict[tuple[Symbol, int], int]) -> None:
        self.shape = shape
        self.grouping = grouping
        self.slots = slots
        self.steps: list[Step] = []
        self.known: dict[Symbol, int] = {}

    def define(self, symbol: Symbol, step: Step) -> int:
        self.known[symbol] = len(self.steps)
        self.steps.append(step)
        return self.known[symbol]

    def access(self, symbol: Symbol) -> Access:
        layouts = self.grouping.layouts
        strides, offset = layouts.of[symbol]
        slot = self.slots.setdefault((layouts.root(symbol), offset), len(self.slots))
        return Access(slot, symbol.dtype, broadcast_strides(strides, len(self.shape)))

    def step_for(self, symbol: Symbol) -> int:
        if symbol in self.known:
            return self.known[symbol]
        return self.compute(symbol) if symbol in self.grouping.floating else self.define(symbol, self.access(symbol))

    def compute(self, symbol: Symbol) -> int:
        node = symbol.node
        assert node is not None and isinstance(node.op, Elementwise)
        if isinstance(node.op, Position):
            return self.define(symbol, Access(None, symbol.dtype, dense_strides(symbol.shape)))
        inputs = tuple(self.step_for(each) for each in node.inputs)
        return self.define(symbol, Apply(Copy() if isinstance(node.op, Copy) else node.op, inputs, symbol.dtype))
