"""One training step: an update from one batch or from several, in float32 or in mixed precision."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lionet import losses, nn, optim
from lionet._array import streams
from lionet._array.creation import asarray
from lionet._array.elementwise import isnan, where
from lionet._autocast import autocast
from lionet._autograd import no_grad
from lionet._checks import as_choice
from lionet._compile.function import compile
from lionet._engine.core import Array, DType, Tensor, dtypes
from lionet._engine.core.state import atomic
from lionet._engine.ops.composite import fused
from lionet._engine.ops.elementwise import Copy
from lionet._engine.ops.lookup import CheckRange
from lionet._host.errors import ArgumentError, GradientError
from lionet._layers.arguments import at_least_float32, holds_float64, with_tensors
from lionet._layers.members import device_of, members, named_parameters, pending_of
from lionet._layers.modes import in_eval_mode
from lionet._layers.trained import is_trained, leaves_of
from lionet._layers.unregistered import uses_outside
from lionet._optim.accumulation import GradientAccumulator
from lionet._optim.averaging import WeightAverage
from lionet._optim.base import state_of
from lionet._optim.loss_scaling import LossScaler
from lionet._training.evaluation import BatchResult, Loss, batch_metrics, count_samples, evaluate_batch
from lionet._training.options import FitOptions
from lionet._training.progress import MetricSums

if TYPE_CHECKING:
    from lionet._training.group import TrainingGroup

PRECISIONS = ("float32", "bfloat16", "float16")

_Forward: TypeAlias = Callable[[Tensor, Tensor], BatchResult]
_Accumulated: TypeAlias = tuple[BatchResult, Tensor | None, tuple[str, ...]]  # with its weight, and the names reached


class _LossNotFiniteError(GradientError):
    def __init__(self, code: int) -> None:
        self.loss = {1: math.nan, 2: math.inf, 3: -math.inf}[code]  # as `_loss_code` gives them
        super().__init__(f"the loss is {self.loss}")


_LOSS_CHECK = CheckRange(range(1), raises=_LossNotFiniteError)


class TrainStep:
    """Call it with each batch, and `finish` it once it `is_complete` or the epoch ends.

    A batch that fails changes no state. In mixed precision the model runs under autocast, and the loss does not.
    """

    def __init__(self, model: nn.Layer, group: "TrainingGroup", loss: Loss, options: FitOptions) -> None:
        dtype = dtypes.as_dtype(as_choice(options.precision, "precision", PRECISIONS))
        is_mixed, is_saved = dtype in dtypes.HALVES, options.out is not None
        if is_mixed:
            model.to(dtypes.float32)
        if options.ema and group.is_asynchronous:
            raise ArgumentError("ema needs ranks that step together, which those of downpour and hogwild do not")
        optimizer, is_single_process = group.optimizer, group.is_single_process

        def forward(x: Tensor, y: Tensor) -> BatchResult:
            result = evaluate_batch(_mixed_forward(model, x, dtype) if is_mixed else model(x), y, loss)
            _reject_unregistered(result.loss, model, optimizer, is_saved)
            if is_single_process and isinstance(result.loss, Tensor):  # no rank may leave a step that others wait in
                _LOSS_CHECK(_loss_code(result.loss.detach()))
            return result

        self.model, self.optimizer, self._group = model, optimizer, group
        self.scaler = LossScaler(device_of(model)) if dtype == dtypes.float16 else None  # bfloat16 has float32's range
        self.average = WeightAverage(model, options.ema) if options.ema else None
        self.batches = 0  # in the step that is under way
        self._accumulate, self._rate, self._has_failed = options.accumulate, 0.0, False
        self._has_default_loss = loss is losses.cross_entropy
        self._is_float64 = holds_float64(model)
        self._build(forward, compile if options.graph else atomic())

    def _build(self, forward: _Forward, wrap: Callable[..., Any]) -> None:
        optimizer, scaler, average = self.optimizer, self.scaler, self.average

        def step(x: Tensor, y: Tensor, decay: Tensor) -> tuple[BatchResult, Tensor]:
            rate = Copy()(state_of(optimizer).next_rate().detach())  # now, so that a GPU sends it with the loss
            result = forward(x, y)
            if scaler is None:
                optimizer.minimize(result.loss)
            else:
                scaler.minimize(optimizer, result.loss)
            if average is not None:
                average.update(asarray(decay, device=rate.device))
            return result, rate

        self._step: Callable[..., tuple[BatchResult, Tensor]] = wrap(step)

    @property
    def is_complete(self) -> bool:
        return self.batches == self._accumulate or self._has_failed

    def __call__(self, x: Any, y: Any, number: int) -> MetricSums:
        """The metrics of a batch of the step with this `number`, from before its update."""
        if self._has_default_loss:
            _refuse_regression(y)
        samples = count_samples(y)
        inputs, targets = with_tensors((x, y), self.model) if self._is_float64 else (x, y)
        try:
            sums = batch_metrics(y, self._run(inputs, targets, number))
        except _LossNotFiniteError as error:
            sums, self._has_failed = MetricSums(samples, error.loss, loss_weight=samples), True
        self.batches += 1
        return sums

    def _run(self, x: Any, y: Any, number: int) -> BatchResult:
        result, rate = self._step(x, y, self._decay(number))
        self._rate = rate.item()
        return result

    def finish(self, number: int) -> float:
        """Give the learning rate of the step's update."""
        self.batches = 0
        return self._rate

    def _decay(self, number: int) -> Array | None:
        return None if self.average is None else np.array(self.average.decay_at(number), np.float32)

    def parts(self) -> dict[str, nn.Layer | optim.Optimizer]:
        """What has state, under its name in a checkpoint. The average goes through the model."""
        parts: dict[str, nn.Layer | optim.Optimizer] = {"model": self.model, "optimizer": self.optimizer}
        return parts if self.scaler is None else parts | {"scaler": self.scaler}

    def weights(self, *, averaged: bool) -> AbstractContextManager[None]:
        """A block in which the model holds its average, if there is one, or else the weights that are trained."""
        return nullcontext() if self.average is None else self.average.swapped(averaged)


class AccumulatingStep(TrainStep):
    """One compiled function adds a batch's gradients to their sums, and another makes the update.

    Each batch counts by what its loss is the mean of, so that the gradient is that of one large batch.
    """

    def _build(self, forward: _Forward, wrap: Callable[..., Any]) -> None:
        optimizer, average, is_single_process = self.optimizer, self.average, self._group.is_single_process
        accumulator = GradientAccumulator(optimizer, self.scaler)

        def accumulate(x: Tensor, y: Tensor, samples: Tensor) -> _Accumulated:
            result = forward(x, y)
            weight = result.loss_weight if is_single_process else None  # the all-reduce weights ranks by samples
            counted = asarray(samples if weight is None else weight, device=device_of(result.loss))
            return result, weight, accumulator.add(result.loss, counted)

        def update(names: tuple[str, ...], weight: Tensor, decay: Tensor) -> Tensor:
            rate = state_of(optimizer).next_rate().detach()
            accumulator.apply(names, asarray(weight, device=rate.device))
            if average is not None:
                average.update(asarray(decay, device=rate.device))
            return rate

        self._add: Callable[..., _Accumulated] = wrap(accumulate)
        self._update: Callable[..., Tensor] = wrap(update)
        self._reached: set[str] = set()
        self._weight = 0.0

    def _run(self, x: Any, y: Any, number: int) -> BatchResult:
        samples = self._group.samples_behind_gradient(y)
        result, weight, names = self._add(x, y, np.array(samples))
        self._reached.update(names)
        self._weight += samples if weight is None else weight.item()
        return result

    def finish(self, number: int) -> float:
        if not self._has_failed:
            weight = np.array(self._weight or 1.0)  # it is 0 if every label is ignored, and so are the sums
            self._rate = self._update(tuple(sorted(self._reached)), weight, self._decay(number)).item()
        self._reached, self._weight = set(), 0.0
        return super().finish(number)


def _mixed_forward(model: nn.Layer, x: Any, dtype: DType) -> Any:
    with autocast(dtype):
        output = model(x)
    return at_least_float32(output)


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
        elif use.is_within(model) or not (use.is_in_eval_mode() or is_trained(use.leaf)):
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
    x = with_tensors(x, model)  # or a PyTorch module that writes to its input would change the batch
    with no_grad(), streams.own_stream(0):
        with in_eval_mode(model):
            model(x)
        if any(pending_of(layer) for _, layer in members(model)):  # only training uses it
            before = model.state_dict()
            model(x)
            model.load_state_dict(before, strict=False)
