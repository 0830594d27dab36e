"""Dynamic loss scaling for mixed precision, which lifts small gradients into the range of float16."""

import functools
import operator
from collections.abc import Mapping

from lionet._array.creation import tensor
from lionet._array.elementwise import isfinite, minimum, where
from lionet._engine.core import DeviceLike, Tensor, dtypes
from lionet._optim.base import OptimizerBase
from lionet._optim.gradients import Gradient, stored_values
from lionet.nn import Layer, State

INITIAL_SCALE = 2.0**14
MAX_SCALE = 2.0**24
GROWTH_INTERVAL = 1000  # steps without an overflow, after which the scale doubles


class LossScaler(Layer):
    """Skips a step whose gradients overflow, and halves the scale. Its state is tensors, so one graph serves."""

    def __init__(self, device: DeviceLike = None) -> None:
        self.scale = State(tensor(INITIAL_SCALE, dtypes.float32, device))
        self.calm_steps = State(tensor(0, dtypes.int64, device))  # since the last overflow; a key in checkpoints

    def minimize(self, optimizer: OptimizerBase, loss: Tensor) -> None:
        self.update(optimizer, optimizer._gradients(loss, self.scale))

    def update(self, optimizer: OptimizerBase, gradients: Mapping[Tensor, Gradient]) -> None:
        """With gradients that were taken at the present scale, and then unscaled."""
        each_finite = [isfinite(stored_values(gradient)).all() for gradient in gradients.values()]
        is_finite = optimizer._on_all_ranks(functools.reduce(operator.and_, each_finite or [isfinite(self.scale)]))
        optimizer._update(gradients, only_if=is_finite)

        calm_steps = where(is_finite, self.calm_steps + 1, 0)
        grows = calm_steps >= GROWTH_INTERVAL
        kept = where(grows, minimum(self.scale * 2, MAX_SCALE), self.scale)
        self.scale.assign(where(is_finite, kept, self.scale / 2))
        self.calm_steps.assign(where(grows, 0, calm_steps))
