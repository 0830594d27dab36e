"""A model's loss and accuracy over a whole data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from lionet import losses, nn
from lionet._array.creation import asarray
from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._autograd import no_grad
from lionet._compile.function import compile
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor
from lionet._engine.ops.composite import fused
from lionet._host.errors import DataError
from lionet._training.progress import Outcome, Tally
from lionet.data import Loader
from lionet.nn._labels import label_ranks
from lionet.nn._members import members
from lionet.optim._shares import samples_in_hand

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Scorer:
    """Scores one model again and again, in eval mode."""

    def __init__(self, model: nn.Layer, loss: Loss, graph: bool) -> None:
        def score(x: Tensor, y: Tensor, has_crops: bool) -> tuple[Tensor, Tensor | None]:
            if has_crops:
                output = model(x.flatten(0, 1))
                output = output.reshape(*x.shape[:2], *output.shape[1:]).mean(1)
            else:
                output = model(x)
            return loss(output, y), label_places(output, y, loss)

        self._model = model
        self._score: Callable[..., Any] = compile(score) if graph else score

    def __call__(
        self,
        loader: Loader,
        between_batches: Callable[[], object] = lambda: None,
        over_ranks: Callable[[Tally], Tally] = lambda tally: tally,
    ) -> Tally:
        """One pass over the loader. `over_ranks` adds the other ranks' tallies to this one's."""
        tally = Tally()
        with no_grad(), in_eval_mode(self._model):
            for x, y in map(as_pair, loader):
                has_crops = loader.transform is not None and x.ndim == 5  # from TenCrop
                tally.add(as_outcome(count_samples(y), *self._score(x, y, has_crops)))
                between_batches()
        tally = over_ranks(tally)
        if not tally.samples:
            raise DataError("every test sample is damaged")
        return tally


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


def as_outcome(samples: int, loss: Tensor, places: Tensor | None) -> Outcome:
    if samples_in_hand() == 0:  # the batch only keeps this rank in step with the others
        return Outcome(0, 0.0)
    if places is None:
        return Outcome(samples, loss.item())
    counted = places.numpy()
    counted = counted[counted > 0]
    return Outcome(samples, loss.item(), counted.size, int((counted == 1).sum()), int((counted <= 5).sum()))


def as_pair(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple) or len(batch) != 2:
        found = f"{len(batch)} parts" if isinstance(batch, tuple) else f"a single {type(batch).__name__}"
        raise DataError(f"each sample must be a pair (input, target), but this data set gives {found}")
    return batch


def count_samples(targets: Any) -> int:
    """The size of a batch, whose targets may be several arrays in a tuple or a dict."""
    if isinstance(targets, tuple | dict):
        return count_samples(next(iter(targets.values() if isinstance(targets, dict) else targets)))
    return len(targets)


@contextmanager
def in_eval_mode(model: nn.Layer) -> Iterator[None]:
    """Afterwards each layer has its own mode back, so one that was held in eval mode stays there."""
    modes = {id(layer): layer.training for _, layer in members(model) if isinstance(layer, nn.Layer)}
    model.eval()
    try:
        yield
    finally:
        by_path: dict[str, bool] = {}
        for path, layer in members(model):
            parents = by_path.get(path.rpartition(".")[0], True)  # for a layer that was made meanwhile
            by_path[path] = modes.get(id(layer), parents)
            if isinstance(layer, nn.Layer):
                layer.training = by_path[path]
