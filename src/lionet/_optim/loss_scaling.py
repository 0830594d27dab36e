"""Dynamic loss scaling for mixed precision, which lifts small gradients into the range of float16."""

import functools
import operator

from lionet._array.creation import tensor
from lionet._array.elementwise import isfinite, minimum, where
from lionet._engine.core import dtypes
from lionet._engine.core.device import DeviceLike
from lionet._engine.core.tensor import Tensor
from lionet._optim.base import OptimizerBase
from lionet.nn import Layer, State

FIRST_SCALE = 2.0**14
GREATEST_SCALE = 2.0**24
GROWTH_INTERVAL = 1000  # steps without an overflow, after which the scale doubles


class LossScaler(Layer):
    """Skips a step whose gradients overflow, and halves the scale. All of it is data, so one graph serves."""

    def __init__(self, device: DeviceLike = None) -> None:
        self.scale = State(tensor(FIRST_SCALE, dtypes.float32, device))
        self.calm_steps = State(tensor(0, dtypes.int64, device))

    def minimize(self, optimizer: OptimizerBase, loss: Tensor) -> None:
        gradients = optimizer._gradients(loss, self.scale)
        each_fits = [isfinite(gradient).all() for gradient in gradients.values()]
        fits = optimizer._on_all_ranks(functools.reduce(operator.and_, each_fits or [isfinite(self.scale)]))
        optimizer._update(gradients, only_if=fits)

        calm_steps = where(fits, self.calm_steps + 1, 0)
        grows = calm_steps >= GROWTH_INTERVAL
        kept = where(grows, minimum(self.scale * 2, GREATEST_SCALE), self.scale)
        self.scale.assign(where(fits, kept, self.scale / 2))
        self.calm_steps.assign(where(grows, 0, calm_steps))
