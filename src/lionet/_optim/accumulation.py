"""Gradient accumulation: one update from the weighted mean of several batches' gradients."""

from collections.abc import Collection

from lionet._array.creation import zeros, zeros_like
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import changed, eagerly
from lionet._engine.core.state import Guarded
from lionet._optim.base import OptimizerBase, state_of
from lionet._optim.loss_scaling import LossScaler
from lionet._optim.sparse import Gradient, as_dense
from lionet.nn import State


class GradientAccumulator(Guarded):
    """Both methods can be compiled. The sums are zero after each update, so a checkpoint there need not hold them."""

    def __init__(self, optimizer: OptimizerBase, scaler: LossScaler | None) -> None:
        self.optimizer, self.scaler = optimizer, scaler
        self.sums: dict[str, State] = {}

    def add(self, loss: Tensor, weight: Tensor) -> tuple[str, ...]:
        """Add `weight` times the gradients, and give the names of the parameters that have one."""
        gradients = self.optimizer._gradients(loss, None if self.scaler is None else self.scaler.scale)
        reached = {name: item for name, item in self._parameters().items() if item in gradients}
        if missing := {name: item for name, item in reached.items() if name not in self.sums}:
            with eagerly():
                self.sums = self.sums | {name: _zeros_for(parameter) for name, parameter in missing.items()}
        with changed(taping=False, scope=type(self).__name__):
            for name, parameter in reached.items():
                total, gradient = self.sums[name], as_dense(gradients[parameter], parameter)
                total.assign(total + cast(weight, total.dtype) * cast(gradient, total.dtype))
        return tuple(reached)

    def apply(self, names: Collection[str], total_weight: Tensor) -> None:
        """Update the parameters that any batch has reached."""
        sums = {parameter: self.sums[name] for name, parameter in self._parameters().items() if name in names}
        means: dict[Tensor, Gradient] = {item: total / cast(total_weight, total.dtype) for item, total in sums.items()}
        if self.scaler is None:
            self.optimizer._update(means)
        else:
            self.scaler.update(self.optimizer, means)
        for total in sums.values():
            total.assign(zeros_like(total))

    def _parameters(self) -> dict[str, Tensor]:
        return state_of(self.optimizer).trained.parameters()


def _zeros_for(parameter: Tensor) -> State:
    return State(zeros(parameter.shape, dtypes.working(parameter.dtype), device=parameter.device))
