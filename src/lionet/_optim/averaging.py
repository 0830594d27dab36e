"""An exponential moving average (EMA) of a model's weights and running statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import changed, eagerly
from lionet._engine.core.handles import tensor_of, value_of
from lionet._engine.core.state import Guarded
from lionet._engine.ops.composite import fused
from lionet._host.errors import DTypeError
from lionet._layers.members import deduplicated, members, named_state
from lionet.nn import Layer, State

_WARMUP = 9  # until the decay is reached, the average spans about the last ninth of the updates


class WeightAverage(Guarded):
    """To be scored or saved, the average is swapped into the model. So the model need not be copied."""

    def __init__(self, model: Layer, decay: float) -> None:
        self.model, self.decay = model, decay
        self._averages: dict[str, State] = {}  # a shared tensor's under its first name
        self._loaded: dict[str, Tensor] = {}  # until the first update, before which lazy layers may have no tensors
        self._trained: dict[str, Tensor] | None = None  # the model's own state, while it holds the average

    def decay_at(self, update: int) -> float:
        """0 at the first update, so the initial weights never count."""
        return min(self.decay, (update - 1) / (update - 1 + _WARMUP))

    def update(self, decay: Tensor) -> None:
        """It can be compiled."""
        found = deduplicated(named_state(members(self.model)).items())
        tensors = {name: item for name, item in found.items() if dtypes.is_float(item.dtype)}
        if missing := {name: item for name, item in tensors.items() if name not in self._averages}:
            with eagerly():
                self._averages = self._averages | {name: self._start(name, item) for name, item in missing.items()}
            self._loaded = {}
        with changed(taping=False, scope=type(self).__name__):
            for name, item in tensors.items():
                self._averages[name].assign(_blend(self._averages[name], item, cast(decay, item.dtype)))

    def _start(self, name: str, item: Tensor) -> State:
        if item.dtype in dtypes.HALVES and item.requires_grad:
            raise DTypeError(
                f"ema cannot average {name} in {item.dtype}, where its small steps would be lost. "
                "Keep the weights in float32, and pass precision for mixed precision."
            )
        loaded = self._loaded.get(name)
        return State(tensor_of(value_of(item)) if loaded is None else loaded.to(item.device, item.dtype))

    def adopt(self) -> None:
        """Make the model's present state the average."""
        state = self.model.state_dict()
        self._loaded = {} if self._averages else state
        for name, average in self._averages.items():
            average.assign(state[name])

    def swap(self, averaged: bool) -> None:
        """Let the model hold the average, or its own state again."""
        if averaged and self._trained is None:
            self._trained = self.model.state_dict()
            self.model.load_state_dict(self._loaded | self._by_every_name(), strict=False)
        elif not averaged and self._trained is not None:
            self.model.load_state_dict(self._trained, strict=False)
            self._trained = None

    @contextmanager
    def swapped(self, averaged: bool) -> Iterator[None]:
        before = self._trained is not None
        self.swap(averaged)
        try:
            yield
        finally:
            self.swap(before)

    def _by_every_name(self) -> dict[str, Tensor]:
        named = named_state(members(self.model))
        averages = {named[name]: average.detach() for name, average in self._averages.items()}
        return {name: averages[item] for name, item in named.items() if item in averages}


@fused
def _blend(old: Tensor, new: Tensor, decay: Tensor) -> Tensor:
    return where(old == new, new, new + decay * (old - new))  # so that an infinite mask stays as it is
