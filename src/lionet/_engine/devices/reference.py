"""The reference device: every op in plain NumPy, one after another. It is the oracle for the other devices."""

import contextvars
import threading
import time
from collections.abc import Sequence
from operator import attrgetter
from typing import cast

import numpy as np

from lionet._engine.core import Array, Graph, Spec, Tensor, Value, dtypes
from lionet._engine.core.context import changed
from lionet._engine.core.device import Device, Program
from lionet._engine.core.op import Op
from lionet._engine.core.timing import KernelTime
from lionet._engine.ops.composite import Composite
from lionet._engine.ops.views import View
from lionet._host import system
from lionet._host.errors import DeviceError, OutOfMemoryError
from lionet._host.interrupts import uninterrupted

_HALVES = frozenset(dtypes.HALVES)
_dtype_of = attrgetter("dtype")

# NumPy keeps its error state in a context variable. Entering `np.errstate` would take longer than a small op.
_IGNORING_FLOAT_ERRORS = contextvars.Context()
_IGNORING_FLOAT_ERRORS.run(np.seterr, all="ignore")


def run_in_numpy(op: Op, arrays: Sequence[Array], results: Sequence[Spec]) -> list[Array]:
    """An op's outputs by its reference. They may be views of the inputs."""
    if isinstance(op, View):
        return [op.reference(*arrays)]
    try:
        return _IGNORING_FLOAT_ERRORS.copy().run(_by_reference, op, arrays, results)
    except MemoryError as error:
        raise OutOfMemoryError(f"{op.name} ran out of memory: {error}") from None


def _by_reference(op: Op, arrays: Sequence[Array], results: Sequence[Spec]) -> list[Array]:
    if not op.has_effects and not _HALVES.isdisjoint(map(_dtype_of, arrays)):
        arrays = [x.astype(np.float32) if x.dtype in _HALVES else x for x in arrays]
    computed = op.reference(*arrays)
    if not isinstance(computed, tuple):
        return [np.asarray(computed, results[0].dtype)]
    return [np.asarray(y, spec.dtype) for y, spec in zip(computed, results, strict=True)]


class ReferenceDevice(Device):
    name = "reference"
    lock = threading.RLock()

    def upload(self, array: Array) -> Value:
        return Value(array.shape, array.dtype, self, np.array(array, order="C"))

    def download(self, value: Value) -> Array:
        return np.array(value.data, order="C")

    def run(self, op: Op, inputs: Sequence[Value], results: Sequence[Spec]) -> Sequence[Value]:
        if isinstance(op, Composite) and not hasattr(op, "reference"):
            with changed(recorder=None, taping=False):
                return [cast(Value, y._value) for y in op.expand([Tensor._of(value) for value in inputs])]
        arrays = run_in_numpy(op, [value.data for value in inputs], results)
        return [Value(spec.shape, spec.dtype, self, array) for spec, array in zip(results, arrays, strict=True)]

    def build(self, graph: Graph, memory_limit: int | None = None) -> Program:
        if memory_limit is not None:
            raise DeviceError("the reference device does not plan its memory, so it takes no memory_limit")
        return _Interpreter(self, graph)


def _renew_lock() -> None:
    ReferenceDevice.lock = threading.RLock()  # another thread may have held it at the fork


system.around_fork(lambda: None, lambda: None, _renew_lock)


class _Interpreter(Program):
    def __init__(self, device: Device, graph: Graph) -> None:
        self.device = device
        self.graph = graph
        self.last_use = {symbol: node for node in graph.nodes for symbol in node.inputs}
        for symbol in graph.results:
            self.last_use.pop(symbol, None)

    def run(
        self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None = None
    ) -> list[Value]:
        with self.device.lock:
            return self._run(arguments, state, times)

    def _run(self, arguments: Sequence[Value], state: Sequence[Tensor], times: list[KernelTime] | None) -> list[Value]:
        graph = self.graph
        given = [*arguments, *(cast(Value, handle._value) for handle in state), *graph.constants.values()]
        values = dict(zip(graph.inputs, given, strict=True))
        for node in graph.nodes:
            started = time.perf_counter()
            outputs = self.device.run(node.op, [values[symbol] for symbol in node.inputs], node.outputs)
            values.update(zip(node.outputs, outputs, strict=True))
            if times is not None:
                seconds, flops = time.perf_counter() - started, node.op.flops(node.inputs, node.outputs)
                nbytes = sum(symbol.nbytes for symbol in (*node.inputs, *node.outputs))
                times.append(KernelTime(node.op.name, node.scope, seconds, flops, nbytes, 1, True))
            for symbol in set(node.inputs):
                if self.last_use.get(symbol) is node:
                    del values[symbol]
        with uninterrupted():
            for handle, symbol in zip(state, graph.state, strict=True):
                if symbol in graph.updates:
                    handle._value = values[graph.updates[symbol]]
        return [values[symbol] for symbol in graph.outputs]
