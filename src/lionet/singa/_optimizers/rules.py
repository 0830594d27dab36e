"""The four optimisers. SINGA's formulas differ from Lionet's own in where epsilon is added, and in the first step."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from lionet._array.operands import cast
from lionet._engine.core import dtypes
from lionet._host.errors import ArgumentError
from lionet.singa import _types
from lionet.singa._errors import DTypeAssertionError
from lionet.singa._optimizers.base import Optimizer
from lionet.singa._optimizers.schedulers import DecayScheduler
from lionet.singa._tensor import Tensor, require_tensor
from lionet.singa._types import Native

Setting: TypeAlias = float | DecayScheduler
Results: TypeAlias = Sequence[Native]  # the descent direction, and the new slots


def _rule(formula: Callable[..., Results]) -> Callable[..., Results]:
    """Wrap a function of the gradient into a float32 update, with weight decay and the learning rate."""

    @functools.wraps(formula)
    def update(weight: Native, gradient: Native, *others: Native, names: tuple[str, ...], **options: Any) -> Results:
        named = dict(zip(names, others, strict=True))
        wide, lr = cast(weight, dtypes.float32), named.pop("lr")
        decayed = cast(gradient, dtypes.float32) + named.pop("weight_decay") * wide
        direction, *slots = formula(decayed, **named, **options)
        return cast(wide - lr * direction, weight.dtype), *slots

    return update


@_rule
def _sgd(
    g: Native, *, momentum: Native, dampening: Native, nesterov: bool, step: Native, moments: Native | None = None
) -> Results:
    if moments is None:
        return (g,)
    moments = momentum * moments + (1 - dampening) * g
    return g + momentum * moments if nesterov else moments, moments


@_rule
def _rms_prop(g: Native, *, running_average: Native, rho: Native, epsilon: Native, step: Native) -> Results:
    average = rho * running_average + (1 - rho) * (g * g)
    return g / (average + epsilon).sqrt(), average


@_rule
def _ada_grad(g: Native, *, history: Native, epsilon: Native, step: Native) -> Results:
    history = history + g * g
    return g / (history + epsilon).sqrt(), history


@_rule
def _adam(g: Native, *, m: Native, v: Native, beta_1: Native, beta_2: Native, epsilon: Native, step: Native) -> Results:
    m, v = beta_1 * m + (1 - beta_1) * g, beta_2 * v + (1 - beta_2) * (g * g)
    first, second = (1 - beta ** (step + 1) for beta in (beta_1, beta_2))
    return m / first / ((v / second).sqrt() + epsilon), m, v


class _BuiltinOptimizer(Optimizer):
    _RULE: ClassVar[Callable[..., Results]]
    weight_decay: DecayScheduler

    def __init__(self, lr: Setting, dtype: int = _types.float32, **settings: Setting) -> None:
        super().__init__(lr, dtype)
        self._add_settings(**settings)
        for name in sorted(settings.keys() & {"momentum", "weight_decay"}):
            if getattr(getattr(self, name), "init_value", 0) < 0:
                raise ArgumentError(f"{name} cannot be negative: {getattr(self, name).init_value}")

    def apply(self, param_name: str, param_value: Tensor, param_grad: Tensor) -> None:
        self._apply_rule(type(self)._RULE, param_name, param_value, param_grad)


class SGD(_BuiltinOptimizer):
    """Gradient descent, with `momentum` if that is not 0, which `nesterov` applies one step ahead."""

    _SLOTS = ("moments",)
    momentum: DecayScheduler
    dampening: DecayScheduler

    def __init__(
        self,
        lr: Setting = 0.1,
        momentum: Setting = 0,
        dampening: Setting = 0,
        weight_decay: Setting = 0,
        nesterov: bool = False,
        dtype: int = _types.float32,
    ) -> None:
        super().__init__(lr, dtype, momentum=momentum, dampening=dampening, weight_decay=weight_decay)
        self.nesterov = bool(nesterov)
        if nesterov and (self.momentum._is_zero() or not self.dampening._is_zero()):
            raise ArgumentError("nesterov needs a momentum above 0 and no dampening")

    def _used_slots(self, own: Mapping[str, DecayScheduler]) -> tuple[str, ...]:
        return () if own.get("momentum", self._settings["momentum"].scheduler)._is_zero() else self._SLOTS

    def apply(self, param_name: str, param_value: Tensor, param_grad: Tensor) -> None:
        if require_tensor(param_value).dtype != self.dtype:
            given, wanted = (_types.dtype_of(code) for code in (param_value.dtype, self.dtype))
            raise DTypeAssertionError(f"{param_name} is {given}, but this is SGD(dtype=tensor.{wanted})")
        self._apply_rule(_sgd, param_name, param_value, param_grad, nesterov=self.nesterov)


class RMSProp(_BuiltinOptimizer):
    _SLOTS, _RULE = ("running_average",), _rms_prop

    def __init__(
        self, lr: Setting = 0.1, rho: Setting = 0.9, epsilon: Setting = 1e-8, weight_decay: Setting = 0
    ) -> None:
        super().__init__(lr, rho=rho, epsilon=epsilon, weight_decay=weight_decay)


class AdaGrad(_BuiltinOptimizer):
    _SLOTS, _RULE = ("history",), _ada_grad

    def __init__(self, lr: Setting = 0.1, epsilon: Setting = 1e-8, weight_decay: Setting = 0) -> None:
        super().__init__(lr, epsilon=epsilon, weight_decay=weight_decay)


class Adam(_BuiltinOptimizer):
    """Its corrections count the calls of `step`."""

    _SLOTS, _RULE = ("m", "v"), _adam

    def __init__(
        self,
        lr: Setting = 0.1,
        beta_1: Setting = 0.9,
        beta_2: Setting = 0.999,
        epsilon: Setting = 1e-8,
        weight_decay: Setting = 0,
    ) -> None:
        super().__init__(lr, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, weight_decay=weight_decay)
