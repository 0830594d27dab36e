"""Optimisers and learning rate schedules by name, and their default hyperparameters."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn, optim
from lionet._host.errors import ArgumentError
from lionet._optim.hyperparameters import TrainingDefaults, training_defaults_of

EPOCHS = 10
BATCH_SIZE = 64
SCHEDULE = "cosine"
WARMUP_FRACTION = 0.05  # of all steps
SINGA_EPOCHS_PER_RATE = 20
PLATEAU_PATIENCE = 2  # epochs


class OptimizerDefaults(NamedTuple):
    make: Callable[..., optim.Optimizer]
    lr: float
    weight_decay: float = 0.0


OPTIMIZERS = {
    "adam": OptimizerDefaults(optim.Adam, 3e-3),
    "adamw": OptimizerDefaults(optim.AdamW, 3e-3, 0.01),
    "sgd": OptimizerDefaults(partial(optim.SGD, momentum=0.9), TrainingDefaults().sgd_rate),
    "adamax": OptimizerDefaults(optim.Adamax, 5e-3),
    "adagrad": OptimizerDefaults(optim.AdaGrad, 0.02),
    "rmsprop": OptimizerDefaults(optim.RMSProp, 1e-3),
    "adadelta": OptimizerDefaults(optim.AdaDelta, 1.0),
}

# Each is given the highest rate and the number of steps after the warm-up.
_DECAYS: dict[str, Callable[[float, int], optim.Schedule]] = {
    "cosine": optim.CosineDecay,
    "step": lambda lr, steps: optim.StepDecay(lr, every=-(-steps // 3), gamma=0.1),
    "exponential": lambda lr, steps: optim.ExponentialDecay(lr, gamma=0.01 ** (1 / steps)),
    "multistep": lambda lr, steps: optim.MultiStepLR(lr, [-(-steps // 2), -(-3 * steps // 4)]),
    "linear": optim.LinearLR,
    "restarts": lambda lr, steps: optim.CosineAnnealingWarmRestarts(lr, -(-steps // (1 + 2 + 4)), growth=2),
}
OPEN_ENDED = ("constant", "plateau")  # which do not depend on the number of steps
SCHEDULES = (*_DECAYS, "onecycle", *OPEN_ENDED, "singa")


class OptimizerConfig(NamedTuple):
    """An optimiser and its schedule by their names, with all defaults filled in."""

    optimizer: str
    lr: float
    schedule: str
    weight_decay: float

    def make_optimizer(self, model: nn.Layer, epochs: int, steps_per_epoch: int) -> optim.Optimizer:
        rate = self._rate(epochs * steps_per_epoch, steps_per_epoch)
        return OPTIMIZERS[self.optimizer].make(model, lr=rate, weight_decay=self.weight_decay)

    def _rate(self, steps: int, steps_per_epoch: int) -> float | optim.Schedule:
        if self.schedule in OPEN_ENDED:
            return self.lr
        if self.schedule == "onecycle":
            return optim.OneCycleLR(self.lr, steps)
        if self.schedule == "singa":
            return optim.StepDecay(self.lr, every=SINGA_EPOCHS_PER_RATE * steps_per_epoch, gamma=0.1)
        warmup = int(steps * WARMUP_FRACTION)
        return optim.Warmup(_DECAYS[self.schedule](self.lr, steps - warmup), warmup)


def choose(
    model: nn.Layer, optimizer: str | None, lr: float | None, schedule: str | None, weight_decay: float | None
) -> OptimizerConfig:
    """Settings that are None take the defaults of the model and the optimiser."""
    defaults = training_defaults_of(model)
    optimizer = defaults.optimizer if optimizer is None else optimizer
    schedule = SCHEDULE if schedule is None else schedule
    for kind, chosen, known in (("optimiser", optimizer, OPTIMIZERS), ("schedule", schedule, SCHEDULES)):
        if not isinstance(chosen, str) or chosen not in known:
            raise ArgumentError(f"there is no {kind} {chosen!r}; choose from {', '.join(known)}")
    if optimizer == "sgd":
        rate, decay = defaults.sgd_rate, defaults.sgd_decay
    else:
        base = OPTIMIZERS[optimizer]
        rate, decay = round(base.lr * defaults.rate_factor, 12), base.weight_decay
    return OptimizerConfig(
        optimizer, rate if lr is None else lr, schedule, decay if weight_decay is None else weight_decay
    )
