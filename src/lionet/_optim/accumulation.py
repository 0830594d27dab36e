"""Gradient accumulation: one update from the weighted mean of several batches' gradients."""

from collections.abc import Collection

from lionet._array.creation import zeros, zeros_like
from lionet._array.operands import cast
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.context import changed, eagerly
from lionet._engine.core.state import Guarded
from lionet._optim.base import OptimizerBase, state_of
from lionet._optim.gradients import Gradient, as_dense, condition_of, unconditional, with_conditions
from lionet._optim.loss_scaling import LossScaler
from lionet._optim.sparse import SparseRows
from lionet.nn import State


class GradientAccumulator(Guarded):
    """Both methods can be compiled. The sums are zero after each update, so a checkpoint there need not hold them."""

    def __init__(self, optimizer: OptimizerBase, scaler: LossScaler | None) -> None:
        self.optimizer, self.scaler = optimizer, scaler
        self.sums: dict[str, State] = {}
        self.lookups: dict[str, State] = {}  # for each row of a sparse embedding, the batches that have used it
        self.taken: dict[str, State] = {}  # for each parameter behind a branch, whether any batch has reached it

    def add(self, loss: Tensor, weight: Tensor) -> tuple[str, ...]:
        """Add `weight` times the gradients, and give the names of the parameters that have one."""
        gradients = self.optimizer._gradients(loss, None if self.scaler is None else self.scaler.scale)
        reached = {name: item for name, item in self._parameters().items() if item in gradients}
        if missing := {name: item for name, item in reached.items() if name not in self.sums}:
            with eagerly():
                self.sums = self.sums | {name: _zeros_for(parameter) for name, parameter in missing.items()}
        lazy = {name: rows for name, item in reached.items() if (rows := _lazy_rows(gradients[item]))}
        if new := [name for name in lazy if name not in self.lookups]:
            with eagerly():
                self.lookups = self.lookups | {name: _counts_for(reached[name]) for name in new}
        conditions = {name: condition_of(gradients[item]) for name, item in reached.items()}
        if new := [name for name in reached if conditions[name] is not None and name not in self.taken]:
            with eagerly():
                self.taken = self.taken | {name: State(self.sums[name].any()) for name in new}
        with changed(taping=False, scope=type(self).__name__):
            for name, parameter in reached.items():
                total, gradient = self.sums[name], as_dense(gradients[parameter], parameter)
                total.assign(total + cast(weight, total.dtype) * cast(gradient, total.dtype))
                if name in self.taken:
                    condition = conditions[name]
                    self.taken[name].assign(True if condition is None else self.taken[name] | condition)
            for name, rows in lazy.items():
                self.lookups[name].assign(rows.counted_in(self.lookups[name]))
        return tuple(reached)

    def apply(self, names: Collection[str], total_weight: Tensor) -> None:
        """Update the parameters that any batch has reached."""
        reached = {name: item for name, item in self._parameters().items() if name in names}
        means = with_conditions(
            {item: self._mean(name, total_weight) for name, item in reached.items()},
            {item: self.taken[name] for name, item in reached.items() if name in self.taken},
        )
        if self.scaler is None:
            self.optimizer._update(means)
        else:
            self.scaler.update(self.optimizer, means)
        for name, total in (*self.sums.items(), *self.lookups.items(), *self.taken.items()):
            if name in names:
                total.assign(zeros_like(total))

    def _mean(self, name: str, total_weight: Tensor) -> Tensor | SparseRows:
        mean = self.sums[name] / cast(total_weight, self.sums[name].dtype)
        return SparseRows.of_dense(mean, self.lookups[name]) if name in self.lookups else mean

    def _parameters(self) -> dict[str, Tensor]:
        return state_of(self.optimizer).trained.parameters()


def _lazy_rows(gradient: Gradient) -> SparseRows | None:
    plain = unconditional(gradient)
    return plain if isinstance(plain, SparseRows) and plain.is_lazy else None


def _counts_for(table: Tensor) -> State:
    return State(zeros(len(table), dtypes.int64, device=table.device))


def _zeros_for(parameter: Tensor) -> State:
    return State(zeros(parameter.shape, dtypes.working(parameter.dtype), device=parameter.device))
