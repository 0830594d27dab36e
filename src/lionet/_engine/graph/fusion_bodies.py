"""Translate a fusion group into loop bodies."""

import functools
from collections.abc import Container

from lionet._engine.core import Shape, Symbol
from lionet._engine.core.layout import broadcast_strides, dense_strides, order_of
from lionet._engine.graph.fusion import FusionGroup, FusionGroups
from lionet._engine.graph.loop_body import Access, Compute, Fusion, Instruction, LoopBody, RootOutput, Store
from lionet._engine.graph.sparsity import is_sparse
from lionet._engine.ops.elementwise import Copy, Elementwise, Iota
from lionet._engine.ops.reductions import Reduce

_access = functools.lru_cache(maxsize=1024)(Access)  # shared ones are quicker to make and to compare


def describe(
    group: FusionGroup, fused: FusionGroups, needed: Container[Symbol], invariant: Container[Symbol], *, in_loop: bool
) -> tuple[Fusion, list[tuple[Symbol, int]]]:
    """A group's fusion, and for each of its slots a symbol with memory and an offset into it, in elements.

    `needed` are the symbols that are read outside their own group. `invariant` ones seldom change.
    """
    slots: list[tuple[Symbol, int]] = []
    operands, is_invariant, sparse = [], [], []
    for symbol in group.root.inputs if group.root else ():
        body = _BodyBuilder(symbol.shape, fused, slots)
        body.step_for(symbol)
        operands.append(LoopBody(symbol.shape, tuple(body.steps)))
        is_invariant.append(symbol in invariant)
        sparse.append(is_sparse(symbol))

    body = _BodyBuilder(group.domain.shape, fused, slots)
    stores, outputs = [], []
    if group.root:
        must_store = not fused.backend.takes_epilogue(group.root)
        for index, output in enumerate(group.root.outputs):
            if output.shape == body.shape:
                step = body.define(output, RootOutput(index, output.dtype))
                if output in needed or must_store:
                    stores.append(Store(step, body.access(output)))
            if must_store:
                target = _BodyBuilder(output.shape, fused, slots).access(output)
                outputs.append(LoopBody(output.shape, (RootOutput(0, output.dtype),)).stored_to(target))
    for node in group.members:
        (output,) = node.outputs
        if isinstance(node.op, Reduce):
            stores.append(Store(body.step_for(node.inputs[0]), body.access(output), node.op))
        else:
            step = body.compute(output)
            if output in needed:
                stores.append(Store(step, body.access(output)))

    epilogue = LoopBody(group.domain.shape, tuple(body.steps), tuple(stores))
    order = order_of(fused.layouts.strides(group.domain))
    op = group.root.op if group.root else None
    is_native = group.root is None or fused.backend.is_native(group.root)
    fusion = Fusion(
        op,
        tuple(operands),
        epilogue,
        order,
        len(slots),
        is_native,
        tuple(is_invariant),
        in_loop,
        tuple(outputs),
        group.in_place,
        tuple(sparse),
    )
    return fusion, slots


class _BodyBuilder:
    def __init__(self, shape: Shape, fused: FusionGroups, slots: list[tuple[Symbol, int]]) -> None:
        self.shape = shape
        self.fused = fused
        self.slots = slots
        self.steps: list[Instruction] = []
        self.known: dict[Symbol, int] = {}

    def define(self, symbol: Symbol, step: Instruction) -> int:
        self.known[symbol] = len(self.steps)
        self.steps.append(step)
        return self.known[symbol]

    def access(self, symbol: Symbol) -> Access:
        layouts = self.fused.layouts
        strides, offset = layouts.of[symbol]
        place = layouts.base(symbol), offset
        if place not in self.slots:
            self.slots.append(place)
        return _access(self.slots.index(place), symbol.dtype, broadcast_strides(strides, len(self.shape)))

    def step_for(self, symbol: Symbol) -> int:
        if symbol in self.known:
            return self.known[symbol]
        return self.compute(symbol) if symbol in self.fused.inlined else self.define(symbol, self.access(symbol))

    def compute(self, symbol: Symbol) -> int:
        node = symbol.node
        assert node is not None and isinstance(node.op, Elementwise)
        if isinstance(node.op, Iota):
            return self.define(symbol, Access(None, symbol.dtype, dense_strides(symbol.shape)))
        inputs = tuple(map(self.step_for, node.inputs))
        return self.define(symbol, Compute(Copy() if isinstance(node.op, Copy) else node.op, inputs, symbol.dtype))
