"""Lionet as an ONNX backend: NumPy arrays in and out, with every node run as the file says."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lionet._autograd import no_grad
from lionet._engine.core import Tensor
from lionet._host.errors import DeviceError, UnsupportedError
from lionet._host.extras import require
from lionet._onnx.importer.loading import load
from lionet._onnx.importer.model import Model, run_as_stored
from lionet._onnx.importer.values import OnnxValue, to_host

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_onnx = require("onnx", "onnx", "lionet.onnx.backend")
_base = require("onnx.backend.base", "onnx", "lionet.onnx.backend")


class Prepared(_base.BackendRep):  # type: ignore[name-defined, misc]
    """A model that is ready to run."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._outputs = _base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The outputs, by place or by name, for one array, a list of them in order, or a dict."""
        named = inputs if isinstance(inputs, Mapping) else {}
        positional = () if named is inputs else inputs if isinstance(inputs, Sequence) else [inputs]
        with no_grad():
            results = run_as_stored(self._model, positional, named)
        outputs: tuple[Any, ...] = self._outputs(*map(_as_arrays, results))
        return outputs


def _as_arrays(value: OnnxValue) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return np.array(to_host(value))
    return value and [_as_arrays(item) for item in value]


def supports_device(device: str) -> bool:
    """Only "CPU" is taken, and stands for the device that LIONET_DEVICE names."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Any, device: str = "CPU", **_: Any) -> bool:
    """Whether Lionet has every operator and type that a model needs. A damaged one raises `DataError`."""
    try:
        prepare(model, device)
    except (DeviceError, UnsupportedError):
        return False
    return True


def prepare(model: Any, device: str = "CPU", **_: Any) -> Prepared:
    """Load a model, to be run any number of times with `.run(inputs)`."""
    if not supports_device(device):
        raise DeviceError(f"the ONNX backend takes the device 'CPU', not {device!r}; choose with LIONET_DEVICE")
    return Prepared(load(model))


def run_model(model: Any, inputs: Any, device: str = "CPU", **_: Any) -> tuple[Any, ...]:
    """Load a model and run it once. The outputs can be read by place or by name."""
    return prepare(model, device).run(inputs)


def run_node(
    node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, *, opset_version: int | None = None, **_: Any
) -> tuple[Any, ...]:
    """Run one `NodeProto`, with the meaning that it has in the newest opset unless another is given."""
    helper, names = _onnx.helper, [name for name in node.input if name]
    given = dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
    ports = [[_onnx.ValueInfoProto(name=name) for name in dict.fromkeys(side) if name] for side in (names, node.output)]
    opset = helper.make_opsetid(node.domain, opset_version or _onnx.defs.onnx_opset_version())
    return run_model(helper.make_model(helper.make_graph([node], "node", *ports), opset_imports=[opset]), given, device)
