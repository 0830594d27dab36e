"""`lionet train`: a zoo model on a data set, both by name."""

from pathlib import Path
from typing import Any

from lionet import data, random, zoo
from lionet._engine.core.device import get_device
from lionet._host.errors import DataError
from lionet._training.loop import fit
from lionet.data._datasets import Images, Split

NAMED_SETS = {"fashion-mnist": data.fashion_mnist, "mnist": data.mnist}


def train(model_name: str, source: str | None, seed: int, device: str | None, **settings: Any) -> None:
    """Train and print the progress. `source` is a set's name, a folder, or None for the bundled slice."""
    zoo.create(model_name)  # a wrong name should not wait for a download
    chosen_device = get_device(device)
    training, test = _open(source, "train"), _open(source, "test")
    if training.images.shape[1:] != test.images.shape[1:]:
        raise DataError(f"the splits of {source} do not match: train has {training} and test has {test}")

    random.seed(seed)
    model = zoo.create(model_name, max(training.num_classes, test.num_classes)).to(chosen_device)
    print(
        f"training {model_name} on {source or 'the bundled slice of Fashion-MNIST'}: "
        f"{len(training):,} images, and {len(test):,} to test on",
        flush=True,
    )
    history = fit(model, training, test, **settings)
    print(f"test accuracy {history[-1].test_accuracy:.1%}")


def _open(source: str | None, split: Split) -> Images:
    if source is None:
        return data.fashion_mnist_slice(split)
    if source in NAMED_SETS:
        return NAMED_SETS[source](split)
    if not source or not Path(source).expanduser().exists():
        raise DataError(f"{source!r} is not a folder, nor one of the data sets {' and '.join(NAMED_SETS)}")
    return data.open(source, split)
