"""A model's loss and accuracy over a whole data set."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from lionet import losses, nn
from lionet._array.creation import asarray
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._autograd import no_grad
from lionet._compile.function import compile
from lionet._data.loading.loader import with_current_batch
from lionet._engine.core import dtypes
from lionet._engine.core.batch import batch_of
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.composite import fused
from lionet._host.errors import DataError
from lionet._layers.arguments import holds_float64, with_tensors
from lionet._layers.labels import LabelledLoss, label_ranks, observing_losses
from lionet._layers.modes import in_eval_mode
from lionet._training.progress import Outcome, Tally
from lionet.data import Loader

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Scores(NamedTuple):
    """What a model's output for one batch earns."""

    loss: Tensor
    places: Tensor | None  # see `label_places`
    loss_weight: Tensor | None  # what the loss's mean divides by, unless that is the number of samples


class Scorer:
    """Scores one model again and again, in eval mode."""

    def __init__(self, model: nn.Layer, loss: Loss, graph: bool) -> None:
        def score(x: Tensor, y: Tensor, has_crops: bool) -> Scores:
            if has_crops:
                output = model(x.flatten(0, 1))
                output = output.reshape(*x.shape[:2], *output.shape[1:]).mean(1)
            else:
                output = model(x)
            return scores_of(output, y, loss)

        self._model = model
        self._score: Callable[..., Any] = compile(score) if graph else score

    def __call__(
        self,
        loader: Loader,
        between_batches: Callable[[], object] = lambda: None,
        over_ranks: Callable[[Tally], Tally] = lambda tally: tally,
    ) -> Tally:
        """One pass over the loader. `over_ranks` adds the other ranks' tallies to this one's."""
        tally, is_float64 = Tally(), holds_float64(self._model)
        with no_grad(), in_eval_mode(self._model):
            for x, y in (with_current_batch(loader, as_pair(batch)) for batch in loader):
                has_crops = loader.transform is not None and x.ndim == 5  # from TenCrop
                batch = with_tensors((x, y), self._model) if is_float64 else (x, y)
                tally.add(as_outcome(y, self._score(*batch, has_crops)))
                between_batches()
        tally = over_ranks(tally)
        if not tally.samples:
            raise DataError("every test sample is damaged")
        return tally


def scores_of(output: Any, target: Any, loss: Loss) -> Scores:
    """Labels that a `cross_entropy` within `loss` ignores, or weights with zero, get no place."""
    with observing_losses() as calls:
        value = loss(output, target)
    places = label_places(output, target, loss)
    has_several_targets = len(calls) > 1 and isinstance(target, tuple | dict)
    if not calls or has_several_targets or loss is losses.cross_entropy:
        return Scores(value, places, None)
    call = calls[0]
    if len(calls) == 1 and call.is_mean and (places is None or places.shape != call.labels.shape):
        places = _places(call.logits.detach(), call.labels)  # the loss has moved axes, or picked from the output
    weights = _label_weights(call)
    if places is not None and places.size == weights.size:
        weights = where(places > 0, weights.reshape(places.shape), 0)
        places = where(weights > 0, places, 0)
    return Scores(value, places, (weights if call.is_mean else weights > 0).sum())


def _label_weights(call: LabelledLoss) -> Tensor:
    counts = call.labels >= 0
    if call.weight is None:
        return cast(counts, dtypes.int64)
    return where(counts, call.weight.detach()[call.labels.clip(0)], 0)


def label_places(output: Any, target: Any, loss: Loss) -> Tensor | None:
    """Each label's place among its logits, from 1, or 0 if it names no class. None for other kinds of target."""
    if not isinstance(output, Tensor) or output.ndim < 2 or isinstance(target, tuple | dict):
        return None
    if output.shape[1] == 1 and loss is not losses.cross_entropy:  # a number, or a yes or no, and not the only class
        return None
    target = asarray(target, device=output.device)
    if target.dtype not in dtypes.INTEGERS or target.shape != (len(output), *output.shape[2:]):
        return None
    return _places(output.detach(), cast(target, dtypes.int64))


@fused
def _places(logits: Tensor, labels: Tensor) -> Tensor:
    return where((labels >= 0) & (labels < logits.shape[1]), label_ranks(logits, labels), 0)


def as_outcome(targets: Any, scores: Scores) -> Outcome:
    samples, batch = count_samples(targets), batch_of(targets)
    if batch and not batch.samples:  # a padding batch, which only keeps this rank in step with the others
        return Outcome(0, 0.0, 0.0)
    loss, weight = scores.loss.item(), float(samples if scores.loss_weight is None else scores.loss_weight)
    if scores.places is None:
        return Outcome(samples, loss, weight)
    counted = scores.places.numpy()
    counted = counted[counted > 0]
    return Outcome(samples, loss, weight, counted.size, int((counted == 1).sum()), int((counted <= 5).sum()))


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
