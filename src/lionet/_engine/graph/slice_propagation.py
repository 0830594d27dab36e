"""Slice propagation: compute only those rows of a matmul, and of the work around it, that a slice goes on to use.

A classifier that reads one token of its last block needs no others after that block's attention. The slice moves up
through the ops that work row by row. Its gradient is zero in all other rows, and those zeros move down in the same way.
They stay zero even where the full computation would multiply them by a NaN or infinity. Other zeros may not do that, so
padding that is no gradient is computed in full.
"""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lionet._engine.core import Graph, Node, Spec, Symbol
from lionet._engine.core.dispatch import infer
from lionet._engine.core.op import Op
from lionet._engine.graph.bands import Band, input_bands, narrowed_op, result_band
from lionet._engine.graph.slice_gradients import is_filled
from lionet._engine.graph.stages import dependents
from lionet._engine.ops.arithmetic import Add, Divide, Multiply, Negative, ReluGrad, Subtract
from lionet._engine.ops.elementwise import Cast, Copy, Where
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.reductions import Sum
from lionet._engine.ops.views import Broadcast, Overwrite, Reshape, Slice, Transpose

MAX_SHARE = 0.25  # of its axis, for a slice to be propagated
MIN_SAVED_FLOPS = 1 << 26  # fewer would not pay for the padding and the smaller kernels


class _Narrowing(NamedTuple):
    result: Band | None  # what is computed; None for all, as of a sum along the band's axis
    inputs: Sequence[Band | None]  # what is read of each


def propagate_slices(graph: Graph, tangents: Iterable[Symbol] = ()) -> bool:
    """Rewrite a simplified graph if that pays, and tell whether it did. It then needs to be simplified again.

    If another framework has derived the graph's backward pass, `tangents` are the arguments that it starts from.
    """
    slices = {node: band for node in graph.nodes if isinstance(node.op, Slice) and (band := _band_of(node, node.op))}
    if not slices:
        return False
    supports, narrowings = _propagate_zeros(graph, dependents(graph, set(tangents)))
    _propagate_uses(graph, slices, narrowings)
    saved = sum(node.op.flops(node.inputs, node.outputs) for node in narrowings if isinstance(node.op, MatMul))
    if saved < MIN_SAVED_FLOPS:
        return False
    _Rewriter(graph, supports).rewrite(slices, narrowings)
    return True


def _band_of(node: Node, op: Slice | Overwrite) -> Band | None:
    """If it takes a few whole rows."""
    band = Band.of(op.region, node.inputs[0].shape)
    return band if band and band.axis < -1 and len(band.taken) <= MAX_SHARE * band.length else None


def _propagate_zeros(graph: Graph, gradients: Container[Symbol]) -> tuple[dict[Symbol, Band], dict[Node, _Narrowing]]:
    """The *support* of each tensor that is zero outside a band, and the nodes that those let be narrowed."""
    supports: dict[Symbol, Band] = {}
    narrowings: dict[Node, _Narrowing] = {}
    for node in graph.nodes:
        if isinstance(node.op, Overwrite):
            (base, patch), band = node.inputs, _band_of(node, node.op)
            if band and (node.op.is_gradient or patch in gradients) and is_filled(graph, base, 0):
                supports[node.outputs[0]] = band
        elif supports and (narrowing := _narrowed_by_zeros(graph, node, supports)):
            narrowings[node] = narrowing
            if narrowing.result:
                supports[node.outputs[0]] = narrowing.result
    return supports, narrowings


def _narrowed_by_zeros(graph: Graph, node: Node, supports: dict[Symbol, Band]) -> _Narrowing | None:
    op, inputs = node.op, node.inputs
    for place, x in enumerate(inputs):
        if (band := supports.get(x)) is None:
            continue
        if isinstance(op, Sum) and x.ndim + band.axis in op.axes:
            return _Narrowing(None, [band])
        if isinstance(op, MatMul) and band.axis == -1 - place:  # along K
            return _Narrowing(None, [band._replace(axis=-1), band._replace(axis=-2)])
        if isinstance(op, Add | Subtract | Where):
            keeps_zeros = all(supports.get(term) == band or is_filled(graph, term, 0) for term in inputs[-2:])
        elif isinstance(op, Divide | ReluGrad):
            keeps_zeros = place == 0
        else:
            keeps_zeros = isinstance(op, Multiply | MatMul | Sum | Negative | Cast | Copy | Reshape | Transpose)
        if keeps_zeros and (result := result_band(node, x, band)) and (bands := input_bands(node, result)):
            return _Narrowing(result, bands)
    return None


def _propagate_uses(graph: Graph, slices: dict[Node, Band], narrowings: dict[Node, _Narrowing]) -> None:
    """Add the nodes of whose result all readers use the same band."""
    used: dict[Symbol, Band | None] = dict.fromkeys(graph.results)
    for node in reversed(graph.nodes):
        band = used.get(node.outputs[0]) if len(node.outputs) == 1 else None
        if band and node not in narrowings and (bands := input_bands(node, band)):
            narrowings[node] = _Narrowing(band, bands)
        if node in narrowings or node in slices:
            read = narrowings[node].inputs if node in narrowings else [slices[node]]
            for x, part in zip(node.inputs, read, strict=True):
                used[x] = part if used.get(x, part) == part else None
        else:
            used.update(dict.fromkeys(node.inputs))


class _Rewriter:
    """A symbol that something still reads whole keeps its identity, so the other nodes stay as they are."""

    def __init__(self, graph: Graph, supports: dict[Symbol, Band]) -> None:
        self._graph, self._supports = graph, supports
        self._parts: dict[tuple[Symbol, Band], Symbol] = {}
        self._nodes: list[Node] = []
        self._scope = ""

    def rewrite(self, slices: dict[Node, Band], narrowings: dict[Node, _Narrowing]) -> None:
        for node in self._graph.nodes:
            self._scope = node.scope
            if node in narrowings:
                self._narrow(node, narrowings[node])
            elif node in slices:
                self._define(node.outputs[0], self._part(node.inputs[0], slices[node]))
            else:
                self._nodes.append(node)
                if isinstance(node.op, Overwrite) and node.outputs[0] in self._supports:
                    self._parts[node.outputs[0], self._supports[node.outputs[0]]] = node.inputs[1]
        self._graph.nodes = self._nodes

    def _narrow(self, node: Node, narrowing: _Narrowing) -> None:
        (whole,), band = node.outputs, narrowing.result
        inputs = map(self._part, node.inputs, narrowing.inputs)
        if band is None:
            self._define(whole, self._add(node.op, *inputs))
            return
        self._parts[whole, band] = part = self._add(narrowed_op(node, band), *inputs)
        if whole in self._supports:
            shape, region = band.split(whole.shape)
            zeros = self._add(Broadcast(shape), self._zero_like(whole))
            self._define(whole, self._add(Overwrite(region), zeros, self._add(Reshape(tuple(map(len, region))), part)))

    def _part(self, x: Symbol, band: Band | None) -> Symbol:
        if band is None:
            return x
        if (x, band) not in self._parts:
            shape, region = band.split(x.shape)
            cut = self._add(Slice(region), self._add(Reshape(shape), x))
            self._parts[x, band] = self._add(Reshape(band.narrow_shape(x.shape)), cut)
        return self._parts[x, band]

    def _zero_like(self, x: Symbol) -> Symbol:
        zero = Symbol(Spec((), x.dtype), x.device)
        self._graph.constants[zero] = x.device.upload(np.zeros((), x.dtype))
        return zero

    def _add(self, op: Op, *inputs: Symbol) -> Symbol:
        result = Symbol(infer(op, inputs)[0], inputs[0].device)
        self._nodes.append(Node(op, inputs, (result,), self._scope))
        return result

    def _define(self, symbol: Symbol, source: Symbol) -> None:
        self._nodes.append(Node(Reshape(symbol.shape), (source,), (symbol,), self._scope))
