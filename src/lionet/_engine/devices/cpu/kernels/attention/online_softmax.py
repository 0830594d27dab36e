"""Online softmax: a running maximum and sum, by which softmax takes its scores a tile at a time."""

import math

from lionet._engine.devices.cpu.codegen.values import Register


def raised(top: Register, score: Register) -> Register:
    """The new maximum. It may ignore a NaN, since the sum will show that."""
    return top.k.select(score > top, score, top)


def shift_for(top: Register) -> Register:
    """What to subtract from the scores: their maximum, unless all have been masked so far."""
    return top.k.select(top.equals(-math.inf), 0, top)


def normaliser_for(total: Register) -> Register:
    """The factor that makes the weights sum to one. Those of a fully masked query stay zero."""
    return 1 / total.k.select(total.equals(0), 1, total)
