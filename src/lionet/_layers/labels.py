"""Class labels beside logits (batch, classes, ...), and other targets, as losses and metrics take them."""

from typing import NamedTuple

from lionet._array.creation import positions
from lionet._array.elementwise import ceil, floor, isnan, where
from lionet._array.operands import as_float, as_integer, beside, cast
from lionet._engine.core import Tensor, TensorLike, dtypes
from lionet._engine.core.context import context
from lionet._engine.core.ranges import span
from lionet._engine.ops.composite import fused
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import DTypeError, ShapeError

_UNRANKED = 2**30


class LabelledLoss(NamedTuple):
    """A call of `cross_entropy` or `nll` with labels. It tells what a user's loss ignores, however that wraps them."""

    logits: Tensor
    labels: Tensor  # -1 for an ignored one
    weight: Tensor | None  # of each class
    is_mean: bool


def record_loss(call: LabelledLoss) -> None:
    if context.loss_calls is not None:
        context.loss_calls.append(call)


def as_prediction(prediction: TensorLike, target: TensorLike) -> Tensor:
    """A tensor of floats. An array goes to the target's device, and stays float64 if the target is."""
    return as_float(beside(prediction, target))


def count_classes(logits: Tensor, user: str) -> int:
    if logits.ndim < 2 or logits.shape[1] == 0:
        hint = "; give a single sample a batch axis with logits[None]" if logits.ndim == 1 else ""
        raise ShapeError(f"{user} needs logits (batch, classes, ...), but got shape {logits.shape}{hint}")
    return logits.shape[1]


def checked_labels(logits: Tensor, labels: Tensor, user: str, ignore_index: int | None = None) -> Tensor:
    """The labels as int64, with -1 for `ignore_index`. Any other that names no class raises, in a graph too."""
    classes = count_classes(logits, user)
    wanted = (len(logits), *logits.shape[2:])
    if labels.shape != wanted:
        raise ShapeError(
            f"{user} needs labels of shape {wanted} for logits {logits.shape}, but got {labels.shape}; "
            + _shape_hint(logits, labels, wanted)
        )
    if dtypes.is_float(labels.dtype):
        raise DTypeError(f"{user} needs integer labels, but got {labels.dtype}; convert them with .astype(ln.int64)")
    labels, check = cast(labels, dtypes.int64), CheckRange(span(classes), "label")
    if ignore_index is None:
        return check(labels)
    is_ignored = labels == as_integer(ignore_index, "ignore_index")
    return where(is_ignored, -1, check(where(is_ignored, 0, labels)))


def _shape_hint(logits: Tensor, labels: Tensor, wanted: tuple[int, ...]) -> str:
    if labels.shape == logits.shape[:-1]:
        return "the classes belong on axis 1, so use ln.moveaxis(logits, -1, 1)"
    if labels.size * logits.shape[1] == logits.size:
        return f"use labels.reshape({wanted})"
    if labels.shape == logits.shape:
        return "turn one-hot rows into labels with .argmax(1)"
    return "give one label for each sample, with the classes on axis 1 of the logits"


def require_within(x: Tensor, low: int, high: int, what: str) -> None:
    """Raise, in a graph too, if an element lies outside two whole numbers."""
    outward = _rounded_outward(x.detach(), low=low)
    CheckRange(range(low, high + 1), f"{what} rounded to")(outward)


@fused
def _rounded_outward(x: Tensor, *, low: int) -> Tensor:
    return cast(where(x < low, floor(x), ceil(x)), dtypes.int64)


def one_hot(logits: Tensor, labels: Tensor) -> Tensor:
    """For each logit, whether it is that of its sample's class. Unlike a lookup, this fuses with its neighbours."""
    return _classes(logits) == labels.reshape(len(logits), 1, *logits.shape[2:])


def _classes(logits: Tensor) -> Tensor:
    return positions((logits.shape[1],) + (1,) * (logits.ndim - 2), logits.device)


@fused
def label_ranks(logits: Tensor, labels: Tensor) -> Tensor:
    """Each label's rank among its logits, from 1. As in `argmax`, NaN comes first and a tie goes to the lower class.

    A label whose own logit is NaN gets a rank beyond any number of classes.
    """
    own = where(one_hot(logits, labels), logits, 0).sum(1, keepdims=True)
    is_ahead = ~(logits <= own) | ((logits == own) & (_classes(logits) < labels.reshape(own.shape)))
    return where(isnan(own).reshape(labels.shape), _UNRANKED, is_ahead.sum(1) + 1)
