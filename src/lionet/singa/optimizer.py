"""The optimisers of SINGA 1 and 2, which update one parameter at a time from a gradient that they are given."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

import lionet as ln
from lionet._array.operands import cast
from lionet._checks import as_fraction, as_non_negative, as_positive
from lionet._engine.core import apply
from lionet._engine.ops.composite import Fused
from lionet._host.errors import ArgumentError, ShapeError
from lionet._host.interrupts import uninterrupted
from lionet.singa._checks import require_name
from lionet.singa._classic.specs import ParamSpec, as_spec
from lionet.singa._errors import ArgumentAssertionError
from lionet.singa._raw import number
from lionet.singa._tensor import Tensor, native
from lionet.singa._types import Native

__all__ = [
    "SGD", "AdaGrad", "Adam", "Constraint", "CppConstraint", "CppRegularizer", "L2Constraint", "L2Regularizer",
    "Nesterov", "Optimizer", "RMSProp", "Regularizer",
]  # fmt: skip

Schedule = Callable[[int], float]


class Regularizer:
    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        """Change the gradient in place, and return it."""
        return grad


class Constraint:
    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        """Change the gradient in place, and return it."""
        return grad


class L2Regularizer(Regularizer):
    """Adds `coefficient` times the value."""

    def __init__(self, coefficient: float) -> None:
        self.coefficient = as_non_negative(coefficient, "the coefficient")

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        if self.coefficient:
            g = native(grad)
            grad.data._write(g + self.coefficient * native(value).reshape(g.shape))
        return grad


class L2Constraint(Constraint):
    """Shortens a gradient whose Euclidean norm is over `threshold` to that length."""

    def __init__(self, threshold: float | None = None) -> None:
        self.threshold = None if threshold is None else as_positive(threshold, "the threshold")

    def apply(self, epoch: int, value: Tensor, grad: Tensor, step: int = -1) -> Tensor:
        if self.threshold is not None:
            g = cast(native(grad), ln.float32)
            grad.data._write(g * ln.minimum(self.threshold / ln.vector_norm(g), 1))
        return grad


class CppRegularizer(L2Regularizer):
    def __init__(self, conf: Any) -> None:
        super().__init__(conf.coefficient or 0)


class CppConstraint(Constraint):
    """Leaves the gradient as it is, whatever `conf` says."""

    def __init__(self, conf: Any) -> None:
        self.conf = conf


# Each update rule takes the parameter, gradient, learning rate and state, and returns the new parameter and state.


def _sgd(p: Native, g: Native, lr: Native) -> Sequence[Native]:
    return (p - lr * g,)


def _momentum(p: Native, g: Native, lr: Native, h: Native, *, momentum: float) -> Sequence[Native]:
    h = momentum * h + lr * g
    return p - h, h


def _nesterov(p: Native, g: Native, lr: Native, h: Native, *, momentum: float) -> Sequence[Native]:
    moved = momentum * h + lr * g
    return p - ((1 + momentum) * moved - momentum * h), moved


def _adaptive(
    p: Native, g: Native, lr: Native, h: Native, *, decay: float, gain: float, eps: float
) -> Sequence[Native]:
    h = decay * h + gain * g * g
    return p - lr * g / (h + eps).sqrt(), h


def _adam(
    p: Native, g: Native, lr: Native, m: Native, v: Native, *, b1: float, b2: float, eps: float
) -> Sequence[Native]:
    m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
    return p - lr * m / (v.sqrt() + eps), m, v


class Optimizer:
    """`weight_decay` is short for an `L2Regularizer`. `lr_gen`, a function of the epoch, may stand in for `lr`."""

    _allows_lr_with_lr_gen: ClassVar[bool] = False

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        weight_decay: float | None = None,
        regularizer: Any = None,
        constraint: Any = None,
        lr_gen: Schedule | None = None,
    ) -> None:
        if callable(regularizer) and not hasattr(regularizer, "apply"):  # SINGA 1.0's order of arguments
            lr_gen, regularizer, constraint = regularizer, *_sort_by_role(constraint, lr_gen)
        if weight_decay is not None and regularizer is not None:
            raise ArgumentAssertionError("give weight_decay or a regularizer, not both")
        if lr is not None and lr_gen is not None and not self._allows_lr_with_lr_gen:
            raise ArgumentAssertionError("give lr or lr_gen, not both")
        self.lr_gen, self.momentum = lr_gen, as_non_negative(momentum or 0, "momentum")
        self.lr = lr
        self.regularizer = regularizer if weight_decay is None else L2Regularizer(weight_decay)
        self.constraint = constraint
        # By the name of the parameter.
        self.regularizers: dict[str | None, Regularizer] = {}
        self.constraints: dict[str | None, Constraint] = {}
        self.learning_rate_multiplier: dict[str | None, float] = {}
        self._decay_multipliers: dict[str | None, float] = {}
        self._histories: dict[Hashable, Sequence[Native]] = {}

    @property
    def lr(self) -> float | None:
        """Of this and `lr_gen`, the one that was assigned last counts."""
        return self._lr

    @lr.setter
    def lr(self, lr: float | None) -> None:
        self._lr = lr
        if lr is not None:
            self.lr_gen = None

    def register(self, name: str, specs: ParamSpec | Mapping[str, Any]) -> None:
        """Give one parameter its own regulariser, constraint, `lr_mult` and `decay_mult`."""
        require_name(name)
        spec = specs if isinstance(specs, ParamSpec) else as_spec(specs, name)
        if spec.decay_mult != 1 and self.regularizer is not None and not hasattr(self.regularizer, "coefficient"):
            raise ArgumentError(f"the decay_mult of {name} needs a regularizer with a coefficient to multiply")
        if spec.regularizer.coefficient is not None:
            self.regularizers[name] = L2Regularizer(spec.regularizer.coefficient)
        if spec.constraint.threshold is not None:
            self.constraints[name] = L2Constraint(spec.constraint.threshold)
        self.learning_rate_multiplier[name], self._decay_multipliers[name] = spec.lr_mult, spec.decay_mult

    def apply_regularizer_constraint(
        self, epoch: int, value: Tensor, grad: Tensor, name: str | None = None, step: int = -1
    ) -> Tensor:
        """The gradient after the parameter's constraint, and then its regulariser."""
        regularizer, multiplier = self.regularizer, self._decay_multipliers.get(name, 1)
        if regularizer is not None and multiplier != 1:
            regularizer = L2Regularizer(multiplier * regularizer.coefficient)
        for change in (self.constraints.get(name, self.constraint), self.regularizers.get(name, regularizer)):
            grad = grad if change is None else change.apply(epoch, value, grad, step)
        return grad

    def apply(self, epoch: int, grad: Tensor, value: Tensor, name: str | None = None, step: int = -1) -> Tensor:
        """`apply_with_lr` with the constructor's rate."""
        lr = self.lr_gen(epoch) if self.lr_gen else self.lr
        if lr is None:
            raise ArgumentAssertionError("apply needs the lr of the constructor; give it, or call apply_with_lr")
        return self.apply_with_lr(epoch, lr, grad, value, name, step)

    def apply_with_lr(
        self, epoch: int, lr: float, grad: Tensor, value: Tensor, name: str | None, step: int = -1
    ) -> Tensor:
        """Update `value` in place and return it. An empty gradient is skipped."""
        if not native(grad).size:
            return value
        p = cast(native(value), ln.float32)
        if native(grad).squeeze().shape != p.squeeze().shape:
            raise ShapeError(f"the parameter {name} has shape {p.shape}, but its gradient has {grad.shape}")
        rule, count = self._rule()
        require_name(name)
        key = value.data if name is None else name
        histories = self._histories.get(key) or [ln.zeros_like(p)] * count
        if histories and histories[0].shape != p.shape:
            raise ShapeError(f"two parameters, of shapes {histories[0].shape} and {p.shape}, are both named {name!r}")
        rate = self._rate(number(lr), epoch, step) * self.learning_rate_multiplier.get(name, 1)
        g = cast(native(self.apply_regularizer_constraint(epoch, value, grad, name, step)), p.dtype).reshape(p.shape)
        p, *histories = apply(rule, p, g, ln.tensor(rate, p.dtype, p.device), *(h.to(p.device) for h in histories))
        with uninterrupted():
            value.data._write(p)
            self._histories[key] = histories
        return value

    def _rule(self) -> tuple[Fused, int]:
        """The update, and how many histories it keeps."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_with_lr")

    def _rate(self, lr: float, epoch: int, step: int) -> float:
        return lr


def _sort_by_role(first: Any, second: Any) -> tuple[Any, Any]:
    """A regulariser and a constraint that may have come by position or by keyword."""
    return (None, first) if isinstance(first, Constraint) else (first, second)


def _fused(rule: Callable[..., Sequence[Native]], **settings: float) -> Fused:
    return Fused(rule, tuple(settings.items()))


class SGD(Optimizer):
    """The rate is inside the history, unlike in `opt.SGD`."""

    def _rule(self) -> tuple[Fused, int]:
        return (_fused(_momentum, momentum=self.momentum), 1) if self.momentum else (_fused(_sgd), 0)


class Nesterov(Optimizer):
    def __init__(self, lr: float | None = None, momentum: float = 0.9, *rest: Any, **named: Any) -> None:
        super().__init__(lr, momentum, *rest, **named)

    def _rule(self) -> tuple[Fused, int]:
        return _fused(_nesterov, momentum=self.momentum), 1


class RMSProp(Optimizer):
    def __init__(
        self, rho: float = 0.9, epsilon: float = 1e-8, lr: float | None = None, *rest: Any, **named: Any
    ) -> None:
        super().__init__(lr, None, *rest, **named)
        self.rho, self.epsilon = as_fraction(rho, "rho"), as_non_negative(epsilon, "epsilon")

    def _rule(self) -> tuple[Fused, int]:
        return _fused(_adaptive, decay=self.rho, gain=1 - self.rho, eps=self.epsilon), 1


class AdaGrad(Optimizer):
    _allows_lr_with_lr_gen = True  # and then uses `lr`

    def __init__(
        self,
        epsilon: float = 1e-8,
        lr: float | None = None,
        weight_decay: float | None = None,
        lr_gen: Schedule | None = None,
        regularizer: Regularizer | None = None,
        constraint: Constraint | None = None,
    ) -> None:
        super().__init__(lr, None, weight_decay, regularizer, constraint, lr_gen)
        self.epsilon = as_non_negative(epsilon, "epsilon")

    def _rule(self) -> tuple[Fused, int]:
        return _fused(_adaptive, decay=1.0, gain=1.0, eps=self.epsilon), 1


class Adam(Optimizer):
    """Each update needs a `step`. The step count `t` grows whenever the epoch or the step changes."""

    def __init__(
        self,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        lr: float | None = None,
        *rest: Any,
        **named: Any,
    ) -> None:
        super().__init__(lr, None, *rest, **named)
        self.beta_1, self.beta_2 = as_fraction(beta_1, "beta_1"), as_fraction(beta_2, "beta_2")
        self.epsilon = as_non_negative(epsilon, "epsilon")
        self.t = 0
        self._last_step: tuple[int, int] | None = None

    def _rule(self) -> tuple[Fused, int]:
        return _fused(_adam, b1=self.beta_1, b2=self.beta_2, eps=self.epsilon), 2

    def _rate(self, lr: float, epoch: int, step: int) -> float:
        if step == -1:
            raise ArgumentAssertionError("Adam needs the step, to tell when one ends: pass step=, counted from 0")
        if self._last_step != (epoch, step):
            self.t, self._last_step = self.t + 1, (epoch, step)
        return lr * math.sqrt(1 - self.beta_2**self.t) / (1 - self.beta_1**self.t)
