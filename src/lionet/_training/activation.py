"""Which activation turns a model's outputs into probabilities, inferred from the loss that trains it."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from lionet import losses
from lionet._checkpoint.card import Activation

# Each of Lionet's losses: its activation, and whether the model has applied that already.
LOSS_ACTIVATIONS: dict[str, tuple[Activation, bool]] = {
    **{loss.__name__: ("softmax", False) for loss in (losses.cross_entropy, losses.nll, losses.kl_div)},
    losses.binary_cross_entropy_with_logits.__name__: ("sigmoid", False),
    losses.binary_cross_entropy.__name__: ("sigmoid", True),
    **{loss.__name__: ("none", False) for loss in (losses.mse, losses.l1, losses.huber)},
}
_FUNCTION_ACTIVATIONS: dict[str, Activation] = {
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp"), "softmax"),
    **dict.fromkeys(("sigmoid", "logsigmoid"), "sigmoid"),
}
_MAX_CALL_DEPTH = 3  # of a user's functions that call one another


def activation_of(loss: object) -> tuple[Activation | None, bool]:
    """The activation, or None where the loss does not tell, and whether the model applies it itself.

    A user's own loss is not run, since it may have effects. The functions that its code names decide.
    """
    names = set(_names_in(loss, _MAX_CALL_DEPTH))
    found = {LOSS_ACTIVATIONS[name] for name in names & LOSS_ACTIVATIONS.keys()}
    if applied := {(_FUNCTION_ACTIVATIONS[name], False) for name in names & _FUNCTION_ACTIVATIONS.keys()}:
        found = applied | {each for each in found if each[0] != "none" and not each[1]}  # the rest get its result
    return found.pop() if len(found) == 1 else (None, False)


def _names_in(function: Any, depth: int) -> Iterator[str]:
    while isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        function = function.func if isinstance(function, functools.partial) else function.__wrapped__
    if not inspect.isroutine(function):
        function = getattr(function, "forward", type(function).__call__)
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return
    if (function.__module__ or "").startswith("lionet."):
        yield function.__name__
    elif depth:
        yield from function.__code__.co_names
        try:
            reads = inspect.getclosurevars(function)
        except ValueError:  # it sets a variable that has no value yet
            return
        for value in (*reads.nonlocals.values(), *reads.globals.values()):
            if inspect.isroutine(value) or isinstance(value, functools.partial):
                yield from _names_in(value, depth - 1)
