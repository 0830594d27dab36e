"""Learning rates as functions of the number of updates so far. They are computed inside a compiled step."""

import math
from abc import ABC, abstractmethod

from lionet._array.creation import asarray
from lionet._array.elementwise import floor, maximum, minimum
from lionet._array.functions import cos
from lionet._checks import as_count, as_non_negative
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.core.state import Guarded
from lionet._host.errors import ShapeError


class Schedule(Guarded, ABC):
    """A learning rate for each step. Subclasses define `rate`.

    Give it to an optimiser as `lr`. It counts updates, not epochs, and needs no call of its own.
    """

    @abstractmethod
    def rate(self, step: Tensor) -> TensorLike:
        """The rate after `step` updates, in tensor ops. `step` is float64, and 0 at the first update."""

    def __call__(self, step: TensorLike) -> Tensor:
        """The rate at one step, or at each of several, as float64."""
        step = asarray(step, dtypes.float64)
        rate = asarray(self.rate(step), dtypes.float64, device=step.device)
        if rate.shape != step.shape:
            raise ShapeError(f"{type(self).__name__} gave rates of shape {rate.shape} for steps of shape {step.shape}")
        return rate

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def as_rate(lr: object) -> float | Schedule:
    return lr if isinstance(lr, Schedule) else as_non_negative(lr, "lr, unless it is a Schedule,")


class StepDecay(Schedule):
    """`lr`, multiplied by `gamma` after each `every` updates."""

    def __init__(self, lr: float, every: int, *, gamma: float = 0.1) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.every = as_count(every, "every")
        self.gamma = as_non_negative(gamma, "gamma")

    def rate(self, step: Tensor) -> Tensor:
        return self.lr * self.gamma ** floor((step + 0.5) / self.every)  # the half is a margin against rounding


class ExponentialDecay(Schedule):
    """`lr`, multiplied by `gamma` after each update."""

    def __init__(self, lr: float, gamma: float) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.gamma = as_non_negative(gamma, "gamma")

    def rate(self, step: Tensor) -> Tensor:
        return self.lr * self.gamma**step


class CosineDecay(Schedule):
    """Cosine annealing from `lr` down to `final` in `steps` updates, and `final` from then on."""

    def __init__(self, lr: float, steps: int, *, final: float = 0.0) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.steps = as_count(steps, "steps")
        self.final = as_non_negative(final, "final")

    def rate(self, step: Tensor) -> Tensor:
        wave = 1 + cos(minimum(step, self.steps) * (math.pi / self.steps))
        return self.final + (self.lr - self.final) / 2 * wave


class Warmup(Schedule):
    """Linear warm-up to `lr` in `steps` updates. If `lr` is a schedule, it starts after the warm-up."""

    def __init__(self, lr: float | Schedule, steps: int) -> None:
        self.lr = as_rate(lr)
        self.steps = as_count(steps, "steps", least=0)

    def rate(self, step: Tensor) -> Tensor:
        full = self.lr(maximum(step - self.steps, 0)) if isinstance(self.lr, Schedule) else self.lr
        return minimum((step + 1) / max(self.steps, 1), 1) * full
