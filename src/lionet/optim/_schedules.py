"""Learning rates as functions of the number of updates so far. They are computed inside a compiled step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

from lionet._array.creation import asarray, full_like
from lionet._array.elementwise import floor, maximum, minimum, where
from lionet._array.functions import cos, log
from lionet._checks import as_count, as_fraction, as_non_negative, as_positive
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.core.state import Guarded
from lionet._host.errors import DTypeError, ShapeError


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


class MultiStepLR(Schedule):
    """`lr`, multiplied by `gamma` at each of the `milestones`, which are numbers of updates."""

    def __init__(self, lr: float, milestones: Iterable[int], *, gamma: float = 0.1) -> None:
        self.lr = as_non_negative(lr, "lr")
        if not isinstance(milestones, Iterable):
            raise DTypeError(f"milestones is a list of numbers of updates, not {milestones!r}")
        self.milestones = tuple(sorted(as_count(each, "a milestone", least=0) for each in milestones))
        self.gamma = as_non_negative(gamma, "gamma")

    def rate(self, step: Tensor) -> Tensor:
        rate = full_like(step, self.lr)
        for milestone in self.milestones:
            rate = where(step >= milestone, rate * self.gamma, rate)
        return rate


class LinearLR(Schedule):
    """A straight line from `lr` to `final` in `steps` updates, and `final` from then on."""

    def __init__(self, lr: float, steps: int, *, final: float = 0.0) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.steps = as_count(steps, "steps")
        self.final = as_non_negative(final, "final")

    def rate(self, step: Tensor) -> Tensor:
        return self.final + (self.lr - self.final) * (maximum(self.steps - step, 0) / self.steps)


class OneCycleLR(Schedule):
    """Up from `lr / div_factor` to `lr` in the share `pct_start` of `steps` updates, and down in the rest.

    Both parts are half a cosine wave. It ends at `lr / div_factor / final_div_factor`. Momentum is not cycled.
    """

    def __init__(
        self, lr: float, steps: int, *, pct_start: float = 0.3, div_factor: float = 25.0, final_div_factor: float = 1e4
    ) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.steps = as_count(steps, "steps")
        self.pct_start = as_fraction(pct_start, "pct_start", below_one=True)
        self.div_factor = as_positive(div_factor, "div_factor")
        self.final_div_factor = as_positive(final_div_factor, "final_div_factor")

    def rate(self, step: Tensor) -> Tensor:
        first, peak, last = self.lr / self.div_factor, self.pct_start * self.steps - 1, self.steps - 1
        falling = _annealed(self.lr, first / self.final_div_factor, (minimum(step, last) - peak) / (last - peak))
        return where(step < peak, _annealed(first, self.lr, step / peak), falling) if peak > 0 else falling


class CosineAnnealingWarmRestarts(Schedule):
    """Cosine annealing from `lr` to `final` in `steps` updates, again and again, each time `growth` times as long."""

    def __init__(self, lr: float, steps: int, *, growth: int = 1, final: float = 0.0) -> None:
        self.lr = as_non_negative(lr, "lr")
        self.steps = as_count(steps, "steps")
        self.growth = as_count(growth, "growth")
        self.final = as_non_negative(final, "final")

    def rate(self, step: Tensor) -> Tensor:
        elapsed = (step + 0.5) / self.steps  # in first cycles; the half is a margin against rounding
        if self.growth == 1:
            return _annealed(self.lr, self.final, step / self.steps - floor(elapsed))
        length = self.growth ** floor(log(elapsed * (self.growth - 1) + 1) / math.log(self.growth))
        return _annealed(self.lr, self.final, (step / self.steps - (length - 1) / (self.growth - 1)) / length)


def _annealed(start: float, end: float, fraction: Tensor) -> Tensor:
    return end + (start - end) / 2 * (1 + cos(fraction * math.pi))
