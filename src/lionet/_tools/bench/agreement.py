"""Checking that two frameworks compute the same thing, without which their times cannot be compared."""

from collections.abc import Sequence

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import LionetError

LOSS_TOLERANCE = 1e-4  # of the first loss
CHANGE_TOLERANCE = 0.01  # of how far the updates have moved the loss, as they amplify rounding differences
LOGIT_TOLERANCE = 1e-4  # of the largest logit


def check_losses(ours: Sequence[Array], theirs: Sequence[Array], peer: str) -> float:
    """The greatest relative difference between the losses of the first steps, if it is small enough."""
    own, other = np.array(ours, np.float64), np.array(theirs, np.float64)
    moved = np.maximum.accumulate(abs(other - other[0]))
    if not np.all(abs(own - other) <= LOSS_TOLERANCE * other[0] + CHANGE_TOLERANCE * moved):
        raise LionetError(f"the first losses disagree: Lionet has {own.round(5)} and {peer} has {other.round(5)}")
    return float(abs(own - other).max() / other[0])


def check_logits(ours: Sequence[Array], theirs: Sequence[Array], peer: str) -> float:
    """The greatest relative difference between the logits, if it is small enough."""
    own, other = np.array(ours, np.float64), np.array(theirs, np.float64)
    difference = float(abs(own - other).max() / abs(other).max())
    if not difference <= LOGIT_TOLERANCE:
        raise LionetError(f"the logits disagree: Lionet's differ from {peer}'s by {difference:.1e} of the largest")
    return difference
