"""Optimisers and schedules by name, with settings under which small networks learn."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lionet import nn, optim
from lionet._host.errors import ArgumentError

EPOCHS = 10
BATCH_SIZE = 64
OPTIMIZER = "adam"
SCHEDULE = "cosine"
WARMUP_SHARE = 0.05  # of all steps


class Choice(NamedTuple):
    make: Callable[..., optim.Optimizer]
    usual_rate: float


OPTIMIZERS = {
    "adam": Choice(optim.Adam, 3e-3),
    "adamw": Choice(optim.AdamW, 3e-3),
    "sgd": Choice(partial(optim.SGD, momentum=0.9), 0.05),
    "adamax": Choice(optim.Adamax, 5e-3),
    "adagrad": Choice(optim.AdaGrad, 0.02),
    "rmsprop": Choice(optim.RMSProp, 1e-3),
    "adadelta": Choice(optim.AdaDelta, 1.0),
}

# Each is given the highest rate and the number of steps after the warm-up.
SCHEDULES: dict[str, Callable[[float, int], optim.Schedule] | None] = {
    "cosine": optim.CosineDecay,
    "step": lambda lr, steps: optim.StepDecay(lr, every=-(-steps // 3), gamma=0.1),
    "exponential": lambda lr, steps: optim.ExponentialDecay(lr, gamma=0.01 ** (1 / steps)),
    "constant": None,
}


def make_optimizer(
    model: nn.Layer, name: str, steps: int, lr: float | None, schedule: str | None, weight_decay: float | None
) -> optim.Optimizer:
    """An optimiser whose schedule spans `steps`. Settings that are None take their usual values."""
    schedule = SCHEDULE if schedule is None else schedule
    for kind, chosen, known in (("optimiser", name, OPTIMIZERS), ("schedule", schedule, SCHEDULES)):
        if not isinstance(chosen, str) or chosen not in known:
            raise ArgumentError(f"there is no {kind} {chosen!r}; choose from {', '.join(known)}")
    make, usual_rate = OPTIMIZERS[name]
    highest = usual_rate if lr is None else lr
    decay, warmup = SCHEDULES[schedule], int(steps * WARMUP_SHARE)
    rate = highest if decay is None else optim.Warmup(decay(highest, steps - warmup), warmup)
    return make(model, lr=rate) if weight_decay is None else make(model, lr=rate, weight_decay=weight_decay)
