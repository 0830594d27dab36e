"""The optimisers: for each, its settings and a short rule. Slots have PyTorch's names."""

from collections.abc import Sequence
from typing import TypeAlias

from lionet._array.elementwise import maximum
from lionet._array.operands import cast
from lionet._checks import as_fraction, as_non_negative
from lionet._engine.core import Tensor, dtypes
from lionet._engine.ops.lookup import RowGradient
from lionet._engine.ops.views import filled
from lionet._host.errors import ArgumentError
from lionet._optim.base import UpdatePlan
from lionet.optim._optimizer import Optimizer, rule
from lionet.optim._schedules import Schedule

Betas: TypeAlias = tuple[float, float]


def _ema(old: Tensor, new: Tensor, decay: float) -> Tensor:
    """An exponential moving average."""
    return decay * old + (1 - decay) * new if decay else new


def _bias_correction(beta: float, count: Tensor) -> Tensor:
    return 1 - beta ** cast(count, dtypes.float64)


def _as_betas(betas: Sequence[float]) -> Betas:
    if not isinstance(betas, Sequence) or len(betas) != 2:
        raise ArgumentError(f"betas is a pair of numbers, not {betas!r}")
    return as_fraction(betas[0], "betas[0]", below_one=True), as_fraction(betas[1], "betas[1]", below_one=True)


class SGD(Optimizer):
    """Gradient descent, with `momentum` if that is not 0, which `nesterov` applies one step ahead."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1e-3,
        *,
        momentum: float = 0.0,
        dampening: float = 0.0,
        nesterov: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.momentum = as_non_negative(momentum, "momentum")
        self.dampening = as_fraction(dampening, "dampening")
        self.nesterov = bool(nesterov)
        if nesterov and (dampening or not momentum):
            raise ArgumentError("nesterov needs a momentum above 0 and no dampening")

    def _slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    def _ignores_zeros(self) -> bool:
        return not self.momentum

    def _keeps_sparse(self, parameter: Tensor, gradient: RowGradient) -> bool:
        """As in PyTorch, momentum goes on moving a row of a sparse embedding when it is not looked up."""
        return not self.momentum and super()._keeps_sparse(parameter, gradient)

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        scalars = {"rate": rate}
        if self.momentum and self.dampening:  # the first gradient is not dampened
            scalars["grad_factor"] = 1 - self.dampening * cast(count > 1, dtypes.float64)
        return UpdatePlan(_sgd, scalars, {"decay": decay, "momentum": self.momentum, "nesterov": self.nesterov})


@rule
def _sgd(
    weight: Tensor,
    grad: Tensor,
    *,
    rate: Tensor,
    momentum: float,
    nesterov: bool,
    momentum_buffer: Tensor | None = None,
    grad_factor: Tensor | None = None,
) -> Sequence[Tensor]:
    if momentum_buffer is None:
        return (weight - rate * grad,)
    velocity = momentum * momentum_buffer + (grad if grad_factor is None else grad_factor * grad)
    return weight - rate * (grad + momentum * velocity if nesterov else velocity), velocity


class Adam(Optimizer):
    """Steps along the average gradient, divided by the root of its average square."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1e-3,
        *,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.betas = _as_betas(betas)
        self.eps = as_non_negative(eps, "eps")

    def _slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        first, second = (_bias_correction(beta, count) for beta in self.betas)
        scalars = {"rate": rate / first, "correction": 1 / second.sqrt()}
        return UpdatePlan(_adam, scalars, {"decay": decay, "betas": tuple(self.betas), "eps": self.eps})

    def _sparse_plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        """PyTorch's SparseAdam adds `eps` before it corrects the bias."""
        plan = self._plan(rate, count, decay)
        correction = plan.scalars["correction"]
        plan.scalars.update(rate=plan.scalars["rate"] / correction, correction=filled(1, correction))
        return plan


class AdamW(Adam):
    """Adam whose weight decay is decoupled: it shrinks the weights directly, instead of adding to the gradient."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1e-3,
        *,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(
            parameters, lr, betas=betas, eps=eps, weight_decay=weight_decay, clip_norm=clip_norm, clip_value=clip_value
        )

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        plan = super()._plan(rate, count, 0.0)
        if decay:
            plan.scalars["shrink"] = 1 - rate * decay
        return plan


@rule
def _adam(
    weight: Tensor,
    grad: Tensor,
    *,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    rate: Tensor,
    correction: Tensor,
    betas: Betas,
    eps: float,
    shrink: Tensor | None = None,
) -> Sequence[Tensor]:
    mean, square = _ema(exp_avg, grad, betas[0]), _ema(exp_avg_sq, grad * grad, betas[1])
    start = weight if shrink is None else weight * shrink
    return start - rate * mean / (square.sqrt() * correction + eps), mean, square


class Adamax(Optimizer):
    """Adam with an exponentially decayed maximum of the gradient's size (infinity norm) in place of its RMS."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 2e-3,
        *,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.betas = _as_betas(betas)
        self.eps = as_non_negative(eps, "eps")

    def _slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_inf"

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        scalars = {"rate": rate / _bias_correction(self.betas[0], count)}
        return UpdatePlan(_adamax, scalars, {"decay": decay, "betas": tuple(self.betas), "eps": self.eps})


@rule
def _adamax(
    weight: Tensor, grad: Tensor, *, exp_avg: Tensor, exp_inf: Tensor, rate: Tensor, betas: Betas, eps: float
) -> Sequence[Tensor]:
    mean, peak = _ema(exp_avg, grad, betas[0]), maximum(betas[1] * exp_inf, grad.abs() + eps)
    return weight - rate * mean / peak, mean, peak


class AdaGrad(Optimizer):
    """Steps divided by the root of the sum of all squared gradients so far."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1e-2,
        *,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.eps = as_non_negative(eps, "eps")

    def _slots(self) -> tuple[str, ...]:
        return ("sum",)

    def _ignores_zeros(self) -> bool:
        return self.eps > 0

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        return UpdatePlan(_adagrad, {"rate": rate}, {"decay": decay, "eps": self.eps})


@rule
def _adagrad(weight: Tensor, grad: Tensor, *, sum: Tensor, rate: Tensor, eps: float) -> Sequence[Tensor]:
    squares = sum + grad * grad
    return weight - rate * grad / (squares.sqrt() + eps), squares


class RMSProp(Optimizer):
    """Steps divided by the root of the gradient's average square, or if `centered` of its variance."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        centered: bool = False,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.alpha = as_fraction(alpha, "alpha")
        self.eps = as_non_negative(eps, "eps")
        self.momentum = as_non_negative(momentum, "momentum")
        self.centered = bool(centered)

    def _slots(self) -> tuple[str, ...]:
        wanted = {"square_avg": True, "grad_avg": self.centered, "momentum_buffer": self.momentum}
        return tuple(name for name, is_wanted in wanted.items() if is_wanted)

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        settings = {"decay": decay, "alpha": self.alpha, "eps": self.eps, "momentum": self.momentum}
        return UpdatePlan(_rmsprop, {"rate": rate}, settings)


@rule
def _rmsprop(
    weight: Tensor,
    grad: Tensor,
    *,
    square_avg: Tensor,
    rate: Tensor,
    alpha: float,
    eps: float,
    momentum: float,
    grad_avg: Tensor | None = None,
    momentum_buffer: Tensor | None = None,
) -> Sequence[Tensor]:
    variance = _ema(square_avg, grad * grad, alpha)
    slots = [variance]
    if grad_avg is not None:
        mean = _ema(grad_avg, grad, alpha)
        variance = (variance - mean * mean).relu()  # rounding can take a variance below zero
        slots.append(mean)
    update = grad / (variance.sqrt() + eps)
    if momentum_buffer is not None:
        update = momentum * momentum_buffer + update
        slots.append(update)
    return weight - rate * update, *slots


class AdaDelta(Optimizer):
    """Steps scaled by the ratio of the size of recent steps to that of recent gradients."""

    def __init__(
        self,
        parameters: object,
        lr: float | Schedule = 1.0,
        *,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> None:
        super().__init__(parameters, lr, weight_decay, clip_norm, clip_value)
        self.rho = as_fraction(rho, "rho")
        self.eps = as_non_negative(eps, "eps")

    def _slots(self) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        return UpdatePlan(_adadelta, {"rate": rate}, {"decay": decay, "rho": self.rho, "eps": self.eps})


@rule
def _adadelta(
    weight: Tensor, grad: Tensor, *, square_avg: Tensor, acc_delta: Tensor, rate: Tensor, rho: float, eps: float
) -> Sequence[Tensor]:
    square = _ema(square_avg, grad * grad, rho)
    update = ((acc_delta + eps) / (square + eps)).sqrt() * grad
    return weight - rate * update, square, _ema(acc_delta, update * update, rho)
