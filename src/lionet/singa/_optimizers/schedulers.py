"""Schedules for the learning rate and other hyperparameters."""

from lionet._checks import as_positive, as_real
from lionet._engine.core.context import changed, context, eagerly
from lionet._engine.core.state import Guarded
from lionet._host.errors import DTypeError
from lionet.singa._tensor import Tensor, native, require_tensor, wrap
from lionet.singa.device import Device


class DecayScheduler(Guarded):
    """Subclasses define `call`, from the step to the value. Both are tensors of shape (1,)."""

    def __init__(self, init_value: float) -> None:
        self.init_value = init_value

    def __call__(self, step: Tensor) -> Tensor:
        return self.call(require_tensor(step))

    def call(self, step: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define call(step)")

    def _is_zero(self) -> bool:
        """Whether it is known to be zero at every step."""
        return False


class _DeviceScalar:
    """A number that graphs read as data. Captures do not guard it, so a change causes no recapture."""

    def __init__(self) -> None:
        self._number = 0.0
        self.is_frozen_in_a_graph = False  # since a program's step has read it as a Python number
        self._copies: dict[Device, Tensor] = {}

    def set(self, number: float) -> None:
        for copy in self._copies.values():
            with changed(recorder=None, paused=None):
                copy.set_value(number)
        self._number = number

    def on(self, device: Device) -> Tensor:
        if device not in self._copies:
            with eagerly():
                self._copies[device] = Tensor((1,), device).set_value(self._number)
        return self._copies[device].clone()


class Constant(DecayScheduler):
    def __init__(self, init_value: float) -> None:
        self._value = _DeviceScalar()
        super().__init__(init_value)

    @property
    def init_value(self) -> float:
        if context.recorder is not None:
            self._value.is_frozen_in_a_graph = True
        return self._value._number

    @init_value.setter
    def init_value(self, number: float) -> None:
        if context.recorder is not None:
            context.recorder.effects.append("it set a setting of an optimiser")
        self._value.set(as_real(number, "the value of a Constant"))
        self._guarded_zero = number == 0  # which may change the form of an update, so captures guard it
        if self._value.is_frozen_in_a_graph:
            self._guarded_number = self._value._number

    def call(self, step: Tensor) -> Tensor:
        return self._value.on(step.device)

    def _is_zero(self) -> bool:
        return self._guarded_zero


class ExponentialDecay(DecayScheduler):
    """init_value * decay_rate ** (step / decay_steps), where `staircase` rounds the exponent down."""

    def __init__(self, init_value: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> None:
        super().__init__(as_real(init_value, "init_value"))
        self.decay_steps = as_positive(decay_steps, "decay_steps")
        self.decay_rate, self.staircase = as_real(decay_rate, "decay_rate"), staircase

    def call(self, step: Tensor) -> Tensor:
        exponent = step // self.decay_steps if self.staircase else step / self.decay_steps
        return wrap(self.init_value * self.decay_rate ** native(exponent), step.device)


def as_scheduler(setting: object, what: str) -> DecayScheduler:
    if isinstance(setting, DecayScheduler):
        return setting
    if not isinstance(setting, int | float) or type(setting) not in (int, float):
        raise DTypeError(f"{what} must be a Python float or int, or a DecayScheduler; not {type(setting).__name__}")
    return Constant(setting)
