"""An optimiser's state for each parameter: its step count, and its slots (the moments)."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from lionet._array.creation import tensor, zeros
from lionet._engine.core import Symbol, Tensor, dtypes
from lionet._engine.core.context import eagerly
from lionet._engine.core.handles import convert_state, read_value, tensor_of, value_of
from lionet._engine.core.state import Guarded
from lionet._layers.members import named_layers
from lionet._layers.state_dicts import Unmatched, lazy_owner, reject_mismatches
from lionet._layers.trained import TrainedParameters
from lionet.nn import State

COUNT = "step"  # what the count is called beside the slots in a state dict

Saved = dict[str, Mapping[str, Tensor]]  # by the name of the parameter, then of the slot


class ParameterState(NamedTuple):
    parameter: Tensor
    step: State
    slots: dict[str, State]


class SlotStore(Guarded):
    """The state of each parameter that has been updated.

    Parameters that have always been updated together share one count, so what follows from it, such as Adam's
    bias correction, is computed once for all of them. One that is left out of an update gets a count of its own.
    """

    def __init__(self) -> None:
        self.states: dict[Tensor, ParameterState] = {}  # filled in place, which a capture takes for setting up
        self.loaded: Saved = {}  # for parameters that do not exist yet
        self.late_splits = 0

    def prepare(self, parameters: Collection[Tensor], slots: Collection[str]) -> list[ParameterState]:
        """The states of the parameters that are about to be updated, with their slots created or converted."""
        known = dict(self.states)
        if not all(parameter in known and _is_ready(known[parameter], slots) for parameter in parameters):
            with eagerly():
                fresh = State(tensor(0, dtypes.int64, next(iter(parameters)).device))
                for parameter in parameters:
                    _make_ready(known.setdefault(parameter, ParameterState(parameter, fresh, {})), slots)
            self.states.update(known)
        states = [known.pop(parameter) for parameter in parameters]
        advancing = {state.step for state in states}
        if to_split := {state.step for state in known.values()} & advancing:
            self._split(to_split, known.keys())
        return states

    def _split(self, counts: set[State], skipped: Collection[Tensor]) -> None:
        with eagerly():
            copies = {count: State(tensor_of(value_of(count))) for count in counts}  # as they were before this step
        for count, copy in copies.items():
            value = read_value(count)
            if isinstance(value, Symbol) and value.node is not None:
                # An earlier update in the function being captured has advanced the count, and knew nothing of the
                # copy. Making up for that is right only once, and a changed number makes the graph serve only once.
                copy.assign(count)
                self.late_splits += 1
        for state in map(self.states.__getitem__, skipped):
            if state.step in copies:
                self.states[state.parameter] = state._replace(step=copies[state.step])

    def save(self, parameters: Mapping[str, Tensor]) -> Saved:
        states = {name: self.states[parameter] for name, parameter in parameters.items() if parameter in self.states}
        saved: Saved = {name: {COUNT: state.step, **state.slots} for name, state in states.items()}
        return saved | self.loaded

    def attach_loaded(self, trained: TrainedParameters) -> None:
        """Give the loaded values to those of their parameters that exist by now."""
        parameters, layers = trained.parameters(), named_layers(trained.members())
        existing = {name: parameters[name] for name in self.loaded if name in parameters}
        unknown = [name for name in self.loaded if name not in existing and not lazy_owner(name, layers)]
        shape_errors = [
            f"{name}.{slot} has shape {value.shape} where {parameter.shape} is needed"
            for name, parameter in existing.items()
            for slot, value in self.loaded[name].items()
            if slot != COUNT and value.shape != parameter.shape
        ]
        reject_mismatches(
            Unmatched([], [f"{name}.{slot}" for name in unknown for slot in self.loaded[name]]), shape_errors
        )
        if not existing:
            return
        counts: dict[int, State] = {}
        states = {}
        with eagerly():
            for name, parameter in existing.items():
                slots = {slot: State(value) for slot, value in self.loaded[name].items()}
                count = slots.pop(COUNT)
                states[parameter] = ParameterState(parameter, counts.setdefault(int(count), count), slots)
        self.states.update(states)
        for name in existing:
            del self.loaded[name]


def _is_ready(state: ParameterState, slots: Collection[str]) -> bool:
    device, dtype = state.parameter.device, dtypes.working(state.parameter.dtype)
    return state.step.device is device and all(
        name in state.slots and state.slots[name].dtype == dtype and state.slots[name].device is device
        for name in slots
    )


def _make_ready(state: ParameterState, slots: Collection[str]) -> None:
    """Make the missing slots, and convert the others if the parameter has changed its type or device."""
    device, dtype = state.parameter.device, dtypes.working(state.parameter.dtype)
    convert_state(state.step, state.step.to(device))
    for name in slots:
        if name in state.slots:
            convert_state(state.slots[name], state.slots[name].to(device, dtype))
        else:
            state.slots[name] = State(zeros(state.parameter.shape, dtype, device=device))
