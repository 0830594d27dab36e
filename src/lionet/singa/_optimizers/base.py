"""The base optimiser: scheduled hyperparameters, and per-parameter state keyed by name."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lionet._engine.core import apply
from lionet._engine.core.context import context, eagerly
from lionet._engine.core.state import Guarded
from lionet._engine.ops.composite import Fused
from lionet._host.errors import ArgumentError, GradientError
from lionet._host.interrupts import uninterrupted
from lionet.singa import _types
from lionet.singa._checks import as_mapping, listed, require_name
from lionet.singa._errors import MissingKeyError, ShapeAssertionError
from lionet.singa._operators.traversal import backward
from lionet.singa._optimizers.hyperparameters import Hyperparameter
from lionet.singa._optimizers.schedulers import DecayScheduler, as_scheduler
from lionet.singa._raw import moved
from lionet.singa._tensor import Tensor, move_to_first, native, require_tensor
from lionet.singa._timing import UPDATE, step_phase
from lionet.singa._types import Native
from lionet.singa.device import Device

_SHORT_NAMES = {"momentum": "mom", "dampening": "dam", "weight_decay": "decay"}  # as in `mom_value`


class _StateKeys:
    """Tells apart parameters that got the same name, as those of layers without a parent do."""

    def __init__(self) -> None:
        self._owners: dict[str, weakref.ref[Tensor]] = {}

    def of(self, name: str, parameter: Tensor) -> str:
        if not parameter.stores_grad or name != parameter.name:
            return name
        for number in itertools.count(1):
            key = name if number == 1 else f"{name}#{number}"
            owner = self._owners[key]() if key in self._owners else None
            if owner is None or owner.data._memory is parameter.data._memory:
                break
        self._owners[key] = weakref.ref(parameter)
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return _StateKeys, ()


def require_parameters(parameters: Sized) -> None:
    if len(parameters) == 0:
        raise GradientError(
            "the loss depends on no tensor with stores_grad=True. Only layers and the functions of autograd record "
            "gradients; operators such as +, indexing and the functions of tensor do not."
        )


class Optimizer(Guarded):
    """Each setting, such as `lr`, is a scheduler, and a tensor such as `lr_value` has its value at this step.

    What is assigned to that tensor counts until `step` asks the scheduler again.
    """

    _SLOTS: ClassVar[tuple[str, ...]] = ()  # the attributes that keep a tensor for each parameter, by its name

    lr: DecayScheduler
    lr_value: Tensor

    def __init__(self, lr: float | DecayScheduler, dtype: int = _types.float32) -> None:
        _types.dtype_of(dtype)
        self.dtype = dtype
        self.step_counter = Tensor((1,))
        self._settings: dict[str, Hyperparameter] = {}
        self._registered: dict[int, tuple[Tensor, dict[str, DecayScheduler]]] = {}  # by the id of the parameter
        self._keys = _StateKeys()
        for slot in self._SLOTS:
            setattr(self, slot, {})
        self._add_settings(lr=lr)

    def _add_settings(self, **settings: object) -> None:
        for name, setting in settings.items():
            self._settings[name] = Hyperparameter(name, setting, self.step_counter)
            for attribute in (name, _value_name(name)):
                vars(self).pop(attribute, None)  # which a subclass may have set first, and would hide the setting

    def _setting_behind(self, attribute: str) -> Hyperparameter | None:
        settings: dict[str, Hyperparameter] = vars(self).get("_settings", {})
        return next((each for name, each in settings.items() if attribute in (name, _value_name(name))), None)

    if not TYPE_CHECKING:  # or mypy would accept any attribute

        def __getattr__(self, name: str) -> object:
            if (setting := self._setting_behind(name)) is None:
                return object.__getattribute__(self, name)
            return setting.get_scheduler() if name == setting.name else setting.get_value()

    def __setattr__(self, name: str, value: object) -> None:
        """A new setting counts from the next update on. A number in the place of a number costs no new capture."""
        if (setting := self._setting_behind(name)) is None:
            super().__setattr__(name, value)
        elif name == setting.name:
            setting.set_scheduler(value, self.step_counter)
        else:
            setting.set_value(value if isinstance(value, Tensor) else _float_copy(value))

    def _evaluate(self) -> None:
        for setting in self._settings.values():
            setting.evaluate(self.step_counter)

    def register(self, param_group: Sequence[Tensor], config: Mapping[str, object]) -> None:
        """Give some parameters settings of their own, as in {"lr": 0.01}."""
        if unknown := sorted(as_mapping(config, "a dict of settings").keys() - self._settings.keys()):
            raise ArgumentError(f"{unknown[0]!r} is none of this optimiser's settings: {', '.join(self._settings)}")
        own = {name: as_scheduler(setting, name) for name, setting in config.items()}
        self._registered |= {id(parameter): (parameter, own) for parameter in listed(param_group)}

    def __call__(self, loss: Tensor) -> None:
        self.call(loss)
        self.step()

    def call(self, loss: Tensor) -> None:
        """Update each parameter behind the loss, without advancing the step."""
        pairs = list(backward(loss))
        require_parameters(pairs)
        with uninterrupted():
            for parameter, gradient in pairs:
                self.update(parameter, gradient)

    def apply(self, param_name: str, param_value: Tensor, param_grad: Tensor) -> None:
        """Update one tensor in place, with the state that is kept under its name."""
        raise NotImplementedError(f"{type(self).__name__} must define apply()")

    def step(self) -> None:
        with step_phase(UPDATE):
            self.step_counter.data += 1
            self._evaluate()

    def update(self, param: Tensor, grad: Tensor) -> None:
        self.apply(require_tensor(param).name, param, grad)

    def backward_and_update(self, loss: Tensor) -> None:
        self(loss)

    def device_check(self, *inputs: Tensor) -> None:
        """Move the other tensors to the device of the first."""
        move_to_first(inputs)

    def _apply_rule(
        self, rule: Callable[..., Sequence[Native]], name: str, parameter: Tensor, gradient: Tensor, **options: Any
    ) -> None:
        """Update by a rule, which takes the weight, its gradient and by name the slots and settings."""
        require_name(name)
        weight, grad = native(parameter), native(gradient)
        if weight.shape != grad.shape:
            raise ShapeAssertionError(f"{name} has shape {weight.shape}, but its gradient has {grad.shape}")
        scalars = {"step": self.step_counter} | {each.name: each.value for each in self._settings.values()}
        for scalar in scalars.values():
            _move_scalar(scalar, parameter.device)
        _, own = self._registered.get(id(parameter), (parameter, {}))
        scalars |= {setting: scheduler(self.step_counter) for setting, scheduler in own.items()}
        slots = {slot: self._slot(slot, name, parameter) for slot in self._used_slots(own)}
        with step_phase(UPDATE):
            op = Fused(rule, (("names", (*slots, *scalars)), *options.items()))
            kept = map(native, (*slots.values(), *scalars.values()))
            results = apply(op, weight, moved(grad, weight.device), *kept)
        for tensor, result in zip([parameter, *slots.values()], results, strict=True):
            tensor.data._write(result)

    def _used_slots(self, own: Mapping[str, DecayScheduler]) -> tuple[str, ...]:
        return self._SLOTS

    def _slot(self, slot: str, name: str, parameter: Tensor) -> Tensor:
        kept: dict[str, Tensor] = getattr(self, slot)
        key = self._keys.of(name, parameter)
        if key not in kept:
            with eagerly():
                kept[key] = Tensor(parameter.shape, parameter.device)
        if kept[key].shape != parameter.shape:
            raise ShapeAssertionError(f"{slot}[{key!r}] has shape {kept[key].shape}, but {name} has {parameter.shape}")
        kept[key].to_device(parameter.device)
        return kept[key]

    def get_states(self) -> dict[str, Any]:
        return {"step_counter": float(native(self.step_counter)), **{slot: getattr(self, slot) for slot in self._SLOTS}}

    def set_states(self, states: Mapping[str, Any]) -> None:
        """Carry on from copies of what `get_states` gave. Arrays may stand for the tensors."""
        if "step_counter" not in as_mapping(states, "a dict such as get_states() gives"):
            raise MissingKeyError("the states of an optimiser need a step_counter")
        slots = {
            slot: {name: _float_copy(x) for name, x in states[slot].items()} for slot in self._SLOTS if slot in states
        }
        self.step_counter.copy_data(_float_copy(states["step_counter"]))
        vars(self).update(slots)
        self._evaluate()


def _value_name(setting: str) -> str:
    return f"{_SHORT_NAMES.get(setting, setting)}_value"


def _move_scalar(scalar: Tensor, device: Device) -> None:
    """Move one of the optimiser's tensors. As a new raw tensor it counts as setting up, and invalidates no capture."""
    if scalar.device is not device and not (context.recorder and context.recorder.uses(scalar.data._memory)):
        with eagerly():
            scalar.data = scalar.data.Clone()
            scalar.to_device(device)
    scalar.to_device(device)


def _float_copy(x: Any) -> Tensor:
    return x.as_type(_types.float32) if isinstance(x, Tensor) else Tensor(data=np.asarray(x))
