"""What the classic optimisers do to a gradient before they use it."""

from typing import Any

import lionet as ln
from lionet._array.operands import cast
from lionet._checks import as_non_negative, as_positive
from lionet.singa._tensor import Tensor, native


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
