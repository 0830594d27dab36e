"""Checking that two frameworks compute the same thing, without which their times cannot be compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lionet._engine.core import Array
from lionet._host.errors import LionetError


class Tolerances(NamedTuple):
    loss: float  # of the first loss
    change: float  # of how far the updates have moved the loss, as they amplify rounding differences
    logit: float  # of the largest logit


# By Lionet's precision. The peer that it is checked against computes in float32.
TOLERANCES = {"float32": Tolerances(1e-4, 0.01, 1e-4), "bfloat16": Tolerances(2**-8, 0.1, 2**-5)}


def check_losses(ours: Sequence[Array], theirs: Sequence[Array], peer: str, precision: str = "float32") -> float:
    """The greatest relative difference between the losses of the first steps, if it is small enough."""
    own, other = np.array(ours, np.float64), np.array(theirs, np.float64)
    moved, tolerances = np.maximum.accumulate(abs(other - other[0])), TOLERANCES[precision]
    if not np.all(abs(own - other) <= tolerances.loss * other[0] + tolerances.change * moved):
        raise LionetError(f"the first losses disagree: Lionet has {own.round(5)} and {peer} has {other.round(5)}")
    return float(abs(own - other).max() / other[0])


def check_logits(ours: Sequence[Array], theirs: Sequence[Array], peer: str, precision: str = "float32") -> float:
    """The greatest relative difference between the logits, if it is small enough."""
    own, other = np.array(ours, np.float64), np.array(theirs, np.float64)
    difference = float(abs(own - other).max() / abs(other).max())
    if not difference <= TOLERANCES[precision].logit:
        raise LionetError(f"the logits disagree: Lionet's differ from {peer}'s by {difference:.1e} of the largest")
    return difference
