"""A device that runs plans, in memory from a pool."""

from collections.abc import Hashable, Sequence

from lionet._engine.core import Graph, Node, Spec, Symbol, Value
from lionet._engine.core.device import Program
from lionet._engine.core.layout import Layout, Strides, order_of, row_major
from lionet._engine.core.op import Op
from lionet._engine.devices.planned.memory import MemoryPool
from lionet._engine.devices.planned.program import PlannedProgram, PooledDevice
from lionet._engine.devices.planned.storage import Pooled
from lionet._engine.graph.backend import Backend
from lionet._engine.graph.planning import make_plan
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.views import View

MAX_EAGER_PROGRAMS = 4096


class PlannedDevice(PooledDevice):
    """The data of its values have an `address` and `strides`, and are `Pooled` unless they are small."""

    backend: Backend

    def __init__(self, memory: MemoryPool) -> None:
        super().__init__(memory)
        self._eager_programs: dict[Hashable, PlannedProgram] = {}

    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        with self.lock:
            return PlannedProgram(self, make_plan(graph, self, self.backend, memory_limit))

    def relayout(self, value: Value, strides: Strides) -> Value:
        return self._run_natively(Copy(order_of(strides)), [value], [value])[0]

    def _fresh(self, spec: Spec, strides: Strides) -> Value:
        return Value(spec.shape, spec.dtype, self, Pooled(self.memory.allocate(spec.nbytes), strides))

    def _pooled_view(self, op: View, x: Value, result: Spec, data: Pooled) -> Value:
        layout = op.restride(x.shape, Layout(data.strides))
        if layout is None:
            return self.run(op, self.run(Copy(row_major(x.ndim)), [x], [x]), [result])[0]
        offset = data.address - data.lease.address + layout.offset * x.dtype.itemsize
        return Value(result.shape, result.dtype, self, Pooled(data.lease, layout.strides, offset), base=x.base or x)

    def _run_natively(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> list[Value]:
        """An eager op is a graph of one node, so it gets the kernels that a compiled step gets."""
        key = (op, *[(value.shape, value.dtype, value.data.strides) for value in inputs])
        program = self._eager_programs.get(key)
        if program is None:
            arguments = [Symbol(value, self) for value in inputs]
            for symbol, value in zip(arguments, inputs, strict=True):
                symbol.example = value
            node = Node(op, tuple(arguments), tuple(Symbol(spec, self) for spec in results))
            graph = Graph(arguments, nodes=[node], outputs=list(node.outputs))
            with self.lock:
                plan = make_plan(graph, self, self.backend, exact=True)
                if len(self._eager_programs) >= MAX_EAGER_PROGRAMS:
                    del self._eager_programs[next(iter(self._eager_programs))]
                program = self._eager_programs[key] = PlannedProgram(self, plan)
        return program.run(inputs, ())


def is_small(op: Op, inputs: Sequence[Spec], results: Sequence[Spec], elements: int) -> bool:
    """Whether NumPy can run an op, on tensors of fewer than so many elements and with little work for each."""
    if any(spec.size >= elements for spec in (*inputs, *results)) or op.flops(inputs, results) >= 64 * elements:
        return False
    return hasattr(op, "reference") or not isinstance(op, Composite)
