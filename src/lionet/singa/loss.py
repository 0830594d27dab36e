"""The losses of SINGA 1 and 2. Each keeps its gradient from `forward` for `backward`."""

import lionet as ln
from lionet._array.operands import as_float, cast
from lionet._checks import as_non_negative
from lionet._engine.core.context import changed
from lionet._host.errors import GradientError, ShapeError
from lionet.singa._classic.base import Flag, is_training
from lionet.singa._classic.targets import class_ids, dense_targets
from lionet.singa._tensor import Tensor, native, wrap
from lionet.singa._types import Native

__all__ = ["Loss", "SigmoidCrossEntropy", "SoftmaxCrossEntropy", "SquaredError"]


class Loss:
    """The base of the losses. One of a script's own defines `forward` and `backward`."""

    _gradient: Tensor | None = None

    def _terms(self, x: Native, y: Native) -> tuple[Native, Native]:
        """The losses and their gradient."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(flag, x, y) and backward()")

    def forward(self, flag: Flag, x: Tensor, y: Tensor) -> Tensor:
        terms, gradient = self._terms(as_float(native(x)), native(y))
        if is_training(flag):
            self._gradient = wrap(gradient, x.device)
        return wrap(terms, x.device)

    def backward(self) -> Tensor:
        """The gradient for the last `x` in training. It is not divided by the batch size."""
        if self._gradient is None:
            raise GradientError("a loss's backward needs a forward in training before it")
        return self._gradient.clone()

    def evaluate(self, flag: Flag, x: Tensor, y: Tensor) -> float:
        return float(native(self.forward(flag, x, y)).mean())


def _rows(x: Native) -> Native:
    if x.ndim > 2:
        raise ShapeError(f"the scores must be (batch, classes), not {x.shape}; put a Flatten before the loss")
    return x.reshape(-1, x.shape[-1])


class SoftmaxCrossEntropy(Loss):
    """One loss a row. `y` holds class ids, or rows of weights that are divided by their sum."""

    def _terms(self, x: Native, y: Native) -> tuple[Native, Native]:
        logits = ln.tensor(_rows(x), requires_grad=True)
        if y.size == len(logits):
            target = class_ids(y, logits)
        else:
            weights = dense_targets(y, logits)
            total = weights.sum(1, keepdims=True)
            target = weights / ln.where(total == 0, 1, total)
        with changed(taping=True):
            terms = ln.losses.cross_entropy(logits, target, reduction="none")
            return terms, ln.grad(terms.sum(), logits).reshape(x.shape)


class SigmoidCrossEntropy(Loss):
    """For each row of logits, the mean binary loss. Its gradient is that of the sum."""

    def __init__(self, epsilon: float = 1e-8) -> None:
        self.epsilon = as_non_negative(epsilon, "epsilon")

    def _terms(self, x: Native, y: Native) -> tuple[Native, Native]:
        wide = cast(x, ln.float32)
        y, yes, no = dense_targets(y, wide), wide.sigmoid(), (-wide).sigmoid()
        terms = -(y * (yes + self.epsilon).log() + (1 - y) * (no + self.epsilon).log())
        return terms.reshape(len(x), -1).mean(1), yes - y


class SquaredError(Loss):
    """Half the squared difference, for each element."""

    def _terms(self, x: Native, y: Native) -> tuple[Native, Native]:
        difference = x - dense_targets(y, x)
        return 0.5 * difference * difference, difference
