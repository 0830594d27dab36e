"""A model's loss and accuracy over a whole data set."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from lionet import losses, nn
from lionet._array.creation import asarray
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._autograd import no_grad
from lionet._compile.function import compile
from lionet._data.loading.loader import with_current_batch
from lionet._engine.core import Tensor, dtypes
from lionet._engine.core.batch import batch_of
from lionet._engine.core.context import changed
from lionet._engine.ops.composite import fused
from lionet._host.errors import DataError
from lionet._layers.arguments import holds_float64, with_tensors
from lionet._layers.labels import LabelledLoss, label_ranks
from lionet._layers.modes import in_eval_mode
from lionet._training.progress import MetricSums
from lionet._training.scoring import Scorer
from lionet.data import Loader

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class BatchResult(NamedTuple):
    """The loss and the label ranks of one batch."""

    loss: Tensor
    ranks: Tensor | None  # see `_target_ranks`
    loss_weight: Tensor | None  # what the loss's mean divides by, unless that is the number of samples
    has_top5: bool  # whether top-5 accuracy says something


class Evaluator:
    """Evaluates a model in eval mode, and keeps its compiled function from one pass to the next."""

    def __init__(self, model: nn.Layer, loss: Loss, graph: bool, scorer: Scorer | None = None) -> None:
        def evaluate(x: Tensor, y: Tensor, has_crops: bool) -> tuple[BatchResult, Any]:
            if has_crops:
                output = model(x.flatten(0, 1))
                output = output.reshape(*x.shape[:2], *output.shape[1:]).mean(1)
            else:
                output = model(x)
            is_scored = has_own_metrics or (has_defaults and isinstance(output, Tensor))
            return evaluate_batch(output, y, loss), output if is_scored else None

        has_defaults = scorer is not None and scorer.has_defaults
        has_own_metrics = scorer is not None and bool(scorer.metrics)
        self._model, self.scorer = model, scorer
        self._evaluate: Callable[..., Any] = compile(evaluate) if graph else evaluate

    def __call__(
        self,
        loader: Loader,
        between_batches: Callable[[], object] = lambda: None,
        all_reduce: Callable[[MetricSums], MetricSums] = lambda sums: sums,
    ) -> MetricSums:
        """One pass over the loader. `all_reduce` adds the other ranks' sums to this one's."""
        sums, is_float64 = MetricSums(), holds_float64(self._model)
        with no_grad(), in_eval_mode(self._model):
            for x, y in (with_current_batch(loader, as_pair(batch)) for batch in loader):
                has_crops = loader.transform is not None and x.ndim == 5  # from TenCrop
                batch = with_tensors((x, y), self._model) if is_float64 else (x, y)
                result, output = self._evaluate(*batch, has_crops)
                sums.merge(own := batch_metrics(y, result))
                if self.scorer is not None:
                    self.scorer.choose_defaults(output, y)
                    if own.samples and math.isfinite(own.loss):  # the caller reports a loss that is not
                        self.scorer.update(output, y, result.ranks)
                between_batches()
        sums = all_reduce(sums)
        if not sums.samples:
            raise DataError("every test sample is damaged")
        return sums


def evaluate_batch(output: Any, target: Any, loss: Loss) -> BatchResult:
    """Labels that a `cross_entropy` within `loss` ignores, or weights with zero, get rank 0."""
    calls: list[LabelledLoss] = []
    with changed(loss_calls=calls):
        value = loss(output, target)
    ranks = _target_ranks(output, target, loss)
    has_several_targets = len(calls) > 1 and isinstance(target, tuple | dict)
    if not calls or has_several_targets or loss is losses.cross_entropy:
        return BatchResult(value, ranks, None, ranks is not None and _has_top5(output))
    call, logits = calls[0], output
    if len(calls) == 1 and call.is_mean and (ranks is None or ranks.shape != call.labels.shape):
        logits = call.logits  # the loss has moved axes, or picked from the output
        ranks = _valid_ranks(logits.detach(), call.labels)
    weights = _label_weights(call)
    if ranks is not None and ranks.size == weights.size:
        weights = where(ranks > 0, weights.reshape(ranks.shape), 0)
        ranks = where(weights > 0, ranks, 0)
    total_weight = (weights if call.is_mean else weights > 0).sum()
    return BatchResult(value, ranks, total_weight, ranks is not None and _has_top5(logits))


def _has_top5(logits: Tensor) -> bool:
    return logits.shape[1] > 5 and logits.ndim < 4  # more axes are those of a segmentation


def _label_weights(call: LabelledLoss) -> Tensor:
    counts = call.labels >= 0
    if call.weight is None:
        return cast(counts, dtypes.int64)
    return where(counts, call.weight.detach()[call.labels.clip(0)], 0)


def _target_ranks(output: Any, target: Any, loss: Loss) -> Tensor | None:
    """Each label's rank among its logits, from 1, or 0 if it names no class. None for other kinds of target."""
    if not isinstance(output, Tensor) or output.ndim < 2 or isinstance(target, tuple | dict):
        return None
    if output.shape[1] == 1 and loss is not losses.cross_entropy:  # a number, or a yes or no, and not the only class
        return None
    target = asarray(target, device=output.device)
    if target.dtype not in dtypes.INTEGERS or target.shape != (len(output), *output.shape[2:]):
        return None
    return _valid_ranks(output.detach(), cast(target, dtypes.int64))


@fused
def _valid_ranks(logits: Tensor, labels: Tensor) -> Tensor:
    return where((labels >= 0) & (labels < logits.shape[1]), label_ranks(logits, labels), 0)


def batch_metrics(targets: Any, result: BatchResult) -> MetricSums:
    samples, batch = count_samples(targets), batch_of(targets)
    if batch and not batch.samples:  # a padding batch, which only keeps this rank in step with the others
        return MetricSums()
    loss, weight = result.loss.item(), float(samples if result.loss_weight is None else result.loss_weight)
    sums = MetricSums(samples, loss * weight, loss_weight=weight)
    if result.ranks is not None:
        ranks = result.ranks.numpy()
        ranks = ranks[ranks > 0]
        sums.labels, sums.top1, sums.top5 = ranks.size, int((ranks == 1).sum()), int((ranks <= 5).sum())
        sums.top5_labels = ranks.size * result.has_top5
    return sums


def as_pair(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        found = f"{len(batch)} parts" if isinstance(batch, tuple | list) else f"a single {type(batch).__name__}"
        raise DataError(f"each sample must be a pair (input, target), but this data set gives {found}")
    return batch[0], batch[1]


def count_samples(targets: Any) -> int:
    """The size of a batch, whose targets may be several arrays in a tuple or a dict."""
    if isinstance(targets, tuple | dict):
        return count_samples(next(iter(targets.values() if isinstance(targets, dict) else targets)))
    return len(targets)
