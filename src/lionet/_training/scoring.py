"""A model's loss and accuracy over a whole data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from lionet import metrics, nn
from lionet._array.creation import asarray
from lionet._autograd import no_grad
from lionet._compile.function import compile
from lionet._engine.core import dtypes
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import DataError
from lionet.data import Loader
from lionet.nn._members import members

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


class Score(NamedTuple):
    loss: float
    accuracy: float | None  # None unless the targets are class labels


class Scorer:
    """Scores one model again and again, in eval mode. Each sample counts the same, whatever its batch's size."""

    def __init__(self, model: nn.Layer, loss: Loss, graph: bool) -> None:
        def score(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor | None]:
            output = model(x)
            y = asarray(y, device=output.device)
            has_labels = y.dtype in dtypes.INTEGERS and output.ndim == y.ndim + 1
            return loss(output, y), metrics.accuracy(output, y) if has_labels else None

        self._model = model
        self._score: Callable[..., Any] = compile(score) if graph else score

    def __call__(self, loader: Loader) -> Score:
        summed_loss, samples, right, labels = 0.0, 0, 0, 0
        with no_grad(), _in_eval_mode(self._model):
            for x, y in map(as_pair, loader):
                loss, accuracy = self._score(x, y)
                summed_loss += loss.item() * len(y)
                samples += len(y)
                if accuracy is not None:
                    right += round(accuracy.item() * y.size)
                    labels += y.size
        return Score(summed_loss / samples, right / labels if labels else None)


def as_pair(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple) or len(batch) != 2:
        found = f"{len(batch)} parts" if isinstance(batch, tuple) else f"a single {type(batch).__name__}"
        raise DataError(f"each sample must be a pair (input, target), but this data set gives {found}")
    return batch


@contextmanager
def _in_eval_mode(model: nn.Layer) -> Iterator[None]:
    """Afterwards each layer has its own mode back, so one that was held in eval mode stays there."""
    modes = [(layer, layer.training) for _, layer in members(model) if isinstance(layer, nn.Layer)]
    model.eval()
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode
