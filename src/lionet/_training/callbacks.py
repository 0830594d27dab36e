"""The callbacks of `ln.fit`, and their state in a checkpoint."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lionet import nn, optim
from lionet._array.creation import tensor
from lionet._engine.core import Array, Tensor
from lionet._host.errors import ArgumentError, DataError, DTypeError
from lionet._training.progress import Report


@dataclass
class Run:
    """What a callback sees of a run of `fit`.

    `epoch` counts from 1, and `step` is the number of updates so far. `loss` is that of the last one, over all ranks.
    `reports` has one for each finished epoch, also from before a resume.
    """

    model: nn.Layer
    optimizer: optim.Optimizer
    is_rank_zero: bool
    epoch: int = 0
    step: int = 0
    loss: float = 0.0
    reports: list[Report] = field(default_factory=list)
    is_stopping: bool = False

    def stop(self) -> None:
        """End the run here, on all ranks. The epoch so far is still scored, reported and saved."""
        self.is_stopping = True


class Callback:
    """Code of yours that `fit` calls on every rank, outside the compiled step. Override what you need."""

    def on_start(self, run: Run) -> None:
        """Before the first step, also of a resumed run. Repeat here what you have changed, such as frozen layers."""

    def on_step(self, run: Run) -> None:
        """After each update."""

    def on_epoch(self, run: Run, report: Report) -> None:
        """After each epoch's test, and before its checkpoint. The model holds the weights that were scored."""

    def state_dict(self) -> dict[str, Any]:
        """What checkpoints keep, from rank 0: tensors, arrays and what JSON can hold, by name."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from what `state_dict` gave."""


class _OnPlateau(Callback):
    """Steps the scheduler with the test loss, or with the training loss if there is no test."""

    def __init__(self, scheduler: optim.ReduceLROnPlateau) -> None:
        if scheduler.mode != "min":
            raise ArgumentError("fit gives ReduceLROnPlateau the loss; for mode='max', call its step in a Callback")
        self._scheduler = scheduler

    def on_epoch(self, run: Run, report: Report) -> None:
        self._scheduler.step(report.loss if report.test_loss is None else report.test_loss)

    def state_dict(self) -> dict[str, Any]:
        return self._scheduler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scheduler.load_state_dict(state)


class CallbackStates(NamedTuple):
    values: dict[str, dict[str, Any]]  # the JSON of each callback that has any state
    arrays: dict[str, Array]  # under "callback.kind.key", where the kind says what to give back


class CallbackList:
    """In a checkpoint each goes by the name of its class. So those without state may come and go between resumes."""

    def __init__(self, given: Iterable[Callback | optim.ReduceLROnPlateau]) -> None:
        self.by_name: dict[str, Callback] = {}
        counts: Counter[str] = Counter()
        for each in given:
            if not isinstance(each, Callback | optim.ReduceLROnPlateau):
                raise DTypeError(f"a callback is an instance of a subclass of ln.Callback, not {each!r}")
            name = type(each).__name__
            counts[name] += 1
            numbered = name if counts[name] == 1 else f"{name}#{counts[name]}"
            self.by_name[numbered] = each if isinstance(each, Callback) else _OnPlateau(each)

    def states(self) -> CallbackStates:
        states = CallbackStates({}, {})
        for name, callback in self.by_name.items():
            state = callback.state_dict()
            if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
                raise DTypeError(f"{name}.state_dict must give a dict with strings as keys, not {state!r:.60}")
            if state and type(callback).load_state_dict is Callback.load_state_dict:
                raise DTypeError(f"{name} has a state_dict, so it needs a load_state_dict too")
            for key, item in state.items():
                values = states.values.setdefault(name, {})
                if isinstance(item, Tensor | np.ndarray | np.generic):
                    kind = (
                        "tensor" if isinstance(item, Tensor) else "array" if isinstance(item, np.ndarray) else "number"
                    )
                    states.arrays[f"{name}.{kind}.{key}"] = np.asarray(item)
                else:
                    values[key] = _checked_json(item, f"{key!r} in the state of {name}")
        return states

    def load(self, saved: CallbackStates) -> None:
        if absent := saved.values.keys() - self.by_name.keys():
            raise ArgumentError(f"it has the state of the callback {min(absent)}, which is not given now")
        states = {name: dict(values) for name, values in saved.values.items()}
        for path, array in saved.arrays.items():
            name, _, rest = path.partition(".")
            kind, _, key = rest.partition(".")
            if name not in states:
                raise DataError(f"its checkpoint has a tensor {path!r} of no callback")
            own = np.array(array)
            states[name][key] = tensor(own, own.dtype) if kind == "tensor" else own if kind == "array" else own[()]
        for name, state in states.items():
            self.by_name[name].load_state_dict(state)


def _checked_json(item: object, what: str) -> object:
    if not _survives_json(item):
        raise DTypeError(
            f"{what} cannot be saved as it is: {item!r:.60}. Give a tensor, an array, or numbers and strings in lists "
            "and in dicts with strings as keys."
        )
    return json.loads(json.dumps(item))


def _survives_json(item: object) -> bool:
    if isinstance(item, dict):
        return all(isinstance(key, str) and _survives_json(part) for key, part in item.items())
    if isinstance(item, list):
        return all(map(_survives_json, item))
    return item is None or isinstance(item, int | float | str)
