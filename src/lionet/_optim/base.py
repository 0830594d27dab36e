"""The steps of an update, which loss scaling and data-parallel training take one by one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lionet._engine.core.state import Guarded
from lionet._engine.core.tensor import Tensor
from lionet._layers.members import Member
from lionet._layers.unregistered import TrainedParameters

Rule: TypeAlias = Callable[..., Sequence[Tensor]]


class UpdatePlan(NamedTuple):
    """How to update a parameter in this step."""

    rule: Rule
    scalars: dict[str, Tensor]  # what changes from step to step
    settings: dict[str, Any]  # what is compiled in


class OptimizerBase(Guarded, ABC):
    _sources: TrainedParameters

    @abstractmethod
    def _next_rate(self) -> Tensor: ...

    @abstractmethod
    def _gradients(self, loss: Tensor, scale: Tensor | None = None) -> dict[Tensor, Tensor]:
        """`scale` is the loss scale: it multiplies the loss, and is divided out of the gradients."""

    @abstractmethod
    def _update(self, gradients: Mapping[Tensor, Tensor], only_if: Tensor | None = None) -> None:
        """Where `only_if` is false, everything keeps its value, the counts too."""

    def _on_all_ranks(self, truth: Tensor) -> Tensor:
        """Whether something holds in every process that has a part of the model."""
        return truth


def trained_members(optimizer: OptimizerBase) -> list[Member]:
    return optimizer._sources.members()


def next_rate(optimizer: OptimizerBase) -> Tensor:
    """The learning rate of the next update, as a tensor that can be captured."""
    return optimizer._next_rate()
