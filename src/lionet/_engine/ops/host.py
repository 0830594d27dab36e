"""Ops that do something on the host, such as sending a tensor to another process."""

from lionet._engine.core.op import Op


class HostAction(Op):
    """Its `reference` runs in Python exactly once a run, and such ops keep the order in which they were applied.

    It gets views of the program's memory, in their own types, which are valid only until it returns. All its outputs
    have one shape. A program writes no state until its last action has returned.
    """

    has_effects = True
