"""One training step, in float32 or in mixed precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lionet import losses, nn, optim
from lionet._array import streams
from lionet._array.elementwise import isnan, where
from lionet._autocast import autocast
from lionet._autograd import no_grad
from lionet._checks import as_choice
from lionet._compile.function import compile
from lionet._distributed.job import joined_group
from lionet._engine.core import DType, Tensor, dtypes
from lionet._engine.core.state import atomic
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import widened
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import ArgumentError, GradientError
from lionet._layers.arguments import holds_float64, with_tensors
from lionet._layers.members import device_of, members, named_parameters, pending_of
from lionet._layers.modes import in_eval_mode
from lionet._layers.unregistered import leaves_of, uses_outside
from lionet._optim.base import state_of
from lionet._optim.loss_scaling import LossScaler
from lionet._training.evaluation import BatchResult, Loss, batch_metrics, count_samples, evaluate_batch
from lionet._training.progress import MetricSums

PRECISIONS = ("float32", "bfloat16", "float16")


class _LossNotFiniteError(GradientError):
    def __init__(self, code: int) -> None:
        self.loss = {1: math.nan, 2: math.inf, 3: -math.inf}[code]  # as `_loss_code` gives them
        super().__init__(f"the loss is {self.loss}")


_LOSS_CHECK = CheckRange(range(1), raises=_LossNotFiniteError)


class TrainStep:
    """A step that fails changes no state. In mixed precision the model runs under autocast, and the loss does not."""

    def __init__(
        self, model: nn.Layer, optimizer: optim.Optimizer, loss: Loss, precision: str, graph: bool, is_saved: bool
    ) -> None:
        dtype = dtypes.as_dtype(as_choice(precision, "precision", PRECISIONS))
        is_mixed = dtype in dtypes.HALVES
        if is_mixed:
            model.to(dtypes.float32)
        scaler = LossScaler(device_of(model)) if dtype == dtypes.float16 else None  # bfloat16 has float32's range
        is_single_process = joined_group() is None

        def step(x: Tensor, y: Tensor) -> tuple[BatchResult, Tensor]:
            rate = state_of(optimizer).next_rate().detach()
            output = _mixed_forward(model, x, dtype) if is_mixed else model(x)
            result = evaluate_batch(output, y, loss)
            _reject_unregistered(result.loss, model, optimizer, is_saved)
            if is_single_process and isinstance(result.loss, Tensor):  # no rank may leave a step that others wait in
                _LOSS_CHECK(_loss_code(result.loss.detach()))
            if scaler is None:
                optimizer.minimize(result.loss)
            else:
                scaler.minimize(optimizer, result.loss)
            return result, rate

        self.model, self.optimizer, self.scaler = model, optimizer, scaler
        self._has_default_loss = loss is losses.cross_entropy
        self._is_float64 = holds_float64(model)
        self._step: Callable[..., Any] = compile(step) if graph else atomic()(step)

    def __call__(self, x: Any, y: Any) -> tuple[MetricSums, float]:
        """The batch's metrics from before the update, and the update's learning rate."""
        if self._has_default_loss:
            _refuse_regression(y)
        samples = count_samples(y)
        try:
            result, rate = self._step(*(with_tensors((x, y), self.model) if self._is_float64 else (x, y)))
        except _LossNotFiniteError as error:
            return MetricSums(samples, error.loss, loss_weight=samples), self.optimizer.lr
        return batch_metrics(y, result), rate.item()

    def parts(self) -> dict[str, nn.Layer | optim.Optimizer]:
        """All that has state, under its name in a checkpoint."""
        parts: dict[str, nn.Layer | optim.Optimizer] = {"model": self.model, "optimizer": self.optimizer}
        return parts if self.scaler is None else parts | {"scaler": self.scaler}


def _mixed_forward(model: nn.Layer, x: Any, dtype: DType) -> Any:
    with autocast(dtype):
        output = model(x)
    return widened(output) if isinstance(output, Tensor) else output


@fused
def _loss_code(loss: Tensor) -> Tensor:
    """0 if the loss is finite. A check of this stops a compiled step before it writes any state."""
    return where(isnan(loss), 1, where(loss == math.inf, 2, where(loss == -math.inf, 3, 0)))


def _reject_unregistered(loss: Tensor, model: nn.Layer, optimizer: optim.Optimizer, is_saved: bool) -> None:
    """Only the loss function may use other models: a teacher in eval mode, or one that another optimiser trains."""
    for use in uses_outside(loss, leaves_of(named_parameters(members(model)).values())):
        if use.leaf in leaves_of(optimizer.parameters().values()):
            if is_saved:
                raise use.error(model, "it would be missing from the checkpoints and the saved model")
        elif use.is_within(model) or not (use.is_in_eval_mode() or use.is_trained()):
            raise use.error(model, "fit would neither train nor save it")


def _refuse_regression(y: object) -> None:
    """Cross-entropy would take any numbers for weights of classes, and train towards nonsense."""
    if isinstance(y, np.ndarray) and y.dtype.kind == "f" and ((y < 0) | (y > 1)).any():
        raise ArgumentError(
            "the targets are neither integer labels nor probabilities, as the default loss, cross_entropy, needs. "
            "If they are class labels, convert them with .astype(int). To predict numbers, pass loss=ln.losses.mse"
        )


def initialize_weights(model: nn.Layer, x: Any) -> None:
    """Let the layers make their weights for inputs like `x`. No statistics move, and no random number is used up."""
    with no_grad(), streams.own_stream(0):
        with in_eval_mode(model):
            model(x)
        if any(pending_of(layer) for _, layer in members(model)):  # only training uses it
            before = model.state_dict()
            model(x)
            model.load_state_dict(before, strict=False)
