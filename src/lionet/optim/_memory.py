"""What an optimiser remembers of each parameter: how often it has been updated, and its slots (the moments)."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from lionet._array.creation import tensor, zeros
from lionet._engine.core import dtypes
from lionet._engine.core.context import eagerly
from lionet._engine.core.handles import convert_state, read_value, tensor_of, value_of
from lionet._engine.core.ir import Symbol
from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor
from lionet._layers.members import named_layers
from lionet._layers.state_dicts import Unmatched, lazy_owner, reject_mismatches
from lionet.nn import State
from lionet.optim._sources import Sources

COUNT = "step"  # what the count is called beside the slots in a state dict

Saved = dict[str, Mapping[str, Tensor]]  # by the name of the parameter, then of the slot


class Record(NamedTuple):
    parameter: Tensor
    updates: State
    slots: dict[str, State]


class Memory(Guarded):
    """A record for each parameter that has been updated.

    Parameters that have always been updated together share one count, so what follows from it, such as Adam's
    bias correction, is computed once for all of them. One that is left out of an update gets a count of its own.
    """

    def __init__(self) -> None:
        self.records: tuple[Record, ...] = ()
        self.loaded: Saved = {}  # for parameters that do not exist yet
        self.late_splits = 0

    def recall(self, parameters: Collection[Tensor], slots: Collection[str]) -> list[Record]:
        """The records of the parameters that are about to be updated, with these slots, ready for use."""
        known = {record.parameter: record for record in self.records}
        if not all(parameter in known and _is_ready(known[parameter], slots) for parameter in parameters):
            with eagerly():
                fresh = State(tensor(0, dtypes.int64, next(iter(parameters)).device))
                for parameter in parameters:
                    _make_ready(known.setdefault(parameter, Record(parameter, fresh, {})), slots)
            self.records = tuple(known.values())
        records = [known.pop(parameter) for parameter in parameters]
        advancing = {record.updates for record in records}
        if left_behind := {record.updates for record in known.values()} & advancing:
            self._split(left_behind, known.keys())
        return records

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
        self.records = tuple(
            record._replace(updates=copies.get(record.updates, record.updates))
            if record.parameter in skipped
            else record
            for record in self.records
        )

    def save(self, parameters: Mapping[str, Tensor]) -> Saved:
        known = {record.parameter: record for record in self.records}
        records = {name: known[parameter] for name, parameter in parameters.items() if parameter in known}
        saved: Saved = {name: {COUNT: record.updates, **record.slots} for name, record in records.items()}
        return saved | self.loaded

    def adopt(self, sources: Sources) -> None:
        """Make records of what was loaded for the parameters that exist by now."""
        parameters, layers = sources.parameters(), named_layers(sources.members())
        arrived = {name: parameters[name] for name in self.loaded if name in parameters}
        strangers = [name for name in self.loaded if name not in arrived and not lazy_owner(name, layers)]
        misfits = [
            f"{name}.{slot} has shape {value.shape} where {parameter.shape} is needed"
            for name, parameter in arrived.items()
            for slot, value in self.loaded[name].items()
            if slot != COUNT and value.shape != parameter.shape
        ]
        reject_mismatches(
            Unmatched([], [f"{name}.{slot}" for name in strangers for slot in self.loaded[name]]), misfits
        )
        if not arrived:
            return
        counts: dict[int, State] = {}
        records = []
        with eagerly():
            for name, parameter in arrived.items():
                slots = {slot: State(value) for slot, value in self.loaded[name].items()}
                count = slots.pop(COUNT)
                records.append(Record(parameter, counts.setdefault(int(count), count), slots))
        self.records += tuple(records)
        for name in arrived:
            del self.loaded[name]


def _is_ready(record: Record, slots: Collection[str]) -> bool:
    device, dtype = record.parameter.device, dtypes.working(record.parameter.dtype)
    return record.updates.device is device and all(
        name in record.slots and record.slots[name].dtype == dtype and record.slots[name].device is device
        for name in slots
    )


def _make_ready(record: Record, slots: Collection[str]) -> None:
    """Make the missing slots, and let all of them follow a parameter that has changed its type or device."""
    device, dtype = record.parameter.device, dtypes.working(record.parameter.dtype)
    convert_state(record.updates, record.updates.to(device))
    for name in slots:
        if name in record.slots:
            convert_state(record.slots[name], record.slots[name].to(device, dtype))
        else:
            record.slots[name] = State(zeros(record.parameter.shape, dtype, device=device))
