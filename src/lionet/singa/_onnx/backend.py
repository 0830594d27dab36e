"""An imported model as one of SINGA's layers. `lionet.onnx` runs it, and each run is one operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper
from onnx.backend.base import Backend, BackendRep

import lionet as ln
from lionet._array.operands import as_integer, cast
from lionet._engine.core.context import changed, context, eagerly
from lionet._engine.core.dtypes import is_float
from lionet._host.errors import ArgumentError, UnsupportedError
from lionet._layers.ports import Port
from lionet._onnx.importer.graph import OnnxGraph, check_names
from lionet._onnx.importer.loading import load
from lionet._onnx.importer.model import Model, graph_of, run_subgraph, weights_of
from lionet._onnx.importer.values import storage_dtype
from lionet.singa import device as devices
from lionet.singa._checks import listed
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._layers.base import Layer
from lionet.singa._operators.base import BuiltinOperator, mode
from lionet.singa._raw import Raw
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

__all__ = ["Backend", "SingaRep"]

_TRAINED = ("BatchNormalization", "Conv", "Gemm")  # SINGA trains their second and third inputs, whatever they hold


@dataclass(frozen=True)
class NodeInfo:
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]


class ImportedGraph(BuiltinOperator):
    """A part of a model's graph. It takes that part's inputs, and then the weights that get gradients."""

    def __init__(self, model: Model, graph: OnnxGraph, ports: Sequence[Port], weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.model, self.graph, self.ports, self.weights = model, graph, ports, weights
        self.trained = {name: weight for name, weight in weights.items() if weight.stores_grad and name in graph.used}

    def _compute(self, *xs: Native) -> list[Native]:
        weights = {name: _shaped(self.weights[name], like) for name, like in weights_of(self.model).items()}
        for name, x in zip(self.trained, xs[len(self.ports) :], strict=False):
            weights[name] = x.reshape(weights[name].shape)
        given = {port: _as_declared(x, port) for port, x in zip(self.ports, xs, strict=False)}
        results = run_subgraph(self.model, self.graph, given, weights, training=mode.training)
        if not all(isinstance(y, Native) for y in results):
            raise UnsupportedError("the model gives a sequence, which SINGA has no type for; use lionet.onnx.load")
        return results


def _shaped(weight: Tensor, like: Native) -> Native:
    """If possible the same handle, through which batch normalisation writes its statistics."""
    memory = weight.data._memory
    return memory if memory.shape == like.shape and not weight.is_transpose() else native(weight).reshape(like.shape)


def _as_declared(x: Native, port: Port) -> Native:
    """SINGA has no tensors without axes, nor of int64 or bool."""
    x = x.reshape(()) if port.shape == () and x.size == 1 else x
    return x if port.dtype is None or is_float(port.dtype) else cast(x, storage_dtype(port.dtype))


def _with_dynamic_axes(port: Port) -> Port:
    """SINGA does not check declared input sizes. A batch of 1 stays, since Lionet then keeps the samples apart."""
    if not port.shape:
        return port
    return port._replace(
        shape=(1 if port.shape[0] == 1 and len(port.shape) > 1 else None, *[None] * len(port.shape[1:]))
    )


class SingaRep(Layer, BackendRep):  # type: ignore[misc]
    """Given Tensors, or with `is_graph`, it gives Tensors and is differentiable; otherwise arrays.

    `tensor_map` has the weights by name.
    """

    def __init__(self, model: Any, device: devices.Device | str = "CPU") -> None:
        super().__init__()
        self.is_graph = False
        self._wanted_device = device
        self._model = load(model)
        trained = set(self._model.parameters())
        self._model.freeze()
        self._declared = {port.name: port.dtype for port in self._model.outputs if port.dtype is not None}
        if any(is_float(weight.dtype) and weight.dtype != ln.float32 for weight in weights_of(self._model).values()):
            self._model.to(ln.float32)
        trained |= {name for node in graph_of(self._model).nodes if node.kind in _TRAINED for name in node.inputs[1:3]}
        host = devices.get_default_device()
        self.tensor_map = {
            name: Tensor(data=Raw._view(x, x.shape or (1,), None, host), requires_grad=False, name=name)
            for name, x in weights_of(self._model).items()
        }
        for name in trained & self.tensor_map.keys():
            self.tensor_map[name].requires_grad = self.tensor_map[name].stores_grad = True
        nodes = [_node_info(node, index) for index, node in enumerate(model.graph.node) if node.op_type != "Constant"]
        self.layers = [(node, NodeOperator(self, node)) for node in nodes]
        self._imported_layers = list(self.layers)

    def _own_tensors(self, *, states: bool) -> list[Tensor]:
        floats = (weight for weight in self.tensor_map.values() if is_float(weight.data._memory.dtype))
        return [weight for weight in floats if states or weight.stores_grad]

    def run(self, x: Any, last_layers: int | None = None, aux_output: Sequence[str] = (), **_: Any) -> list[Any]:
        """The outputs, or those of the node `last_layers`, and then the values named in `aux_output`."""
        model, given = self._model, listed(x)
        if self.layers != self._imported_layers:
            raise UnsupportedError(
                "an imported model's layers cannot be changed; pass last_layers, or call them in turn"
            )
        if len(given) != len(model.inputs):
            raise ArgumentAssertionError(
                f"the model takes {[port.name for port in model.inputs]}, not {len(given)} inputs"
            )
        names = [*self._output_names(last_layers), *([aux_output] if isinstance(aux_output, str) else aux_output)]
        check_names(names, graph_of(model).defined | self.tensor_map.keys())
        graph, ports = graph_of(model).cut(names), list(map(_with_dynamic_axes, model.inputs))
        if self.is_graph or any(isinstance(each, Tensor) for each in given):
            return self._apply(graph, ports, given)
        device = self._move_weights(given)
        inputs = [ln.tensor(each, device=device._native) for each in given]
        with changed(taping=False):
            results = ImportedGraph(model, graph, ports, self.tensor_map)._compute(*inputs)
        arrays = (np.atleast_1d(y.numpy()) for y in results)
        return [y.astype(self._declared.get(name, y.dtype), copy=False) for name, y in zip(names, arrays, strict=True)]

    def forward(self, *inputs: Any, **options: Any) -> list[Any]:
        return self.run(inputs, **options)

    def _output_names(self, last_layers: int | None) -> Sequence[str]:
        if last_layers is None:
            return graph_of(self._model).outputs
        count, k = len(self.layers), as_integer(last_layers, "last_layers")
        if k >= count or not count:
            raise ArgumentError(f"last_layers is {k}, and the model has {count} nodes")
        node, _ = self.layers[k if k >= 0 else (-2 if k == -1 else k + 1) % count]
        return list(filter(None, node.outputs))

    def _apply(self, graph: OnnxGraph, ports: Sequence[Port], given: Sequence[Any]) -> list[Tensor]:
        device = self._move_weights(given)
        xs = [
            x if isinstance(x, Tensor) else Tensor(data=Raw._of(ln.tensor(x, device=device._native), device))
            for x in given
        ]
        op = ImportedGraph(self._model, graph, ports, self.tensor_map)
        return list(op(*xs, *op.trained.values()))

    def _move_weights(self, given: Sequence[Any]) -> devices.Device:
        """Bring the weights to the device of the inputs, or for arrays to the one that was asked for."""
        device = next((x.device for x in given if isinstance(x, Tensor)), self._wanted_device)
        if not isinstance(device, devices.Device):
            device = devices.get_default_device() if device == "CPU" else devices.create_cuda_gpu()
        for weight in self.tensor_map.values():
            raw = weight.data
            if raw._memory.device is not device._native:
                with eagerly() if context.recorder else changed():
                    weight.data = Raw._view(ln.nn.State(raw._memory.to(device._native)), raw._shape, raw._axes, device)
            elif raw.device() is not device:
                weight.to_device(device)
        return device


class NodeOperator:
    """One node by itself. It takes Tensors for those of its inputs that the file does not store, and gives a tuple."""

    def __init__(self, rep: SingaRep, node: NodeInfo) -> None:
        self._rep, self._node = rep, node

    def __call__(self, *xs: Tensor) -> tuple[Tensor, ...]:
        whole, outputs = graph_of(self._rep._model), tuple(filter(None, self._node.outputs))
        nodes = tuple(node for node in whole.nodes if outputs[0] in node.outputs)
        stored = whole.constants.keys() | self._rep.tensor_map.keys()
        inputs = tuple(name for node in nodes for name in node.reads if name not in stored)
        if len(xs) != len(inputs):
            raise ArgumentAssertionError(f"the node {self._node.name} takes {list(inputs)}, not {len(xs)} inputs")
        graph = replace(whole, inputs=inputs, outputs=outputs, nodes=nodes)
        return tuple(self._rep._apply(graph, [Port(name, None, None) for name in inputs], xs))


def _node_info(node: Any, index: int) -> NodeInfo:
    attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    name = node.name.replace(".", "_") or f"{node.op_type}_{index}"
    return NodeInfo(name, node.op_type, list(node.input), list(node.output), attrs)
