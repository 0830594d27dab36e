"""An optimiser's parameters, learning rate and step count, which `DistOpt` shares with the optimiser that it wraps."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from lionet._array.creation import tensor
from lionet._array.operands import as_tensor
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import eagerly
from lionet._engine.core.handles import convert_state, keeps_no_history
from lionet._engine.core.state import Guarded, Trainable
from lionet._engine.core.tape import Entry
from lionet._host.errors import ArgumentError, DeviceError, DTypeError, GradientError, ShapeError
from lionet._layers.members import Member, device_of, joined, uncompiled
from lionet._layers.parameters import Parameters
from lionet._layers.trained import TrainedParameters
from lionet._layers.unregistered import reject_unregistered
from lionet.nn import Layer, State


class OptimizerState(Guarded):
    def __init__(self, parameters: object) -> None:
        roots = tuple(_roots(parameters, ""))
        if not roots:
            raise ArgumentError(
                "an optimiser got no parameters. Layers make theirs at their first call, so pass the layer itself."
            )
        self.trained = TrainedParameters(roots)
        is_fixed = all(isinstance(root, Tensor) for _, root in roots)
        self._listed_at = Entry().serial if is_fixed else None  # parameters that are made later have a higher one
        device = next(filter(None, (device_of(root) for _, root in roots)), None)
        self.rate = State(tensor(0.0, dtypes.float64, device))
        self.steps = State(tensor(0, dtypes.int64, device))
        self.schedule: Callable[[Tensor], Tensor] | None = None

    def next_rate(self) -> Tensor:
        """The learning rate of the next update, as a tensor that can be captured."""
        return self.rate if self.schedule is None else self.schedule(self.steps)

    def move_to_device_of(self, parameters: Iterable[Tensor]) -> None:
        devices = {parameter.device for parameter in parameters}
        if len(devices) > 1:
            names = " and ".join(sorted(map(str, devices)))
            raise DeviceError(f"an optimiser works on one device, but has parameters on {names}; use one for each")
        if (device := devices.pop()) is not self.steps.device:
            with eagerly():
                for state in (self.rate, self.steps):
                    convert_state(state, state.to(device))

    def trainable_parameters(self, loss: Tensor) -> list[Tensor]:
        """Raises if `loss` also depends on an unregistered parameter."""
        parameters = [parameter for parameter in self.trained.parameters().values() if parameter.requires_grad]
        reject_unregistered(loss, parameters, self._listed_at)
        return parameters

    def checked_gradients(self, grads: object) -> dict[Tensor, Tensor]:
        """The argument of `apply`, by parameter."""
        parameters = self.trained.parameters()
        checked = {}
        for name, given in _by_name(grads, parameters):
            parameter = parameters[name]
            if given is not None and parameter.requires_grad:
                gradient = as_tensor(given, parameter.device, dtypes.working(parameter.dtype))
                if gradient.shape != parameter.shape:
                    raise ShapeError(f"{name} has shape {parameter.shape}, but its gradient has {gradient.shape}")
                checked[parameter] = gradient
        if not checked:
            raise GradientError("apply got no gradient for any trainable parameter")
        return checked


def _roots(given: Any, path: str) -> Iterable[Member]:
    given = uncompiled(given)
    if isinstance(given, Parameters) and given.is_unmodified():
        given = given.layer
    if isinstance(given, Layer):
        return [(path, given)]
    if isinstance(given, Tensor):
        if not (isinstance(given, Trainable) or (given.requires_grad and keeps_no_history(given))):
            raise ArgumentError(
                f"tensor {path or '0'} cannot be trained: it must be an nn.Parameter, or made by "
                "ln.tensor(..., requires_grad=True). A state_dict holds only copies."
            )
        return [(path or "0", given)]
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise DTypeError(
            f"an optimiser takes layers and parameters, or lists and dicts of them, not {given!r}{_hint(given, path)}"
        )
    parts = given.items() if isinstance(given, Mapping) else enumerate(given)
    return [root for name, part in parts for root in _roots(part, joined(path, name))]


def _hint(given: object, path: str) -> str:
    if path.endswith((".lr", ".weight_decay")):
        return ". There are no parameter groups: set a parameter's lr_mult or decay_mult, or use two optimisers"
    if isinstance(given, str) and path:
        return ". A loop over parameters() gives their names, and one over parameters().values() the tensors"
    return ""


def _by_name(grads: Any, parameters: Mapping[str, Tensor]) -> Iterable[tuple[str, Any]]:
    if isinstance(grads, list | tuple):
        if len(grads) != len(parameters):
            raise ArgumentError(f"apply got a list of {len(grads)} gradients for {len(parameters)} parameters")
        return zip(parameters, grads, strict=True)
    if not isinstance(grads, Mapping):
        raise DTypeError(f"apply takes a dict or a list of gradients, not {type(grads).__name__}")
    names: dict[object, str] = {key: name for name, parameter in parameters.items() for key in (name, parameter)}
    unknown = [f"a tensor {key.shape}" if isinstance(key, Tensor) else repr(key) for key in grads if key not in names]
    if unknown:
        raise ArgumentError(f"apply got gradients for what is not among its parameters(): {', '.join(unknown)}")
    return [(names[key], gradient) for key, gradient in grads.items()]
