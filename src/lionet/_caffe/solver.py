"""Caffe's solver settings, as an optimiser and a schedule."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lionet import nn, optim, random
from lionet._array.elementwise import floor, maximum
from lionet._caffe import accumulation
from lionet._caffe.files import PathLike, located, read_text
from lionet._caffe.loading import build
from lionet._caffe.net import Net
from lionet._caffe.phases import NetState
from lionet._caffe.schema import choice
from lionet._checks import as_count, as_non_negative, as_real
from lionet._engine.core import Tensor
from lionet._host.errors import ArgumentError, DataError, LionetError, UnsupportedError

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
    _weights: tuple[Path, ...]

    def load_net(self, *, transform: bool = True) -> Net:
        """The net in training mode, by the solver's `weights`, `train_state`, `test_state` and `random_seed`.

        `transform` is that of `caffe.load`.
        """
        settings = self.settings
        if self.net is None:
            raise UnsupportedError("the solver names no definition. Move its net_param to a file, and name that.")
        if settings.random_seed >= 0:
            random.seed(settings.random_seed)
        states = [_state(settings.test_state[0]) if settings.test_state else NetState(), _state(settings.train_state)]
        return build(self.net, self._weights, states, strict=False, transform=transform).train()

    def optimizer(self, parameters: object) -> optim.Optimizer:
        """The optimiser that the file describes, for a layer or its parameters.

        With an `iter_size`, it makes one update for that many calls of `minimize`.
        """
        if isinstance(parameters, Net):
            self._check_start(parameters)
        settings = self.settings
        iter_size = as_count(settings.iter_size, "iter_size")
        # Caffe clips the sum of the batches' gradients, and only then divides it.
        clip_norm = settings.clip_gradients / iter_size if settings.clip_gradients > 0 else None
        common = {"weight_decay": settings.weight_decay, "clip_norm": clip_norm}
        kinds: Any = optim
        if iter_size > 1:
            kinds, common["iter_size"] = accumulation, iter_size
        kind, own = _optimizer_settings(settings)
        optimizer: optim.Optimizer = getattr(kinds, kind)(parameters, self.schedule, **own, **common)
        return optimizer

    def _check_start(self, net: Net) -> None:
        phase, wanted = net._definition.phases[True], _state(self.settings.train_state)
        lacking = ["weights"] * bool(self._weights and not net._is_pretrained)
        if not phase.stages.issuperset(wanted.stages) or wanted.level not in (None, phase.level):
            lacking.append("train_state")
        if lacking:
            cause = f"the net was loaded without the solver's {' and '.join(lacking)}"
            raise ArgumentError(f"{cause}; make it with solver.load_net()")


def _optimizer_settings(settings: Any) -> tuple[str, dict[str, Any]]:
    """The name of the optimiser's class, and the arguments that only it takes."""
    match kind := _type_of(settings):
        case "AdaGrad":
            return kind, {"eps": settings.delta}
        case "RMSProp":
            return kind, {"alpha": settings.rms_decay, "eps": settings.delta}
        case "AdaDelta":
            return kind, {"rho": settings.momentum, "eps": settings.delta}
        case "Adam":
            return kind, {"betas": (settings.momentum, settings.momentum2), "eps": settings.delta}
    return "SGD", {"momentum": settings.momentum, "nesterov": kind == "Nesterov" and settings.momentum > 0}


def _state(message: Any) -> NetState:
    return NetState(tuple(message.stage), message.level if message.HasField("level") else None)


def _type_of(settings: Any) -> str:
    if not settings.HasField("solver_type"):
        return str(settings.type)
    return next(name for name in _TYPES if name.upper() == choice(settings, "solver_type"))


def read_solver(path: PathLike) -> Solver:
    """The settings in a solver's prototxt."""
    settings, unknown_fields = read_text(path, "SolverParameter")
    if not settings.HasField("base_lr"):
        raise DataError(f"{path} is not a solver: it has no base_lr")
    missing = [
        str(field) for field in unknown_fields if not (field.enclosing and field.enclosing[0].endswith("net_param"))
    ]
    for name, value, known in (
        ("type", _type_of(settings), _TYPES),
        ("lr_policy", settings.lr_policy or "fixed", _POLICIES),
        ("regularization_type", settings.regularization_type, ("L2",)),
    ):
        if value not in known:
            missing.append(f"the {name} {value!r}; there are {', '.join(known)}")
    if missing:
        raise UnsupportedError("\n  ".join([f"{path}: it needs what Lionet does not have:", *missing]))
    folder = Path(path).expanduser().parent
    net = located(settings.net or settings.train_net, folder)
    weights = [located(name.strip(), folder) for names in settings.weights for name in names.split(",")]
    try:
        solver = Solver(settings, Policy(settings), net, tuple(filter(None, weights)))
        solver.optimizer(nn.Parameter(0.0))  # which checks the other numbers, while the file's name is at hand
    except LionetError as error:
        raise DataError(f"{path}: {error.message}") from None
    return solver
