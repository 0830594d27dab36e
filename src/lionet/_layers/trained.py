"""The parameters that an optimiser trains, and whether any optimiser trains a given one."""

from collections.abc import Iterable
from typing import Self
from weakref import WeakSet

from lionet._engine.core import Tensor
from lionet._engine.core.handles import source_of
from lionet._engine.core.tape import Entry
from lionet._layers.members import Member, members, named_parameters


class TrainedParameters:
    """The layers and tensors that an optimiser trains, each under a name. Layers are walked at each update."""

    def __new__(cls, *_: object) -> Self:
        trained = super().__new__(cls)
        _instances.add(trained)  # here, since a copy is made without `__init__`
        return trained

    def __init__(self, roots: tuple[Member, ...]) -> None:
        self.roots = roots

    def members(self) -> list[Member]:
        return [member for path, root in self.roots for member in members(root, path)]

    def parameters(self) -> dict[str, Tensor]:
        found: dict[str, Tensor] = named_parameters(self.members())
        bare = {id(root): (path, root) for path, root in reversed(self.roots) if type(root) is Tensor}
        if not bare:
            return found
        order = {name: place for place, (name, _) in enumerate(self.members())}
        return dict(sorted([*found.items(), *bare.values()], key=lambda item: order[item[0]]))


# A model's optimisers never meet, so none can be passed to another. Only this module's own objects are kept, and
# they decide only whether an error is raised.
_instances: WeakSet[TrainedParameters] = WeakSet()


def is_trained(leaf: Entry) -> bool:
    """By any optimiser."""
    return any(leaf in leaves_of(trained.parameters().values()) for trained in list(_instances))


def leaves_of(parameters: Iterable[Tensor]) -> set[Entry]:
    return {source[0] for source in map(source_of, parameters) if source}
