"""Detecting unregistered parameters: those that a model uses but does not hold, which nothing would train."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from lionet._engine.core import Tensor
from lionet._engine.core.context import Call
from lionet._engine.core.tape import Entry, ParameterLeaf
from lionet._host.errors import GradientError
from lionet._layers.members import LayerBase, members, named_parameters
from lionet._layers.trained import is_trained, leaves_of


class ParameterUse(NamedTuple):
    """A parameter's leaf on the tape, and the layers that were running when it was read, the outermost first."""

    leaf: Entry
    callers: list[LayerBase]

    def is_within(self, model: LayerBase) -> bool:
        return any(caller is model for caller in self.callers)

    def is_in_eval_mode(self) -> bool:
        return bool(self.callers) and not getattr(self.callers[0], "training", True)

    def error(self, model: LayerBase, consequence: str) -> GradientError:
        kind = type(model).__name__
        user = f"this {kind}" if self.is_within(model) else "the loss"
        is_in_layer = self.callers and self.leaf in _own_leaves(self.callers[-1])
        used = f"calls a trainable {type(self.callers[-1]).__name__}" if is_in_layer else "uses a trainable parameter"
        return GradientError(
            f"{user} {used} that the {kind} does not hold, so {consequence}. Keep it in an attribute of a layer of the "
            "model, by itself or in a list or a dict, and not only in a closure, a global or another object. "
            "If it is meant to stay as it is, freeze it."
        )


def _own_leaves(layer: object) -> set[Entry]:
    return leaves_of(named_parameters(members(layer)).values())


def _callers(call: Call | None, leaf: Entry) -> list[LayerBase]:
    """A layer that got the parameter as an argument need not hold it, so it and those within it are left out."""
    layers: list[LayerBase] = []
    while call:
        layer, given, _, call = call
        if given and leaf in _own_leaves(given):
            layers = []
        elif (running := layer()) is not None:
            layers.append(running)
    return layers[::-1]


def uses_outside(loss: object, known: Collection[Entry]) -> Iterator[ParameterUse]:
    """Each use of a trainable parameter that `loss` depends on, but for those whose leaves are `known`."""
    stack = list(leaves_of([loss])) if isinstance(loss, Tensor) else []
    seen = set(known)
    while stack:
        entry = stack.pop()
        for parent, _ in filter(None, entry.parents):
            if parent in seen:
                continue
            if isinstance(parent, ParameterLeaf):
                yield ParameterUse(parent, _callers(entry.call, parent))
            else:
                seen.add(parent)
                stack.append(parent)


def reject_unregistered(loss: object, trained: Iterable[Tensor], listed_at: int | None = None) -> None:
    """Raise if a layer that is being `trained` whole uses a parameter from elsewhere, which no optimiser has.

    The loss may well depend on other models, as a generator's does on its discriminator. If `trained`
    is a fixed list, `listed_at` is the tape's serial number from then: a layer may have made more parameters since.
    """
    known = leaves_of(trained)
    own_leaves: dict[int, set[Entry]] = {}
    for use in uses_outside(loss, known):
        for layer in use.callers:
            if id(layer) not in own_leaves:
                own_leaves[id(layer)] = _own_leaves(layer)
            own = own_leaves[id(layer)]
            if use.leaf in own:
                if listed_at is not None and _was_missed(use, own, known, listed_at):
                    raise GradientError(
                        f"this {type(layer).__name__} has made parameters at its first call, after the optimiser got "
                        "a list of all the others, so nothing would train them. Give the optimiser the layer itself, "
                        "or call the layer before you list its parameters."
                    )
                break
            if own and own <= known and not is_trained(use.leaf):
                raise use.error(layer, "no optimiser would train it")


def _was_missed(use: ParameterUse, own: set[Entry], known: set[Entry], listed_at: int) -> bool:
    existed = {leaf for leaf in own if leaf.serial < listed_at}
    return use.leaf not in existed and bool(existed) and existed <= known and not is_trained(use.leaf)
