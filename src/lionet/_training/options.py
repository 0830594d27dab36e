"""The settings of a run, which `ln.fit` and `lionet train` share."""

import dataclasses
import os
from collections.abc import Sequence

from lionet import optim
from lionet._checks import as_count, as_fraction
from lionet._host.errors import ArgumentError, DTypeError
from lionet._training import defaults
from lionet._training.callbacks import Callback
from lionet._training.scoring import Metrics


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The arguments of `fit` with the same names."""

    epochs: int | None
    optimizer: str | optim.Optimizer | None
    lr: float | None
    schedule: str | None
    weight_decay: float | None
    accumulate: int
    ema: float | None
    patience: int | None
    precision: str
    graph: bool
    exchange: str | None
    out: str | os.PathLike[str] | None
    resume: bool
    overwrite: bool
    checkpoint_every: int | None
    keep_every: int | None
    log_every: int | None
    metrics: Metrics | None = None
    monitor: str | None = None
    callbacks: Sequence[Callback | optim.ReduceLROnPlateau] = ()
    default_epochs: int = defaults.EPOCHS

    @property
    def total_epochs(self) -> int:
        return self.epochs or self.default_epochs

    @property
    def has_schedule(self) -> bool:
        """Whether the rate follows a schedule that is made for the length of the run."""
        return not isinstance(self.optimizer, optim.Optimizer) and self.schedule not in defaults.OPEN_ENDED

    def __post_init__(self) -> None:
        for name in ("epochs", "patience", "checkpoint_every", "keep_every", "log_every"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, as_count(getattr(self, name), name))
        object.__setattr__(self, "accumulate", as_count(self.accumulate, "accumulate"))
        if self.ema is not None:
            object.__setattr__(
                self, "ema", as_fraction(self.ema, "ema, a decay such as 0.999,", below_one=True) or None
            )
        if not isinstance(self.callbacks, Sequence):
            raise DTypeError(f"callbacks is a list, not {self.callbacks!r}")
        for name in ("resume", "overwrite", "checkpoint_every", "keep_every"):
            if getattr(self, name) and self.out is None:
                raise ArgumentError(f"{name} needs a folder for the run's output (--out)")
        if self.out == "":
            raise ArgumentError("the name of the output folder is empty")
        if self.resume and self.overwrite:
            raise ArgumentError("a run can either resume or overwrite, not both")
        is_adjusted = (self.lr, self.schedule, self.weight_decay) != (None, None, None)
        if is_adjusted and isinstance(self.optimizer, optim.Optimizer):
            raise ArgumentError(
                "lr, schedule and weight_decay go with an optimiser's name; give yours its own settings"
            )

    def refuse_scoring(self) -> None:
        """Refuse the settings that would do nothing without data to score."""
        for name in ("patience", "metrics", "monitor"):
            if getattr(self, name):
                raise ArgumentError(f"{name} needs data to score: a test split, or val_fraction (--val-fraction)")
