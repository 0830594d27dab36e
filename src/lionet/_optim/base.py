"""The interface through which other packages extend and drive optimisers. It is not for users."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from lionet._engine.core import Tensor
from lionet._engine.core.state import Guarded
from lionet._engine.ops.lookup import RowGradient
from lionet._optim.gradients import Gradient
from lionet._optim.state import OptimizerState

Rule: TypeAlias = Callable[..., Sequence[Tensor]]


class UpdatePlan(NamedTuple):
    """How to update a parameter in this step."""

    rule: Rule
    scalars: dict[str, Tensor]  # what changes from step to step
    settings: dict[str, Any]  # what is compiled in


class OptimizerBase(Guarded, ABC):
    """A subclass in any package may define these members. They have underscores only to stay out of the public API."""

    _state: OptimizerState

    @abstractmethod
    def _gradients(self, loss: Tensor, scale: Tensor | None = None) -> dict[Tensor, Gradient]:
        """`scale` is the loss scale: it multiplies the loss, and is divided out of the gradients."""

    @abstractmethod
    def _update(
        self, gradients: Mapping[Tensor, Gradient], only_if: Tensor | None = None, squared_norm: Tensor | None = None
    ) -> None:
        """Where `only_if` is false, nothing changes, not even the step counts.

        `squared_norm` is that of the whole model's gradients, if these are only a part of them.
        """

    @abstractmethod
    def _plan(self, rate: Tensor, count: Tensor, decay: float) -> UpdatePlan:
        """The plan for parameters that have this learning rate and weight decay, at their `count`th update."""

    def _keeps_sparse(self, parameter: Tensor, gradient: RowGradient) -> bool:
        """Whether to update only the rows that were looked up."""
        return False

    def _on_all_ranks(self, truth: Tensor) -> Tensor:
        """Whether something holds in every process that has a part of the model."""
        return truth

    def _unwrapped(self) -> "OptimizerBase":
        return self


def state_of(optimizer: OptimizerBase) -> OptimizerState:
    return optimizer._state


def unwrapped(optimizer: OptimizerBase) -> OptimizerBase:
    """The optimiser inside a `DistOpt`, or any other itself."""
    return optimizer._unwrapped()
