"""The classic `Layer`, and the subclass whose backward pass is automatic."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

import lionet as ln
from lionet._array.operands import as_float, as_shape, cast
from lionet._engine.core import tape
from lionet._engine.core.context import changed
from lionet._host.errors import ArgumentError, GradientError, LionetError, ShapeError
from lionet.singa._checks import listed
from lionet.singa._classic.specs import ParamSpec
from lionet.singa._layers.base import Layer as ModernLayer
from lionet.singa._tensor import Tensor, native, wrap
from lionet.singa._types import Native
from lionet.singa.device import Device
from lionet.singa.proto.model_pb2 import kEval, kTrain

ENGINES = ("cudnn", "singacpp", "singacuda", "singacl")

Flag: TypeAlias = bool | int
SampleShape: TypeAlias = Sequence[int] | None  # without the batch axis


def is_training(flag: Flag) -> bool:
    if not isinstance(flag, int | np.integer | np.bool_) or flag not in (False, True, kTrain, kEval):
        raise ArgumentError(f"the first argument is a flag: True or kTrain, False or kEval; not {flag!r:.60}")
    return flag in (True, kTrain)


def uses_cudnn_numerics() -> bool:
    """Whether `layer.engine` asks for cuDNN's arithmetic, which differs in details from that of SINGA's own."""
    engine = str(importlib.import_module("lionet.singa.layer").engine)  # that module imports this one
    if engine.lower() not in ENGINES:
        raise ArgumentError(f"layer.engine is one of {', '.join(ENGINES)}; not {engine!r}")
    return engine.lower() == "cudnn"


def is_list_of_shapes(shapes: Any) -> bool:
    return any(isinstance(first, list | tuple) for first in listed(shapes)[:1])


@contextmanager
def naming_layer_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except LionetError as error:
        error.layer = error.layer or name
        raise


class Layer(ModernLayer):
    """A layer with a hand-written backward pass. Subclasses define `setup`, `forward` and `backward`."""

    _initialized = True  # `setup` takes the place of `initialize`

    def __init__(self, name: str, conf: Any = None, **_: Any) -> None:
        self.name = name
        self.conf = conf
        self.has_setup = False
        self.param_specs: list[ParamSpec] = []
        self._out_shapes: Any = None
        self._values: list[Tensor] = []

    def setup(self, in_shapes: Any) -> None:
        """Prepare for samples of this shape, or for several inputs with this list of shapes."""
        self._out_shapes, self.has_setup = in_shapes, True

    def get_output_sample_shape(self) -> Any:
        """A shape, or a list of them if there are several outputs."""
        if self._out_shapes is None:
            raise ArgumentError(f"the layer {self.name} is not set up: give it input_sample_shape, or call setup()")
        return self._out_shapes

    def param_names(self) -> list[str]:
        return [spec.name for spec in self.param_specs]

    def param_values(self) -> list[Tensor]:
        return list(self._values)

    def to_device(self, device: Device) -> None:
        for value in self.param_values():
            value.to_device(device)

    def forward(self, flag: Flag, x: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward(flag, x)")

    def backward(self, flag: Flag, dy: Any) -> tuple[Any, list[Tensor]]:
        """The gradient for the input of the last `forward`, and those for the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define backward(flag, dy)")


class _ForwardPass(NamedTuple):
    inputs: list[Native]
    values: list[Native]
    outputs: list[Native]
    device: Device


class AutodiffLayer(Layer):
    """Subclasses define `_compute(training, x, *parameters)` in Lionet's tensors, and `_shapes` if those change.

    With `_takes_list`, x is a list, and with `_returns_list` the result is.
    """

    _compute: Callable[..., Any]
    _takes_list: ClassVar[bool] = False
    _returns_list: ClassVar[bool] = False
    _specs: Sequence[ParamSpec] = ()  # of the parameters; a subclass sets it before calling __init__
    _last_pass: _ForwardPass | None = None

    def __init__(self, name: str, input_sample_shape: Any = None) -> None:
        super().__init__(name)
        self.param_specs = list(self._specs)
        if input_sample_shape is not None:
            self.setup(input_sample_shape)

    def _shapes(self, sample: Any) -> tuple[Any, Sequence[tuple[int, ...]]]:
        """The shape of an output sample, and those of the parameters."""
        return sample, ()

    def setup(self, in_shapes: Any) -> None:
        """The parameters start as zeros, for the script to fill."""
        if self.has_setup:
            return
        with naming_layer_in_errors(self.name):
            samples = list(map(as_shape, in_shapes if is_list_of_shapes(in_shapes) else [in_shapes]))
            if len(samples) > 1 and not self._takes_list:
                raise ShapeError(f"it takes one input, not {len(samples)}; join them with Merge or Concat")
            out_shapes, shapes = self._shapes(samples if self._takes_list else samples[0])
        self._values = [Tensor(shape) for shape in shapes[: len(self.param_specs)]]
        super().setup(out_shapes)

    def forward(self, flag: Flag, x: Any) -> Any:
        with naming_layer_in_errors(self.name):
            training, given = is_training(flag), listed(x)
            if not given or (len(given) > 1 and not self._takes_list):
                raise ShapeError(f"it cannot take {len(given)} inputs")
            inputs = [ln.tensor(as_float(native(each)), requires_grad=training) for each in given]
            if not self.has_setup:
                self.setup([each.shape[1:] for each in inputs])
                self.to_device(given[0].device)
            values = [ln.tensor(native(value), requires_grad=training) for value in self._values]
            with changed(taping=training):
                outputs = listed(self._compute(training, inputs if self._takes_list else inputs[0], *values))
        self._last_pass = _ForwardPass(inputs, values, outputs, given[0].device) if training else None
        results = [wrap(y, given[0].device) for y in outputs]
        return results if self._returns_list else results[0]

    def backward(self, flag: Flag, dy: Any) -> tuple[Any, list[Tensor]]:
        """An empty tensor stands for zeros among the gradients given, and for none among the parameters'."""
        with naming_layer_in_errors(self.name):
            if self._last_pass is None:
                raise GradientError("each backward needs a forward in training before it")
            inputs, values, outputs, device = self._last_pass
            if len(listed(dy)) != len(outputs):
                raise ShapeError(f"it gave {len(outputs)} outputs, but got {len(listed(dy))} gradients")
            dys = list(map(_output_gradient, listed(dy), outputs))
            self._last_pass = None
            grads = tape.backpropagate(outputs, dys, inputs + values, create_graph=False)
        dxs = [wrap(ln.zeros_like(x) if dx is None else dx, device) for x, dx in zip(inputs, grads, strict=False)]
        dvalues = [Tensor((), device) if grad is None else wrap(grad, device) for grad in grads[len(inputs) :]]
        return dxs if self._takes_list else dxs[0], dvalues


def _output_gradient(dy: Tensor, y: Native) -> Native:
    grad = native(dy)
    if dy.is_empty():
        return ln.zeros_like(y)
    if grad.squeeze().shape != y.squeeze().shape:
        raise ShapeError(f"its output has shape {y.shape}, but the gradient has {grad.shape}")
    return cast(grad.reshape(y.shape), y.dtype)
