"""The layer that an ONNX model becomes."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from lionet._array.operands import alias, as_tensor, cast
from lionet._engine.core import Device, DType, Tensor, dtypes, get_device
from lionet._engine.core.symbolic import is_symbolic
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import ArgumentError, DTypeError, ShapeError, prefixed_errors
from lionet._layers.ports import Port
from lionet._onnx.importer.batching import run_batch
from lionet._onnx.importer.gradients import find_blocked
from lionet._onnx.importer.graph import OnnxGraph, group_by_problem
from lionet._onnx.importer.interpreter import WIDENED, OnnxInterpreter
from lionet._onnx.importer.provenance import Provenance
from lionet._onnx.importer.rewrites import with_log_softmax, without_redundant_casts
from lionet._onnx.importer.values import OnnxValue, check_total, converted, element_type, with_element_type
from lionet._onnx.importer.weights import find_weights, possible_buffers
from lionet.nn import Layer, Parameter, State


class Model(Layer):
    """An ONNX model. It takes its `inputs` in order or by name, and gives its `outputs`: a tensor, or a tuple.

    Both list a (name, shape, dtype) for each. `metadata` holds the file's `metadata_props`, and `state_dict()` the
    weights and running statistics under their names in the file.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    metadata: dict[str, str]

    def __init__(
        self,
        source: str,
        graph: OnnxGraph,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        metadata: Mapping[str, str],
        provenance: Provenance,
        chosen: Collection[str] | None,
    ) -> None:
        self._source, self.metadata = source, dict(metadata)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.training = False
        graph, parameters, state = find_weights(graph, provenance, chosen)
        self._possible_buffers = (
            possible_buffers(graph, parameters) if provenance.hides_buffers and chosen is None else []
        )
        graph = without_redundant_casts(with_log_softmax(graph), {port.name: port.dtype for port in inputs})
        blocked, blockers = find_blocked(graph, parameters)
        lines = group_by_problem((f"the operator {node.kind} of opset {node.opset}", node.label) for node in blockers)
        self._blockers = "\n  ".join(lines)
        kinds = dict.fromkeys(parameters, Parameter) | dict.fromkeys([*state, *blocked], State)
        arrays = {name: array for name, array in graph.constants.items() if name in kinds}
        check_total(array.size for array in arrays.values())
        run = OnnxInterpreter(get_device(), training=False)
        self._weights = {name: kinds[name](run.tensor(array)) for name, array in arrays.items()}
        self._stored_types = {name: array.dtype for name, array in arrays.items()}
        others = {name: array for name, array in graph.constants.items() if name not in kinds}
        self._graph = OnnxGraph(graph.inputs, graph.outputs, graph.nodes, others)

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch normalisation, and warn of weights that cannot learn, or perhaps should not."""
        if mode and self._blockers:
            advice = "Some of its weights will not learn, since no gradient passes these nodes:"
            warnings.warn(f"{self._source}: {advice}\n  {self._blockers}", stacklevel=2)
        if mode and (doubtful := [name for name in self._possible_buffers if self._weights[name].requires_grad]):
            warnings.warn(
                f"{self._source}: PyTorch's older exporter does not tell parameters from buffers, so these are trained "
                f"although they may be buffers: {', '.join(doubtful)}. List the tensors to train with "
                "lionet.onnx.load(path, parameters=...), or export it with dynamo=True.",
                stacklevel=2,
            )
        return super().train(mode)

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

    def _by_name(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        names = self._graph.inputs
        given = dict(zip(names, inputs, strict=False))
        if len(inputs) > len(names) or not named.keys() <= set(names) - given.keys():
            got = f"{len(inputs)} in order" + (f" and {', '.join(named)} by name" if named else "")
            raise ArgumentError(f"{self._source} takes the inputs {', '.join(names)}, but got {got}")
        return given | dict(named)

    def _device(self, inputs: Iterable[Any]) -> Device:
        return next((x.device for x in (*self._weights.values(), *inputs) if isinstance(x, Tensor)), get_device())

    def _results(self, graph: OnnxGraph, inputs: Mapping[str, Any]) -> list[Any]:
        run = self._start(inputs, self.training)
        return [_as_result(value, run) for value in self._run(run, graph, inputs)]

    def _start(self, inputs: Mapping[str, Any], training: bool | None) -> OnnxInterpreter:
        now = {stored: self._weights[name].dtype for name, stored in self._stored_types.items()}
        retyped = WIDENED | {each: new for old, new in now.items() if dtypes.is_float(old) for each in (new, old)}
        return OnnxInterpreter(self._device(inputs.values()), training, retyped)

    def _run(self, run: OnnxInterpreter, graph: OnnxGraph, inputs: Mapping[str, Any]) -> list[OnnxValue]:
        with prefixed_errors(self._source):
            if missing := [name for name in graph.inputs if name in graph.used and name not in inputs]:
                raise ArgumentError(f"it takes the inputs {', '.join(graph.inputs)}, but got no {', '.join(missing)}")
            ports = [port for port in self.inputs if port.name in inputs]
            given = {port.name: _as_input(inputs[port.name], port, run) for port in ports}
            count = _implicit_batch_size(ports, given)
            for port in ports:
                _check_shape(port, given[port.name], count)
            given |= {name: with_element_type(x, self._stored_types[name]) for name, x in self._weights.items()}
            results = run.graph(graph, given) if count is None else run_batch(run, graph, given, count)
            declared = {port.name: port.dtype for port in self.outputs}
            return [_as_declared(x, declared.get(name), run) for name, x in zip(graph.outputs, results, strict=True)]


# For the packages that build on a Model. These are functions, so that they stay out of its public interface.


def graph_of(model: Model) -> OnnxGraph:
    return model._graph


def weights_of(model: Model) -> Mapping[str, Tensor]:
    return model._weights


def run_as_stored(model: Model, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[OnnxValue]:
    """The outputs, with each node in the training mode that the file gives it."""
    given = model._by_name(inputs, named)
    return model._run(model._start(given, training=None), model._graph, given)


def run_subgraph(
    model: Model, graph: OnnxGraph, inputs: Mapping[Port, Tensor], weights: Mapping[str, Tensor], *, training: bool
) -> list[Any]:
    """The outputs of a part of the model, with other weights. It writes nothing that guards would notice."""
    clone = object.__new__(Model)
    vars(clone).update(vars(model), _weights=weights, inputs=tuple(inputs), training=training)
    return clone._results(graph, {port.name: x for port, x in inputs.items()})


def _as_input(x: Any, port: Port, run: OnnxInterpreter) -> OnnxValue:
    if port.dtype is None:  # a sequence, an optional value, or a tensor of which the file says nothing
        if x is None or isinstance(x, list):
            return x and [_as_input(item, port, run) for item in x]
        return x if isinstance(x, Tensor) else run.tensor(np.asarray(x))
    wanted = run.retyped.get(port.dtype, port.dtype)
    tensor = as_tensor(x, run.device, wanted if dtypes.is_float(wanted) else None)
    if dtypes.is_float(tensor.dtype) and not dtypes.is_float(wanted) and tensor.size:
        raise DTypeError(f"its input {port.name!r} takes {port.dtype}, but got {tensor.dtype}")
    if wanted.kind in "iu" and not np.can_cast(element_type(tensor), wanted) and tensor.size:
        low, high = dtypes.limits(wanted)
        check = CheckRange(range(int(low), int(high) + 1), f"for {port.name!r}, the number")
        tensor = check(cast(tensor, dtypes.int64))
    return converted(tensor, wanted)


def _implicit_batch_size(ports: Sequence[Port], given: Mapping[str, OnnxValue]) -> int | None:
    """How many samples there are, if there are several and every input is declared to hold one."""
    if not all(port.shape and len(port.shape) > 1 and port.shape[0] == 1 for port in ports):
        return None
    counts = [(getattr(x, "shape", ()) or (1,))[0] for x in given.values()]
    if not counts or counts.count(counts[0]) < len(counts):
        return None
    return counts[0] if is_symbolic(counts[0]) or counts[0] > 1 else None


def _check_shape(port: Port, x: OnnxValue, count: int | None) -> None:
    if port.shape is None or not isinstance(x, Tensor):
        return
    declared = port.shape if count is None else (count, *port.shape[1:])
    fixed = [(wanted, length) for wanted, length in zip(declared, x.shape, strict=False) if isinstance(wanted, int)]
    if len(declared) != x.ndim or any(wanted != length for wanted, length in fixed):
        raise ShapeError(f"its input {port.name!r} has shape {port.shape}, but got {x.shape}")


def _as_declared(value: OnnxValue, dtype: DType | None, run: OnnxInterpreter) -> OnnxValue:
    """An output in half precision again, if that is what the file declares."""
    return converted(run.tensor(value), dtype) if dtype is not None and dtype in WIDENED else value


def _as_result(value: OnnxValue, run: OnnxInterpreter) -> Any:
    if value is None or isinstance(value, list):
        return value and [_as_result(item, run) for item in value]
    return alias(value if isinstance(value, Tensor) else run.tensor(value))
