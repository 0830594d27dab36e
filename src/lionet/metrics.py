"""Measures of how good predictions are. They give tensors, so they work inside compiled functions."""

from lionet._array.elementwise import isnan, where
from lionet._array.operands import as_float, as_tensor, cast
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor, TensorLike
from lionet._engine.ops.composite import fused
from lionet.nn._checks import as_count
from lionet.nn._labels import checked_labels, is_labelled

__all__ = ["accuracy"]


def accuracy(logits: TensorLike, labels: TensorLike, *, k: int = 1) -> Tensor:
    """The share of labels (batch, ...) that are among the `k` greatest of their logits (batch, classes, ...).

    A class that ties with the label's, or whose logit is NaN, ranks above it. The share of no labels is 0.
    """
    logits = as_float(as_tensor(logits, labels.device if isinstance(labels, Tensor) else None)).detach()
    labels = checked_labels(logits, as_tensor(labels, logits.device), "accuracy")
    return _accuracy(logits, labels, k=as_count(k, "k"))


@fused
def _accuracy(logits: Tensor, labels: Tensor, *, k: int) -> Tensor:
    own = where(is_labelled(logits, labels), logits, 0).sum(1, keepdims=True)
    rank = (~(logits < own)).sum(1, keepdims=True)
    right = (rank <= k) & ~isnan(own)
    return cast(right.sum(), dtypes.float32) / max(labels.size, 1)
