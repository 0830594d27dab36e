"""Decompose the composites that have no kernel, fold constants, and eliminate common subexpressions and dead code."""

import functools
from collections.abc import Callable, Hashable, Sequence

from lionet._engine.core import Device, DType, Graph, Node, Spec, Symbol, Tensor, Value, dtypes
from lionet._engine.core.constants import scalar
from lionet._engine.core.context import changed, context
from lionet._engine.core.dispatch import infer
from lionet._engine.core.op import Op
from lionet._engine.core.recording import Recording
from lionet._engine.graph import embedding_matmul
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.slice_gradients import DeferredSum, SparseSlices, is_filled
from lionet._engine.ops.arithmetic import Add, Multiply, ReluGrad
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Cast, Where
from lionet._engine.ops.lookup import AddRows, CheckRange
from lionet._engine.ops.matmul import MatMul
from lionet._engine.ops.pool import MaxPool, Unpool
from lionet._engine.ops.scan import Scan
from lionet._engine.ops.views import Broadcast, Concat, Overwrite, Reshape, Slice, Transpose, View

MAX_FOLDED_SIZE = 64  # elements, for constant folding
MAX_TERMS = 16  # of a sum of slices that is deferred; each takes memory meanwhile


def simplify(graph: Graph, device: Device, backend: Backend) -> Graph:
    rewriter = _Rewriter(device, backend)
    renamed: dict[Symbol, Symbol] = {symbol: rewriter.constant(value) for symbol, value in graph.constants.items()}
    for symbol in (*graph.arguments, *graph.state):
        renamed[symbol] = Symbol(symbol, device, rewriter)
    with changed(recorder=rewriter, taping=False, autocast=None, scope=""):
        for node in _needed_nodes(graph):
            context.scope = node.scope
            rewriter.rewrite(node, renamed)
        renamed.update((symbol, rewriter.joined(renamed[symbol])) for symbol in graph.results)

    result = rewriter.graph
    result.arguments = [renamed[symbol] for symbol in graph.arguments]
    result.state = [renamed[symbol] for symbol in graph.state]
    result.outputs = [renamed[symbol] for symbol in graph.outputs]
    result.updates = {
        renamed[old]: renamed[new] for old, new in graph.updates.items() if renamed[old] is not renamed[new]
    }
    result.nodes = _needed_nodes(result)
    used = {*result.results, *(symbol for node in result.nodes for symbol in node.inputs)}
    result.constants = {symbol: value for symbol, value in result.constants.items() if symbol in used}
    return result


def _needed_nodes(graph: Graph) -> list[Node]:
    needed = set(graph.results)
    nodes = []
    for node in reversed(graph.nodes):
        if isinstance(node.op, CheckRange) or node.op.has_effects or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


class _Rewriter(Recording):
    """Records the simplest form that it knows of each op."""

    def __init__(self, device: Device, backend: Backend) -> None:
        super().__init__()
        self.device, self._backend = device, backend
        self.known: dict[Hashable, Sequence[Symbol]] = {}
        self._sums: dict[Symbol, DeferredSum] = {}  # sums with slices in them, which may grow yet
        self._joined: dict[Symbol, Symbol] = {}
        self._deferred: set[Symbol] = set()  # all that have been among the sums
        self._scalars: dict[Hashable, Value] = {}
        self._decompositions: dict[Hashable, tuple[Graph, dict[Symbol, Symbol]]] = {}  # with their constants

    def constant(self, value: Value) -> Symbol:
        if id(value) not in self._constants and value.size == 1:
            value = self._scalars.setdefault((value.shape, value.dtype, value.device.download(value).tobytes()), value)
        return super().constant(value)

    def record(self, op: Op, inputs: Sequence[Symbol], results: Sequence[Spec], device: Device) -> Sequence[Symbol]:
        if op.has_effects:
            return super().record(op, [self.joined(x) for x in inputs], results, device)
        key = (op, *inputs)
        outputs = self.known.get(key)
        if outputs is None:
            outputs = self.known[key] = self._simplest(op, inputs, results)
        return outputs

    def add(self, op: Op, *inputs: Symbol) -> Symbol:
        return self.record(op, inputs, infer(op, inputs), self.device)[0]

    def joined(self, x: Symbol) -> Symbol:
        """A sum of slices is joined only when it is used: to do so after each term would take quadratic time."""
        total = self._sums.pop(x, None)
        if total and max(total.patches) > 1:
            terms = (term.joined(self.add) if isinstance(term, SparseSlices) else term for term in total.terms)
            self._joined[x] = functools.reduce(self._plain_sum, terms)
        return self._joined.get(x, x)

    def _plain_sum(self, a: Symbol, b: Symbol) -> Symbol:
        return super().record(Add(), (a, b), (a,), self.device)[0]

    def slices_of(self, x: Symbol) -> SparseSlices | None:
        if x.node and isinstance(x.node.op, Overwrite) and is_filled(self.graph, x.node.inputs[0], 0):
            zeros, patch = x.node.inputs
            return SparseSlices.of_patch(zeros, patch, x.node.op.region)
        return None

    def _sum_of_slices(self, a: Symbol, b: Symbol) -> Symbol | None:
        """a + b, if there is a slice's gradient in either. Their terms pass to it, and they stay as they were."""
        has_slices = a in self._sums or b in self._sums or self.slices_of(a) or self.slices_of(b)
        if not has_slices or a is b or a.shape != b.shape:
            return None
        a, b = (self._joined.get(x, x) for x in (a, b))
        sides = (self._sums.pop(x) if x in self._sums else DeferredSum([self.slices_of(x) or x]) for x in (a, b))
        terms, fewer = sorted(sides, key=lambda side: -sum(side.patches))
        terms.merge(fewer)
        total = self._plain_sum(a, b)
        self._sums[total] = terms
        self._deferred.add(total)
        return total if len(terms.terms) < MAX_TERMS else self.joined(total)

    def _has_kernel(self, op: Composite, inputs: Sequence[Symbol], results: Sequence[Spec]) -> bool:
        return self._backend.is_native(Node(op, tuple(inputs), tuple(Symbol(spec, self.device) for spec in results)))

    def _decomposed(self, op: Composite, inputs: Sequence[Symbol]) -> Sequence[Symbol]:
        """A model repeats its layers, so each decomposition is traced only once for its shapes."""
        key = (op, *[(symbol.shape, symbol.dtype) for symbol in inputs])
        if (known := self._decompositions.get(key)) is None:
            graph = op.traced(inputs, self.device)
            constants = {symbol: self.constant(value) for symbol, value in graph.constants.items()}
            known = self._decompositions[key] = graph, constants
        graph, constants = known
        renamed = constants | dict(zip(graph.arguments, inputs, strict=True))
        for node in graph.nodes:
            self.rewrite(node, renamed)
        return [renamed[symbol] for symbol in graph.outputs]

    def rewrite(self, node: Node, renamed: dict[Symbol, Symbol]) -> None:
        """Record a node of another graph, given what its symbols stand for in this one."""
        outputs = self.record(node.op, list(map(renamed.__getitem__, node.inputs)), node.outputs, self.device)
        if len(outputs) == 1:
            renamed[node.outputs[0]] = outputs[0]
        else:
            renamed.update(zip(node.outputs, outputs, strict=True))

    def _can_fold(self, inputs: Sequence[Symbol], results: Sequence[Spec]) -> bool:
        is_small = all(spec.size <= MAX_FOLDED_SIZE for spec in (*inputs, *results))
        return is_small and all(x in self.graph.constants for x in inputs)

    def _simplest(self, op: Op, inputs: Sequence[Symbol], results: Sequence[Spec]) -> Sequence[Symbol]:
        if isinstance(op, Add) and (total := self._sum_of_slices(*inputs)):
            return [total]
        if not self._deferred.isdisjoint(inputs):
            inputs = [self.joined(x) for x in inputs]
        constants = self.graph.constants
        if isinstance(op, Composite):
            is_loop = isinstance(op, Scan) and len(op.time_steps(inputs)) > 1
            if not (is_loop or self._has_kernel(op, inputs, results)):
                return self._decomposed(op, inputs)
        elif isinstance(op, View):
            if not isinstance(op, Broadcast) and (half := _before_widening(inputs[0])):
                return [self.add(Cast(dtypes.float32), self.add(op, half))]  # or the view would need a float32 copy
        elif inputs and inputs[0] in constants and self._can_fold(inputs, results):
            return [self.constant(value) for value in self.device.run(op, [constants[x] for x in inputs], results)]
        rule = _RULES.get(type(op))
        simpler = rule(self, op, *inputs) if rule else None
        return [simpler] if simpler else super().record(op, inputs, results, self.device)


def _reshape(rewriter: _Rewriter, op: Reshape, x: Symbol) -> Symbol | None:
    if x.node and isinstance(x.node.op, Reshape):
        return rewriter.add(op, x.node.inputs[0])
    return x if x.shape == op.shape else None


def _transpose(rewriter: _Rewriter, op: Transpose, x: Symbol) -> Symbol | None:
    if x.node and isinstance(x.node.op, Transpose):
        return rewriter.add(Transpose(tuple(x.node.op.axes[axis] for axis in op.axes)), x.node.inputs[0])
    return x if op.axes == tuple(range(x.ndim)) else None


def _broadcast(rewriter: _Rewriter, op: Broadcast, x: Symbol) -> Symbol | None:
    return x if x.shape == op.shape else None


def _slice(rewriter: _Rewriter, op: Slice, x: Symbol) -> Symbol | None:
    return x if op.region == tuple(map(range, x.shape)) else None


def _overwrite(rewriter: _Rewriter, op: Overwrite, x: Symbol, patch: Symbol) -> Symbol | None:
    return patch if op.region == tuple(map(range, x.shape)) else None


def _concat(rewriter: _Rewriter, op: Concat, *parts: Symbol) -> Symbol | None:
    """Where a list that grows is joined again and again, as in DenseNet, each result becomes a part of the next."""
    filled = [part for part in parts if part.shape[op.axis]] or parts[:1]
    if len(filled) < len(parts):
        return rewriter.add(op, *filled)
    if len(parts) > 2 and (start := rewriter.known.get((op, *parts[:-1]))):
        return rewriter.add(op, start[0], parts[-1])
    return parts[0] if len(parts) == 1 else None


def _cast(rewriter: _Rewriter, op: Cast, x: Symbol) -> Symbol | None:
    """The tape sums half-precision gradients in float32. Those of slices that are only joined need not be converted."""
    node = x.node
    if node is None:
        return None
    if x.dtype in dtypes.HALVES and op.dtype == dtypes.float32:
        moves_inside = rewriter.slices_of(x) is not None
    elif _is_widened(x, op.dtype):
        return node.inputs[0]
    elif op.dtype in dtypes.HALVES and _is_rearranged_result(x):
        moves_inside = True  # so that the cast fuses with what computes it, and all views share one
    else:
        parts = (_is_widened(part, op.dtype) or is_filled(rewriter.graph, part, 0) for part in node.inputs)
        moves_inside = isinstance(node.op, Concat) and all(parts)
    if not moves_inside:
        return None

    def converted(part: Symbol) -> Tensor:
        is_zero = is_filled(rewriter.graph, part, 0)
        return Broadcast(part.shape)(scalar(0, op.dtype, x.device)) if is_zero else op(Tensor._of(part))

    return rewriter.read(node.op(*map(converted, node.inputs)))


def _is_rearranged_result(x: Symbol) -> bool:
    """Whether `x` is a view of all of a tensor that the graph computes."""
    base = x
    while base.node and isinstance(base.node.op, Reshape | Transpose):
        base = base.node.inputs[0]
    return base is not x and base.node is not None and not isinstance(base.node.op, View)


def _is_widened(x: Symbol, half: DType) -> bool:
    source = _before_widening(x)
    return source is not None and source.dtype == half


def _before_widening(x: Symbol) -> Symbol | None:
    """The half-precision tensor that `x` is a float32 copy of."""
    if x.node and isinstance(x.node.op, Cast) and x.dtype == dtypes.float32 and x.node.inputs[0].dtype in dtypes.HALVES:
        return x.node.inputs[0]
    return None


def _multiply(rewriter: _Rewriter, op: Multiply, a: Symbol, b: Symbol) -> Symbol | None:
    """The gradient of a sum begins with ones."""
    return b if a.shape == b.shape and is_filled(rewriter.graph, a, 1) else None


def _relu_grad(rewriter: _Rewriter, op: ReluGrad, x: Symbol, activation: Symbol) -> Symbol | None:
    """ReLU's gradient behind max pooling: only the maxima matter, so mask the pooled gradient instead."""
    if not (x.node and isinstance(x.node.op, Unpool)):
        return None
    gradient, argmax = x.node.inputs
    pooling = argmax.node
    if not (pooling and pooling.op == MaxPool(x.node.op.window) and pooling.inputs[0] is activation):
        return None
    return rewriter.add(x.node.op, rewriter.add(op, gradient, pooling.outputs[0]), argmax)


def _where(rewriter: _Rewriter, op: Where, condition: Symbol, a: Symbol, b: Symbol) -> Symbol | None:
    """Choosing between a tensor and its detached self matters only to the gradient."""
    return a if a is b and infer(op, (condition, a, b))[0].shape == a.shape else None


def _matmul(rewriter: _Rewriter, op: MatMul, a: Symbol, b: Symbol) -> Symbol | None:
    shorter = embedding_matmul.matmul(a, b)
    return None if shorter is None else rewriter.read(shorter.astype(op.result_dtype(a, b)))


def _add_rows(rewriter: _Rewriter, op: AddRows, table: Symbol, rows: Symbol, values: Symbol) -> Symbol | None:
    shorter = embedding_matmul.gradient(table, rows, values) if is_filled(rewriter.graph, table, 0) else None
    return None if shorter is None else rewriter.read(shorter)


_RULES: dict[type[Op], Callable[..., Symbol | None]] = {
    Reshape: _reshape,
    Transpose: _transpose,
    Broadcast: _broadcast,
    Slice: _slice,
    Overwrite: _overwrite,
    Concat: _concat,
    Cast: _cast,
    Multiply: _multiply,
    ReluGrad: _relu_grad,
    Where: _where,
    MatMul: _matmul,
    AddRows: _add_rows,
}
