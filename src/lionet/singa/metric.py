"""The metrics of SINGA 1 and 2, for scores (batch, classes)."""

import lionet as ln
from lionet._array.operands import as_float
from lionet._checks import as_count
from lionet.singa._classic.targets import class_ids, dense_targets
from lionet.singa._tensor import Tensor, native, wrap
from lionet.singa._types import Native

__all__ = ["Accuracy", "Metric", "Precision", "Recall"]


class Metric:
    """The base of the metrics. One of a script's own defines `forward`."""

    def _values(self, x: Native, y: Native) -> Native:
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, y)")

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """A value for each sample."""
        return wrap(self._values(as_float(native(x)), native(y)), x.device)

    def evaluate(self, x: Tensor, y: Tensor) -> float:
        """The mean of those values."""
        return float(native(self.forward(x, y)).mean())


class Accuracy(Metric):
    """1 where the top score is that of the label."""

    def _values(self, x: Native, y: Native) -> Native:
        return ln.equal(class_ids(y, x), x.argmax(1))


class _TopK(Metric):
    def __init__(self, top_k: int) -> None:
        self.top_k = as_count(top_k, "top_k")

    def _hits(self, x: Native, y: Native) -> Native:
        return ln.take_along_axis(dense_targets(y, x) != 0, ln.topk(x, self.top_k)[1]).sum(-1)


class Precision(_TopK):
    """The share of the `top_k` scores that are of true labels. `y` is multi-hot."""

    def _values(self, x: Native, y: Native) -> Native:
        return self._hits(x, y) / self.top_k


class Recall(_TopK):
    """The share of the true labels that are among the `top_k` scores, or 0 if there are none. `y` is multi-hot."""

    def _values(self, x: Native, y: Native) -> Native:
        return self._hits(x, y) / ln.maximum(ln.count_nonzero(dense_targets(y, x), -1), 1)
