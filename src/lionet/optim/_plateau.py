"""A learning rate that follows a metric, and not the number of updates."""

import math
from collections.abc import Mapping
from typing import Any

from lionet._checks import as_choice, as_count, as_fraction, as_non_negative
from lionet._host.errors import ArgumentError, DTypeError
from lionet._optim.base import state_of
from lionet.optim._optimizer import Optimizer

_COUNTERS = ("best", "bad_epochs", "cooldown_left")


class ReduceLROnPlateau:
    """Multiplies an optimiser's rate by `factor` once a metric has not improved for more than `patience` epochs.

    Call `step` after each epoch, or pass it among the `callbacks` of `ln.fit`. `mode` is "min" or "max". An
    improvement counts if it exceeds the share `threshold` of the best value. `cooldown` epochs after a reduction are
    not counted, and the rate never falls below `min_lr`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise DTypeError(f"ReduceLROnPlateau takes the optimiser whose rate it sets, not {optimizer!r}")
        if state_of(optimizer).schedule is not None:
            raise ArgumentError("ReduceLROnPlateau needs an optimiser whose lr is a number, and not a schedule")
        self._optimizer = optimizer
        self.mode = as_choice(mode, "mode", ("min", "max"))
        self.factor = as_fraction(factor, "factor", below_one=True)
        self.patience = as_count(patience, "patience", least=0)
        self.threshold = as_non_negative(threshold, "threshold")
        self.cooldown = as_count(cooldown, "cooldown", least=0)
        self.min_lr = as_non_negative(min_lr, "min_lr")
        self._best, self._bad_epochs, self._cooldown_left = math.inf, 0, 0  # the best is negated in mode "max"

    def step(self, metric: Any) -> None:
        """Take an epoch's value. NaN is no improvement."""
        value = float(metric) if self.mode == "min" else -float(metric)
        margin = self.threshold * abs(self._best) if math.isfinite(self._best) else 0
        if value < self._best - margin:
            self._best, self._bad_epochs = value, 0
        else:
            self._bad_epochs += 1
        if self._cooldown_left:
            self._bad_epochs, self._cooldown_left = 0, self._cooldown_left - 1
        if self._bad_epochs > self.patience:
            rate = self._optimizer.lr
            self._optimizer.lr = min(rate, max(rate * self.factor, self.min_lr))
            self._bad_epochs, self._cooldown_left = 0, self.cooldown

    def state_dict(self) -> dict[str, Any]:
        """The best value and the counts of epochs. The rate itself is in the optimiser's state."""
        return dict(zip(_COUNTERS, (self._best, self._bad_epochs, self._cooldown_left), strict=True))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict`."""
        if set(state) != set(_COUNTERS):
            raise ArgumentError(f"the state of ReduceLROnPlateau has the keys {_COUNTERS}, not {tuple(state)}")
        best, bad_epochs, cooldown_left = (state[name] for name in _COUNTERS)
        self._best, self._bad_epochs, self._cooldown_left = float(best), int(bad_epochs), int(cooldown_left)

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"ReduceLROnPlateau({', '.join(settings)})"
