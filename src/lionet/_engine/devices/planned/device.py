"""A device that runs plans, in memory from a pool."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import cast

from lionet._engine.core import Graph, Node, Shape, Spec, Symbol, Tensor, Value
from lionet._engine.core.device import PreparedOp, Program
from lionet._engine.core.layout import Layout, Strides, order_of, row_major
from lionet._engine.core.op import Op
from lionet._engine.core.shape_history import ShapeHistory
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.pooled import PooledDevice
from lionet._engine.devices.planned.program import PlannedProgram
from lionet._engine.devices.planned.storage import Pooled
from lionet._engine.devices.planned.tiering import tiered
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.planning import expected_strides, make_plan
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.views import View

MAX_EAGER_PROGRAMS = 4096
IN_PLACE_FROM = 1 << 12  # elements; a smaller tensor is copied faster than a program is launched


class PlannedDevice(PooledDevice):
    """The data of its values have an `address` and `strides`, and are `Pooled` unless they are small."""

    backend: Backend
    prepares_ops = True
    program_type = PlannedProgram

    def __init__(self, memory: MemoryPool) -> None:
        super().__init__(memory)
        self._eager_programs: dict[Hashable, Program] = {}
        self._eager_histories: dict[Hashable, ShapeHistory] = defaultdict(lambda: ShapeHistory(is_shared=True))

    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        with self.lock:
            return self._program(graph, memory_limit, exact=False)

    def _program(self, graph: Graph, memory_limit: int | None, *, exact: bool) -> Program:
        strides = expected_strides(graph, self.backend, exact)  # once: layouts decide the order of sums
        pass_cache = None if exact else self.pass_cache  # the passes take little time over an eager op

        def build(static_lengths: frozenset[int] | None) -> PlannedProgram:
            plan = make_plan(
                graph,
                self,
                self.backend,
                memory_limit,
                strides=strides,
                exact=exact,
                static_lengths=static_lengths,
                pass_cache=pass_cache,
            )
            return self.program_type(self, plan)

        return tiered(graph, build) if self.has_generic_kernels else build(None)

    def relayout(self, value: Value, strides: Strides) -> Value:
        return self._run_natively(Copy(order_of(strides)), [value], [value])[0]

    def _fresh(self, spec: Spec, strides: Strides) -> Value:
        return Value(spec.shape, spec.dtype, self, Pooled(self.memory.allocate(spec.nbytes), strides))

    def run(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> Sequence[Value]:
        return self.prepare(op, inputs, results)(inputs)

    def prepare(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> PreparedOp:
        if isinstance(op, View):
            return self._prepare_view(op, inputs[0].shape, inputs[0].data.strides, results[0])
        program = self._eager_program(op, inputs, results)
        return lambda inputs: program.run(inputs, ())

    def _prepare_view(self, op: View, shape: Shape, strides: Strides, result: Spec) -> PreparedOp:
        layout = op.restride(shape, Layout(strides))
        if layout is None:
            copy = Copy(row_major(len(shape)))
            return lambda inputs: self.run(op, self.run(copy, inputs, inputs), [result])
        new_strides, offset = layout.strides, layout.offset * result.dtype.itemsize

        def view(inputs: Sequence[Value]) -> list[Value]:
            (x,) = inputs
            lease = x.data.lease
            data = Pooled(lease, new_strides, x.data.address - lease.address + offset)
            return [Value(result.shape, result.dtype, self, data, x.base or x)]

        return view

    def _run_natively(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> list[Value]:
        return self._eager_program(op, inputs, results).run(inputs, ())

    def _eager_program(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> Program:
        """An eager op is a graph of one node, so it gets the kernels that a compiled step gets."""
        key = (op, *[(value.shape, value.dtype, value.data.strides) for value in inputs])
        program = self._eager_programs.get(key)
        if program is None:
            arguments = list(map(self._symbol_for, inputs))
            node = Node(op, tuple(arguments), tuple(Symbol(spec, self) for spec in results))
            program = self._build_eager_program(key, Graph(arguments, nodes=[node], outputs=list(node.outputs)))
        return program

    def write_in_place(self, ops: Sequence[Op], targets: Sequence[Tensor], operands: Sequence[Sequence[Value]]) -> bool:
        """The targets are the state of a program, which copies one only if something else refers to its value."""
        if all(target.size < IN_PLACE_FROM for target in targets):
            return False
        arguments = [value for values in operands for value in values]
        key = (tuple(ops), *[(x.shape, x.dtype, x.data.strides) for x in (*_values_of(targets), *arguments)])
        program = self._eager_programs.get(key)
        if program is None:
            graph = Graph(state=list(map(self._symbol_for, _values_of(targets))))
            for op, state, values in zip(ops, graph.state, operands, strict=True):
                symbols = list(map(self._symbol_for, values))
                graph.arguments += symbols
                graph.updates[state] = Symbol(state, self)
                graph.nodes.append(Node(op, (state, *symbols), (graph.updates[state],)))
            program = self._build_eager_program(key, graph)
        program.run(arguments, targets)
        return True

    def _symbol_for(self, value: Value) -> Symbol:
        symbol = Symbol(value, self)
        symbol.example = value
        return symbol

    def _build_eager_program(self, key: Hashable, graph: Graph) -> Program:
        with self.lock:
            graph.history = self._eager_histories[graph.nodes[0].op.name]
            program = self._program(graph, None, exact=True)
            for symbol in graph.inputs:
                symbol.example = None  # or the values would count as shared until the graph is collected
            if len(self._eager_programs) >= MAX_EAGER_PROGRAMS:
                del self._eager_programs[next(iter(self._eager_programs))]
            self._eager_programs[key] = program
        return program


def _values_of(tensors: Sequence[Tensor]) -> list[Value]:
    return [cast(Value, tensor._value) for tensor in tensors]


def is_small(op: Op, inputs: Sequence[Spec], results: Sequence[Spec], elements: int) -> bool:
    """Whether NumPy can run an op, on tensors below the given number of elements and with little work for each."""
    if any(spec.size >= elements for spec in (*inputs, *results)) or op.flops(inputs, results) >= 64 * elements:
        return False
    return hasattr(op, "reference") or not isinstance(op, Composite)
