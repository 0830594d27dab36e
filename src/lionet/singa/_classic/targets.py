"""The targets of the classic losses and metrics, checked against the scores."""

import lionet as ln
from lionet._array.operands import cast
from lionet._host.errors import BoundsError, ShapeError
from lionet.singa._types import Native


def dense_targets(y: Native, x: Native) -> Native:
    """One target for each score, in the scores' type."""
    if y.squeeze().shape != x.squeeze().shape:
        raise ShapeError(f"scores of shape {x.shape} need targets of that shape, not {y.shape}")
    return cast(y.reshape(x.shape), x.dtype)


def class_ids(y: Native, x: Native) -> Native:
    """An integer for each row of scores. Scripts also keep these in float tensors."""
    if x.ndim != 2 or y.size != len(x):
        raise ShapeError(f"scores (batch, classes) need a label for each row, but got shapes {x.shape} and {y.shape}")
    labels = y.numpy().ravel()
    for place in ((labels < 0) | (labels >= x.shape[1]) | (labels % 1 != 0)).nonzero()[0]:
        raise BoundsError(f"the label {labels[place]} at position {place} is not one of 0 to {x.shape[1] - 1}")
    return ln.tensor(labels, ln.int32, x.device)
