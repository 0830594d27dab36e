"""The layer that an ONNX model becomes."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lionet._array.operands import alias, as_tensor
from lionet._engine.core import dtypes
from lionet._engine.core.device import Device, get_device
from lionet._engine.core.dtypes import DType
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ArgumentError, DTypeError, LionetError, ShapeError
from lionet.nn import Layer, Parameter, State
from lionet.nn._port import Port
from lionet.onnx._import.batching import run_batch
from lionet.onnx._import.graph import Graph
from lionet.onnx._import.patterns import with_log_softmax, without_idle_casts
from lionet.onnx._import.running import WIDENED, Run
from lionet.onnx._import.values import Flow, check_total, converted, marked
from lionet.onnx._import.weights import find_weights


class Model(Layer):
    """An ONNX model. It takes its `inputs` in order or by name, and gives its `outputs`: a tensor, or a tuple."""

    def __init__(
        self, source: str, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], metadata: Mapping[str, str]
    ) -> None:
        self.source, self.metadata = source, dict(metadata)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.training = False
        graph, parameters, state = find_weights(graph)
        graph = without_idle_casts(with_log_softmax(graph), {port.name: port.dtype for port in inputs})
        kinds = dict.fromkeys(state, State) | dict.fromkeys(parameters, Parameter)
        arrays = {name: array for name, array in graph.constants.items() if name in kinds}
        check_total(array.size for array in arrays.values())
        run = Run(get_device(), training=False)
        self._weights = {name: kinds[name](run.tensor(array)) for name, array in arrays.items()}
        self._stored_types = {name: array.dtype for name, array in arrays.items()}
        others = {name: array for name, array in graph.constants.items() if name not in kinds}
        self._graph = Graph(graph.inputs, graph.outputs, graph.nodes, others)

    def _attributes(self) -> Iterable[tuple[str, object]]:
        """The weights go by their names in the file."""
        return [*self._weights.items(), *((name, item) for name, item in super()._attributes() if name != "_weights")]

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        # Arrays are converted here, since the usual way would round those for a float64 input to float32.
        wide = [port.name for port in self.inputs if port.dtype is not None and port.dtype == dtypes.float64]
        if wide:
            inputs, named = (), self._by_name(inputs, named)
            for name in filter(named.__contains__, wide):
                named[name] = as_tensor(named[name], self._device(named.values()), dtypes.float64)
        return super().__call__(*inputs, **named)

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        results = self._results(self._graph, self._by_name(inputs, named))
        return results[0] if len(results) == 1 else tuple(results)

    def _compute(self, inputs: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
        """Any of the graph's values by name. Only the nodes that they need are run."""
        check_names(outputs, self._graph.defined | self._weights.keys())
        return self._results(self._graph.cut(outputs), self._by_name(inputs, {}))

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        names = self._graph.inputs
        given = dict(zip(names, inputs, strict=False))
        if len(inputs) > len(names) or not named.keys() <= set(names) - given.keys():
            got = f"{len(inputs)} in order" + (f" and {', '.join(named)} by name" if named else "")
            raise ArgumentError(f"{self.source} takes the inputs {', '.join(names)}, but got {got}")
        return given | dict(named)

    def _device(self, inputs: Iterable[Any]) -> Device:
        return next((x.device for x in (*self._weights.values(), *inputs) if isinstance(x, Tensor)), get_device())

    def _results(self, graph: Graph, inputs: Mapping[str, Any]) -> list[Any]:
        run = self._start(inputs, self.training)
        return [_as_result(value, run) for value in self._run(run, graph, inputs)]

    def _start(self, inputs: Mapping[str, Any], training: bool | None) -> Run:
        now = {stored: self._weights[name].dtype for name, stored in self._stored_types.items()}
        retyped = WIDENED | {each: new for old, new in now.items() if dtypes.is_float(old) for each in (new, old)}
        return Run(self._device(inputs.values()), training, retyped)

    def _run(self, run: Run, graph: Graph, inputs: Mapping[str, Any]) -> list[Flow]:
        try:
            if missing := [name for name in graph.inputs if name in graph.used and name not in inputs]:
                raise ArgumentError(f"it takes the inputs {', '.join(graph.inputs)}, but got no {', '.join(missing)}")
            ports = [port for port in self.inputs if port.name in inputs]
            given = {port.name: _as_input(inputs[port.name], port, run) for port in ports}
            count = _batch_of_singles(ports, given)
            for port in ports:
                _check_shape(port, given[port.name], count)
            given |= {name: marked(x, self._stored_types[name]) for name, x in self._weights.items()}
            results = run.graph(graph, given) if count is None else run_batch(run, graph, given, count)
            declared = {port.name: port.dtype for port in self.outputs}
            return [_as_declared(x, declared.get(name), run) for name, x in zip(graph.outputs, results, strict=True)]
        except LionetError as error:
            error.message = f"{self.source}: {error.message}"
            raise


def check_names(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            similar = difflib.get_close_matches(str(name), known, n=5, cutoff=0.5)
            hint = f"; similar names are {', '.join(map(repr, similar))}" if similar else ""
            raise ArgumentError(f"the model has no value named {name!r}{hint}")


def _as_input(x: Any, port: Port, run: Run) -> Flow:
    if port.dtype is None:  # a sequence, an optional value, or a tensor of which the file says nothing
        if x is None or isinstance(x, list):
            return x and [_as_input(item, port, run) for item in x]
        return x if isinstance(x, Tensor) else run.tensor(np.asarray(x))
    wanted = run.retyped.get(port.dtype, port.dtype)
    tensor = as_tensor(x, run.device, wanted if dtypes.is_float(wanted) else None)
    if dtypes.is_float(tensor.dtype) and not dtypes.is_float(wanted) and tensor.size:
        raise DTypeError(f"its input {port.name!r} takes {port.dtype}, but got {tensor.dtype}")
    return converted(tensor, wanted)


def _batch_of_singles(ports: Sequence[Port], given: Mapping[str, Flow]) -> int | None:
    """How many samples there are, if there are several and every input is declared to hold one."""
    if not all(port.shape and len(port.shape) > 1 and port.shape[0] == 1 for port in ports):
        return None
    counts = {getattr(x, "shape", ())[:1] or (1,) for x in given.values()}
    count = counts.pop()[0] if len(counts) == 1 else 1
    return count if count > 1 else None


def _check_shape(port: Port, x: Flow, count: int | None) -> None:
    if port.shape is None or not isinstance(x, Tensor):
        return
    declared = port.shape if count is None else (count, *port.shape[1:])
    fixed = [(wanted, length) for wanted, length in zip(declared, x.shape, strict=False) if isinstance(wanted, int)]
    if len(declared) != x.ndim or any(wanted != length for wanted, length in fixed):
        raise ShapeError(f"its input {port.name!r} has shape {port.shape}, but got {x.shape}")


def _as_declared(value: Flow, dtype: DType | None, run: Run) -> Flow:
    """An output in half precision again, if that is what the file declares."""
    return converted(run.tensor(value), dtype) if dtype is not None and dtype in WIDENED else value


def _as_result(value: Flow, run: Run) -> Any:
    if value is None or isinstance(value, list):
        return value and [_as_result(item, run) for item in value]
    return alias(value if isinstance(value, Tensor) else run.tensor(value))
