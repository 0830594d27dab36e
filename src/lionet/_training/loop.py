"""`ln.fit`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lionet import losses, nn, optim
from lionet._compile.function import compile
from lionet._engine.core.tensor import Tensor
from lionet._host.errors import ArgumentError, GradientError
from lionet._training import recipe
from lionet._training.scoring import Loss, Scorer, as_pair
from lionet.data._loader import DatasetLike, Loader
from lionet.nn._checks import as_count


@dataclass(frozen=True)
class Epoch:
    """What one epoch of `fit` achieved."""

    number: int  # from 1
    loss: float  # the mean over its training samples
    test_loss: float | None
    test_accuracy: float | None  # from 0 to 1
    seconds: float  # of training, without the test

    def __str__(self) -> str:
        parts = [f"epoch {self.number:>2}", f"loss {self.loss:.4f}"]
        parts += [] if self.test_loss is None else [f"test loss {self.test_loss:.4f}"]
        parts += [] if self.test_accuracy is None else [f"accuracy {self.test_accuracy:.1%}"]
        return "   ".join([*parts, f"{self.seconds:.1f} s"])


def fit(
    model: nn.Layer,
    train: DatasetLike | Loader,
    test: DatasetLike | Loader | None = None,
    *,
    epochs: int = recipe.EPOCHS,
    batch_size: int = recipe.BATCH_SIZE,
    optimizer: str | optim.Optimizer = recipe.OPTIMIZER,
    lr: float | None = None,
    schedule: str | None = None,
    weight_decay: float | None = None,
    loss: Loss = losses.cross_entropy,
    graph: bool = True,
    verbose: bool = True,
) -> list[Epoch]:
    """Train a model on (input, target) samples, and score it on `test` after each epoch. It ends in eval mode.

    A data set is shuffled and cut into batches of `batch_size`; a `Loader` is used as it is. `optimizer` is one of
    your own, or a name that `lr`, `schedule` and `weight_decay` adjust. `loss` gives the mean over a batch.
    With `graph` off, steps run eagerly.
    """
    epochs = as_count(epochs, "epochs")
    batches = train if isinstance(train, Loader) else _training_loader(train, batch_size)
    test_batches = test if test is None or isinstance(test, Loader) else Loader(test, batch_size, seed=0)
    if not isinstance(optimizer, optim.Optimizer):
        optimizer = recipe.make_optimizer(model, optimizer, epochs * len(batches), lr, schedule, weight_decay)
    elif (lr, schedule, weight_decay) != (None, None, None):
        raise ArgumentError("lr, schedule and weight_decay go with an optimiser's name; give yours its own settings")

    def step(x: Tensor, y: Tensor) -> Tensor:
        value = loss(model(x), y)
        optimizer.minimize(value)
        return value

    take_step: Callable[..., Tensor] = compile(step) if graph else step
    score = Scorer(model, loss, graph)
    if not model.training:  # otherwise parts that are held in eval mode stay so
        model.train()
    history = []
    for number in range(1, epochs + 1):
        start = time.perf_counter()
        mean_loss = _train_epoch(take_step, batches, number, epochs, verbose)
        seconds = time.perf_counter() - start
        test_loss, accuracy = (None, None) if test_batches is None else score(test_batches)
        if test_loss is not None and not math.isfinite(test_loss):
            raise _diverged(f"the test loss is {test_loss} after step {number * len(batches)} (epoch {number})")
        history.append(Epoch(number, mean_loss, test_loss, accuracy, seconds))
        if verbose:
            print(history[-1], flush=True)
    model.eval()
    return history


def _training_loader(dataset: DatasetLike, batch_size: int) -> Loader:
    loader = Loader(dataset, batch_size, shuffle=True)
    # Batch norm cannot train on a last batch of one sample. Another is left over in each epoch.
    loader.drop_last = len(loader) > 1 and len(loader.dataset) % batch_size == 1
    return loader


def _train_epoch(step: Callable[..., Any], batches: Loader, number: int, epochs: int, verbose: bool) -> float:
    """The mean loss of the epoch's samples."""
    from tqdm import tqdm  # slow to import

    summed_loss, samples = 0.0, 0
    hidden = None if verbose else True  # None hides it unless there is a terminal
    with tqdm(desc=f"epoch {number}/{epochs}", total=len(batches), unit="step", leave=False, disable=hidden) as bar:
        for count, (x, y) in enumerate(map(as_pair, batches), start=(number - 1) * len(batches) + 1):
            loss = step(x, y).item()
            if not math.isfinite(loss):
                raise _diverged(f"the loss is {loss} at step {count} (epoch {number})")
            summed_loss += loss * len(y)
            samples += len(y)
            if bar.update():
                bar.set_postfix_str(f"loss {summed_loss / samples:.4f}", refresh=False)
    return summed_loss / samples


def _diverged(finding: str) -> GradientError:
    return GradientError(f"{finding}, so training stopped. Lower the learning rate, or look for NaN in the data.")
