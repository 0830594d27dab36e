"""The network of SINGA 1 and 2: classic layers, run in the order in which they were added."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lionet._checkpoint.singa import VERSION_KEY, pickles, read_magic, snapshots, version_record
from lionet._engine.core import Array
from lionet._host.errors import ArgumentError, DataError, DTypeError, GradientError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet.singa import tensor
from lionet.singa._checks import listed
from lionet.singa._classic.base import Flag, Layer, is_list_of_shapes, is_training
from lionet.singa._classic.specs import ParamSpec
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._tensor import Tensor, native
from lionet.singa.device import Device
from lionet.singa.loss import Loss
from lionet.singa.metric import Metric

__all__ = ["FeedForwardNet", "verbose"]

verbose = False  # whether to print the mean absolute value of each layer's output

_PICKLE = ".pickle"
_Layer = TypeVar("_Layer", bound=Layer)
_Port: TypeAlias = tuple[str, int]  # a layer's name, and which of its outputs
_LayerGradients: TypeAlias = tuple[list[str], list[Tensor], list[Tensor], dict[str, Any]]


class FeedForwardNet:
    def __init__(self, loss: Loss | None = None, metric: Metric | None = None) -> None:
        self.loss, self.metric = loss, metric
        self.layers: list[Layer] = []
        self._sources: dict[str, list[_Port]] = {}
        self._branches: dict[str, int] = {}  # the number of outputs of each layer that gives a list of them
        self._unused_outputs: dict[_Port, Any] = {}  # the outputs of the last pass that no layer took

    def add(self, lyr: _Layer, src: Layer | Sequence[Layer] | None = None) -> _Layer:
        """Append a layer that takes the next unused output of each of `src`: by default, of the last layer."""
        if not isinstance(lyr, Layer):
            raise DTypeError(f"a FeedForwardNet takes classic layers, made with a name first, not {type(lyr).__name__}")
        self._forget_removed_layers()
        if lyr.name in self._sources:
            raise ArgumentAssertionError(f"the net has a layer named {lyr.name!r} already")
        ports: list[_Port] = []
        shapes = []
        for source in self.layers[-1:] if src is None else listed(src):
            ports.append(self._free_port(source, ports))
            shape = source.get_output_sample_shape()
            shapes.append(shape[ports[-1][1]] if source.name in self._branches else shape)
        if shapes and not lyr.has_setup:
            lyr.setup(shapes if len(shapes) > 1 else shapes[0])
        out = lyr.get_output_sample_shape()
        print(lyr.name, out)
        if is_list_of_shapes(out):
            self._branches[lyr.name] = len(out)
        self._sources[lyr.name] = ports
        self.layers.append(lyr)
        return lyr

    def _forget_removed_layers(self) -> None:
        """A program that fine-tunes takes the last layers out of `layers`, and adds new ones."""
        for name in self._sources.keys() - {layer.name for layer in self.layers}:
            del self._sources[name]
            self._branches.pop(name, None)

    def _free_port(self, source: Layer, claimed: list[_Port]) -> _Port:
        if not any(source is layer for layer in self.layers):
            raise ArgumentAssertionError(f"the source {getattr(source, 'name', source)!r} is not a layer of this net")
        used = sum(name == source.name for ports in (*self._sources.values(), claimed) for name, _ in ports)
        if used == self._branches.get(source.name, 1):
            raise ArgumentAssertionError(f"each output of {source.name} feeds a layer already; branch with a Split")
        return source.name, used

    def to_device(self, dev: Device) -> None:
        for layer in self.layers:
            layer.to_device(dev)

    def param_values(self) -> list[Tensor]:
        return [value for layer in self.layers for value in layer.param_values()]

    def param_names(self) -> list[str]:
        return [name for layer in self.layers for name in layer.param_names()]

    def param_specs(self) -> list[ParamSpec]:
        return [spec for layer in self.layers for spec in layer.param_specs]

    def _check_names(self, *names: str | None) -> None:
        if not self.layers:
            raise ArgumentError("the net has no layers yet")
        for name in names:
            if name is not None and not (isinstance(name, str) and name in self._sources):
                raise ArgumentAssertionError(f"the net has no layer named {name!r}")

    def forward(self, flag: Flag, x: Any, output: Sequence[str] = (), freeze: str | None = None) -> Any:
        """The outputs that no layer takes and those of the layers in `output`: one, or a dict of them by name.

        `x` is the first layer's input, or a dict of inputs by layer. The layers before `freeze` run in eval mode.
        """
        is_training(flag)
        output = listed(output)
        self._check_names(*output, *(x if isinstance(x, Mapping) else ()), freeze)
        given = x if isinstance(x, Mapping) else {self.layers[0].name: x}
        pending: dict[_Port, Any] = {}
        results, is_frozen = {}, freeze is not None
        for layer in self.layers:
            name, inputs = layer.name, [pending.pop(port) for port in self._sources[layer.name]]
            inputs += listed(given[name]) if name in given else []
            if not inputs:
                raise ArgumentAssertionError(f"the layer {name} has no input; pass a dict from layer names to tensors")
            is_frozen = is_frozen and name != freeze
            y = layer.forward(False if is_frozen else flag, _one_or_all(inputs))
            pending |= {(name, place): each for place, each in enumerate(y if name in self._branches else [y])}
            if name in output:
                results[name] = y
            if verbose:
                print(f"{name}: {', '.join(f'{each.l1():f}' for each in listed(y))}")
        self._unused_outputs = pending
        unused = {name: _one_or_all([pending[port] for port in ports]) for name, ports in self._unused_ports().items()}
        results = unused | results
        return next(iter(results.values())) if len(results) == 1 else results

    def _unused_ports(self) -> dict[str, list[_Port]]:
        ports: dict[str, list[_Port]] = {}
        for port in self._unused_outputs:
            ports.setdefault(port[0], []).append(port)
        return ports

    def backward(self, dy: Any, output: Sequence[str] = (), freeze: str | None = None) -> Iterator[_LayerGradients]:
        """For each layer from the last back to `freeze`: its parameters' names, values and gradients, and a dict.

        `dy` is like the result of `forward`. The dict has the input gradients, so far, of the layers in `output`.
        """
        output = listed(output)
        self._check_names(*output, freeze)
        pending, requested = self._output_gradients(dy), {}
        for layer in reversed(self.layers):
            name, sources = layer.name, self._sources[layer.name]
            dys = [pending.pop((name, place)) for place in range(self._branches.get(name, 1))]
            dx, grads = layer.backward(True, dys if name in self._branches else dys[0])
            pending |= dict(zip(sources, listed(dx), strict=False))
            if name in output:
                requested[name] = dx
            yield layer.param_names(), layer.param_values(), list(grads), requested
            if name == freeze:
                return

    def _output_gradients(self, dy: Any) -> dict[_Port, Any]:
        """A gradient for each output that no layer took: zeros, where the dict has none."""
        ends = self._unused_ports()
        if not ends:
            raise GradientError("the net's backward needs a forward before it")
        given = dy if isinstance(dy, Mapping) else {self.layers[-1].name: dy}
        if not given.keys() <= ends.keys() or (len(ends) > 1 and given is not dy):
            raise ArgumentAssertionError(f"the gradients must be a dict for the net's outputs, {', '.join(ends)}")
        gradients: dict[_Port, Any] = {}
        for name, ports in ends.items():
            grads = given[name] if name in given else _zeros([self._unused_outputs[port] for port in ports])
            parts = listed(grads) if name in self._branches else [_unwrap(grads)]
            if len(parts) != len(ports):
                raise ArgumentAssertionError(f"{name} has {len(ports)} unused outputs, but got {len(parts)} gradients")
            gradients |= dict(zip(ports, parts, strict=True))
        return gradients

    def _scores(self, flag: Flag, x: Any) -> Tensor:
        out = self.forward(flag, x)
        if not isinstance(out, Tensor):
            raise ArgumentError("a loss or a metric needs a net with one output; call forward and backward instead")
        return out

    def train(self, x: Any, y: Tensor) -> tuple[list[Tensor], tuple[float, float | None]]:
        """The gradients of the batch's mean loss, in the order of `param_values`; and that loss and the metric."""
        if self.loss is None:
            raise ArgumentAssertionError("training needs a net that was given a loss")
        out = self._scores(True, x)
        loss = float(native(self.loss.forward(True, out, y)).mean())
        metric = None if self.metric is None else self.metric.evaluate(out, y)
        layers = [grads for _, _, grads, _ in self.backward(self.loss.backward() / out.shape[0])]
        return [grad for grads in reversed(layers) for grad in grads], (loss, metric)

    backprob = train

    def evaluate(self, x: Any, y: Tensor) -> tuple[float | None, float | None]:
        """The mean loss and metric in eval mode, or None for one that the net was not given."""
        out = self._scores(False, x)
        loss = None if self.loss is None else self.loss.evaluate(False, out, y)
        return loss, None if self.metric is None else self.metric.evaluate(out, y)

    def predict(self, x: Any) -> Tensor:
        """The softmax of the first output in eval mode."""
        out = self.forward(False, x)
        return tensor.softmax(listed(next(iter(out.values())) if isinstance(out, dict) else out)[0])

    def save(self, f: str | os.PathLike[str], buffer_size: int = 10, use_pickle: bool = False) -> None:
        """Write the snapshot `<f>.bin`, or `<f>.pickle`."""
        parameters = list(zip(self.param_names(), self.param_values(), strict=True))
        path, named = os.fspath(Path(f).expanduser()), dict(parameters)
        if len(named) < len(parameters):
            twice = next(name for name, value in parameters if named[name] is not value)
            raise ArgumentError(f"two parameters are named {twice!r}, so a file could hold only one of them")
        arrays = {name: native(value).numpy() for name, value in parameters}
        if use_pickle:
            pickles.write(Path(path.removesuffix(_PICKLE) + _PICKLE), {VERSION_KEY: snapshots.VERSION_5, **arrays})
        else:
            arrays = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}
            snapshots.write(path.removesuffix(".bin"), version_record() | arrays)

    def load(self, f: str | os.PathLike[str], buffer_size: int = 10, use_pickle: bool = False) -> None:
        """Only the number of elements must fit. A parameter that the file lacks gets a notice, and stays as it is."""
        found, matched = _read_parameters(os.fspath(Path(f).expanduser()), use_pickle), []
        for name, value in zip(self.param_names(), self.param_values(), strict=True):
            key = name if name in found else "_".join(name.rsplit("/", 1))  # as it was spelt before version 1101
            if key not in found:
                print(f"Param: {name} missing in the checkpoint file")
            elif (array := found[key]) is None or array.size != value.size():
                given = "no array" if array is None else f"shape {array.shape}"
                raise ShapeError(f"{name} has shape {value.shape}, but {f} holds {given} for it")
            else:
                matched.append((value, Tensor(device=value.device, dtype=value.dtype, data=array)))
        with uninterrupted():  # after all the checks, so that an error changes no parameter
            for value, loaded in matched:
                value.copy_data(loaded)


def _read_parameters(path: str, use_pickle: bool) -> Mapping[str, Array | None]:
    if use_pickle:
        other = path.removesuffix(_PICKLE) if path.endswith(_PICKLE) else path + _PICKLE
        return pickles.read(Path(other if not Path(path).is_file() and Path(other).is_file() else path))
    prefix = path.removesuffix(".bin")
    found = snapshots.find(prefix)
    if found in (None, Path(path)) and Path(path).is_file() and pickles.START.match(read_magic(Path(path))):
        return pickles.read(Path(path))  # SINGA 1.0 had only pickles, and no use_pickle
    if found is None:
        raise DataError(f"neither {prefix}.bin nor {prefix}.model exists; for a pickle, pass use_pickle=True")
    return snapshots.read(found)


def _one_or_all(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _unwrap(grads: Any) -> Any:
    return _one_or_all(grads) if isinstance(grads, list) else grads


def _zeros(outputs: Any) -> Any:
    return tensor.zeros_like(outputs) if isinstance(outputs, Tensor) else list(map(_zeros, outputs))
