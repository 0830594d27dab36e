"""Caffe's solver settings, as an optimiser and a schedule."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lionet import nn, optim
from lionet._array.elementwise import floor, maximum
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import DataError, LionetError, UnsupportedError
from lionet.caffe._files import PathLike, read_text
from lionet.caffe._schema import choice
from lionet.nn._checks import as_count, as_non_negative, as_real

_POLICIES = ("fixed", "step", "exp", "inv", "multistep", "poly", "sigmoid")
_TYPES = ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")


class Policy(optim.Schedule):
    """Caffe's `lr_policy`."""

    def __init__(self, settings: Any) -> None:
        self.policy: str = settings.lr_policy or "fixed"
        self.base_lr = as_non_negative(settings.base_lr, "base_lr")
        self.gamma = (as_real if self.policy == "sigmoid" else as_non_negative)(settings.gamma, "gamma")
        self.power = as_real(settings.power, "power")
        self.stepsize = as_count(settings.stepsize, "stepsize", least=int(self.policy == "step"))
        self.max_iter = as_count(settings.max_iter, "max_iter", least=int(self.policy == "poly"))
        self.stepvalue: tuple[int, ...] = tuple(settings.stepvalue)

    def rate(self, step: Tensor) -> Tensor:
        return self.base_lr * self._factor(step)

    def _factor(self, step: Tensor) -> Tensor:
        match self.policy:
            case "step":
                return self.gamma ** floor((step + 0.5) / self.stepsize)  # the half is a margin against rounding
            case "exp":
                return self.gamma**step
            case "inv":
                return (1 + self.gamma * step) ** -self.power
            case "multistep":
                return self.gamma ** sum((step >= value for value in self.stepvalue), 0 * step)
            case "poly":
                return maximum(1 - step / self.max_iter, 0) ** self.power
            case "sigmoid":
                return (self.gamma * (step - self.stepsize)).sigmoid()
        return 0 * step + 1


@dataclass(frozen=True)
class Solver:
    """A solver file.

    `settings` has every field under Caffe's name, as in `settings.max_iter`, and `schedule` is its `lr_policy`.
    `net` is the path of the training definition, if the file names one.
    """

    settings: Any
    schedule: optim.Schedule
    net: Path | None

    def optimizer(self, parameters: object) -> optim.Optimizer:
        """The optimiser that the file describes, for a layer or its parameters."""
        settings, lr = self.settings, self.schedule
        clip_norm = settings.clip_gradients if settings.clip_gradients > 0 else None
        common = {"weight_decay": settings.weight_decay, "clip_norm": clip_norm}
        match _type_of(settings):
            case "AdaGrad":
                return optim.AdaGrad(parameters, lr, eps=settings.delta, **common)
            case "RMSProp":
                return optim.RMSProp(parameters, lr, alpha=settings.rms_decay, eps=settings.delta, **common)
            case "AdaDelta":
                return optim.AdaDelta(parameters, lr, rho=settings.momentum, eps=settings.delta, **common)
            case "Adam":
                betas = (settings.momentum, settings.momentum2)
                return optim.Adam(parameters, lr, betas=betas, eps=settings.delta, **common)
        nesterov = _type_of(settings) == "Nesterov" and settings.momentum > 0
        return optim.SGD(parameters, lr, momentum=settings.momentum, nesterov=nesterov, **common)


def _type_of(settings: Any) -> str:
    if not settings.HasField("solver_type"):
        return str(settings.type)
    return next(name for name in _TYPES if name.upper() == choice(settings, "solver_type"))


def read_solver(path: PathLike) -> Solver:
    """The settings in a solver's prototxt. A warning names those that are no matter for an optimiser."""
    settings, strays = read_text(path, "SolverParameter")
    if not settings.HasField("base_lr"):
        raise DataError(f"{path} is not a solver: it has no base_lr")
    missing = [str(stray) for stray in strays if not stray.is_nested]
    for name, value, known in (
        ("type", _type_of(settings), _TYPES),
        ("lr_policy", settings.lr_policy or "fixed", _POLICIES),
        ("regularization_type", settings.regularization_type, ("L2",)),
    ):
        if value not in known:
            missing.append(f"the {name} {value!r}; there are {', '.join(known)}")
    if missing:
        raise UnsupportedError("\n  ".join([f"{path}: it needs what Lionet does not have:", *missing]))
    net = _located(settings.net or settings.train_net, Path(path).expanduser().parent)
    try:
        solver = Solver(settings, Policy(settings), net)
        solver.optimizer(nn.Parameter(0.0))  # which checks the other numbers, while the file's name is at hand
    except LionetError as error:
        raise DataError(f"{path}: {error.message}") from None
    if tasks := list(_left_to_the_caller(settings)):
        warnings.warn("\n  ".join([f"{path}: to train as Caffe would, you must", *tasks]), stacklevel=2)
    return solver


def _left_to_the_caller(settings: Any) -> Iterator[str]:
    """What changes the training, and is no matter for the optimiser."""
    if settings.iter_size > 1:
        yield f"make each batch {settings.iter_size} times as large as the definition says, for iter_size"
    if settings.weights:
        yield f"give caffe.load the weights {', '.join(settings.weights)}"
    if settings.train_state.stage:
        yield f"give caffe.load stages={list(settings.train_state.stage)}"
    if settings.train_state.level:
        yield f"put state {{ level: {settings.train_state.level} }} into the definition"


def _located(written: str, folder: Path) -> Path | None:
    """Caffe reads a path from where it is run, but files that are passed on mostly end up beside their solver."""
    places = [Path(written), folder / written, folder / Path(written).name]
    return next(filter(os.path.isfile, places), places[0]) if written else None
