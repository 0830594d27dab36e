"""The CPU device."""

import threading
from collections.abc import Hashable, Sequence

import numpy as np

from lionet._engine.core.device import Device, Program
from lionet._engine.core.dtypes import Array
from lionet._engine.core.ir import Graph, Node, Symbol
from lionet._engine.core.layout import Layout, Strides, dense_strides, order_of
from lionet._engine.core.op import Op
from lionet._engine.core.timing import KernelTime
from lionet._engine.core.value import Spec, Value
from lionet._engine.devices.cpu.backend import CpuBackend
from lionet._engine.devices.cpu.codegen.cache import DiskCache
from lionet._engine.devices.cpu.codegen.compiler import Compiler
from lionet._engine.devices.cpu.codegen.target import Target, host_target
from lionet._engine.devices.cpu.kernels.peak import busy_loop
from lionet._engine.devices.cpu.kernels.recipe import Options, Recipe
from lionet._engine.devices.cpu.runtime.memory import MemoryPool
from lionet._engine.devices.cpu.runtime.program import CpuProgram
from lionet._engine.devices.cpu.runtime.segments import Runner, Table
from lionet._engine.devices.cpu.runtime.shelf import Shelf
from lionet._engine.devices.cpu.runtime.storage import InNumPy, Pooled
from lionet._engine.devices.cpu.runtime.threads import ThreadPool
from lionet._engine.devices.reference import run_in_numpy
from lionet._engine.graph.arena import place
from lionet._engine.graph.jobs import Job
from lionet._engine.graph.planning import make_plan
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.views import View
from lionet._host import settings, system
from lionet._host.interrupts import uninterrupted

NUMPY_BELOW = 1 << 12  # elements; for an eager op on less, calling NumPy is quicker than compiling or even launching
POOLED_FROM = 32 << 10  # bytes
MAX_EAGER_PROGRAMS = 4096


class CpuDevice(Device):
    name = "cpu"

    def __init__(self, target: Target | None = None, threads: int | None = None) -> None:
        self.lock = threading.RLock()  # held while anything is compiled, run or read
        self.memory = MemoryPool()
        self.shelf = Shelf()
        with uninterrupted():
            options = Options(target or host_target(), threads or settings.threads(), settings.winograd())
            compiler = Compiler(DiskCache(settings.cache_folder() / "kernels"), options.threads)
        self.backend = CpuBackend(options, compiler)
        self.pool = ThreadPool(options.threads, compiler)
        self._eager_programs: dict[Hashable, CpuProgram] = {}
        system.around_fork(self._before_fork, self._after_fork, self._after_fork_in_child)

    def _before_fork(self) -> None:
        self.lock.acquire()
        self.memory.lock.acquire()

    def _after_fork(self) -> None:
        self.memory.lock.release()
        self.lock.release()

    def _after_fork_in_child(self) -> None:
        self.lock, self.memory.lock = threading.RLock(), threading.RLock()
        self.pool.forget_threads()

    def upload(self, array: Array) -> Value:
        if array.nbytes < POOLED_FROM:
            return Value(array.shape, array.dtype, self, InNumPy(np.array(array, order="C")))
        value = self._fresh(Spec(array.shape, array.dtype), dense_strides(array.shape))
        value.data.array(value)[...] = array
        return value

    def borrow(self, array: Array) -> Value:
        flags = array.flags
        if flags.c_contiguous and flags.aligned:
            return Value(array.shape, array.dtype, self, InNumPy(array))
        return self.upload(array)

    def download(self, value: Value) -> Array:
        with self.lock:
            return np.array(value.data.array(value), order="C")

    def _fresh(self, spec: Spec, strides: Strides) -> Value:
        return Value(spec.shape, spec.dtype, self, Pooled(self.memory.allocate(spec.nbytes), strides))

    def relaid(self, value: Value, strides: Strides) -> Value:
        """A copy of `value` in a block of its own, with the given dense strides."""
        if value.size >= 1 << 20:
            return self._run_natively(Copy(order_of(strides)), [value], [value])[0]
        copy = self._fresh(value, strides)
        copy.data.array(copy)[...] = value.data.array(value)
        return copy

    def run(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> Sequence[Value]:
        if isinstance(op, View):
            return [self._view(op, inputs[0], results[0])]
        is_small = all(spec.size < NUMPY_BELOW for spec in (*inputs, *results))
        if not is_small or op.flops(inputs, results) >= 64 * NUMPY_BELOW:
            return self._run_natively(op, inputs, results)
        if isinstance(op, Composite) and not hasattr(op, "reference"):
            return self._run_natively(op, inputs, results)
        with self.lock:
            arrays = run_in_numpy(op, [value.data.array(value) for value in inputs], results)
            # A reference may give a view of its input, whose block can be used again.
            arrays = [array if array.base is None else array.copy() for array in arrays]
        return [Value(array.shape, array.dtype, self, InNumPy(array)) for array in arrays]

    def _view(self, op: View, x: Value, result: Spec) -> Value:
        data: InNumPy | Pooled
        if type(x.data) is InNumPy:
            data = InNumPy(op.reference(x.data.array(x)))
        else:
            layout = op.restride(x.shape, Layout(x.data.strides))
            if layout is None:
                return self._view(op, self.run(Copy(tuple(range(x.ndim))), [x], [x])[0], result)
            offset = x.data.address - x.data.block.address + layout.offset * x.dtype.itemsize
            data = Pooled(x.data.block, layout.strides, offset)
        return Value(result.shape, result.dtype, self, data, base=x.base or x)

    def _run_natively(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> list[Value]:
        """An eager op is a graph of one node, so it gets the kernels that a compiled step gets."""
        key = (op, *[(value.shape, value.dtype, value.data.strides) for value in inputs])
        program = self._eager_programs.get(key)
        if program is None:
            arguments = [Symbol(value, self) for value in inputs]
            for symbol, value in zip(arguments, inputs, strict=True):
                symbol.example = value
            node = Node(op, tuple(arguments), tuple(Symbol(spec, self) for spec in results))
            with self.lock:
                plan = make_plan(
                    Graph(arguments, nodes=[node], outputs=list(node.outputs)), self, self.backend, exact=True
                )
                if len(self._eager_programs) >= MAX_EAGER_PROGRAMS:
                    del self._eager_programs[next(iter(self._eager_programs))]
                program = self._eager_programs[key] = CpuProgram(self, plan)
        return program.run(inputs, ())

    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        with self.lock:
            return CpuProgram(self, make_plan(graph, self, self.backend, memory_limit))

    def peak_flops(self) -> float:
        with self.lock:
            recipe = Recipe(self.backend.options, self.backend.compiler, slots=0)
            busy_loop(recipe)
            jobs = [Job(recipe.works[0], [], "")] * 10
            times: list[KernelTime] = []
            Runner(self, jobs, place(jobs), Table([])).run(times)
        return max(each.flops / each.seconds for each in times)
