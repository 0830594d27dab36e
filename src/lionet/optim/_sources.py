"""What an optimiser is given to train: layers and parameters, alone or in lists and dicts."""

from collections.abc import Iterable, Mapping
from typing import Any

from lionet._compile.function import Compiled
from lionet._engine.core.handles import keeps_no_history
from lionet._engine.core.state import Trainable
from lionet._engine.core.tape import Entry
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ArgumentError, DTypeError
from lionet._layers.members import Member, joined
from lionet._layers.parameters import Parameters
from lionet._layers.unregistered import TrainedParameters
from lionet.nn import Layer


class Sources(TrainedParameters):
    """The first argument of an optimiser, checked and flattened."""

    def __init__(self, given: object) -> None:
        self.roots = tuple(_roots(given, ""))
        if not self.roots:
            raise ArgumentError(
                "an optimiser got no parameters. Layers make theirs at their first call, so pass the layer itself."
            )
        is_fixed = all(isinstance(root, Tensor) for _, root in self.roots)
        self.listed_at = Entry().serial if is_fixed else None  # parameters that are made later have a higher one


def _roots(given: Any, path: str) -> Iterable[Member]:
    while isinstance(given, Compiled):
        given = given.__wrapped__
    if isinstance(given, Parameters) and given.is_untouched():
        given = given.layer
    if isinstance(given, Layer):
        return [(path, given)]
    if isinstance(given, Tensor):
        if not (isinstance(given, Trainable) or (given.requires_grad and keeps_no_history(given))):
            raise ArgumentError(
                f"tensor {path or '0'} cannot be trained: it must be an nn.Parameter, or made by "
                "ln.tensor(..., requires_grad=True). A state_dict holds only copies."
            )
        return [(path or "0", given)]
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise DTypeError(
            f"an optimiser takes layers and parameters, or lists and dicts of them, not {given!r}{_hint(given, path)}"
        )
    parts = given.items() if isinstance(given, Mapping) else enumerate(given)
    return [root for name, part in parts for root in _roots(part, joined(path, name))]


def _hint(given: object, path: str) -> str:
    if path.endswith((".lr", ".weight_decay")):
        return ". There are no parameter groups: set a parameter's lr_mult or decay_mult, or use two optimisers"
    if isinstance(given, str) and path:
        return ". A loop over parameters() gives their names, and one over parameters().values() the tensors"
    return ""
