"""`lionet train`: a model on a data set, both by name."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from lionet import data, distributed, random
from lionet._checkpoint.card import Card, layer_settings
from lionet._engine.core.device import get_device
from lionet._host.errors import ArgumentError, DataError, ShapeError
from lionet._tools import models, sources
from lionet._tools.launch import first_on_each_machine
from lionet._tools.sources import Labelled
from lionet._tools.train import fine_tuning, preprocessing
from lionet._training import identity, journal, loop
from lionet._training import recipe as usual
from lionet._training.step import set_up
from lionet.data._datasets import ImageDataset, MissingSplit
from lionet.zoo import _starts

_USUAL = {"epochs": usual.EPOCHS, "batch_size": usual.BATCH_SIZE}
_SINGA = {"epochs": 90, "batch_size": 256, "optimizer": "sgd", "schedule": "singa"}  # rate and decay are AlexNet's own


@dataclasses.dataclass(frozen=True)
class Request:
    """What the command is given beyond the options of `fit`."""

    model: str | None
    source: str | None  # a set's name, a path, or None for the bundled slice
    recipe: str | None
    pretrained: bool
    weights: Path | None
    freeze: bool
    seed: int
    device: str | None
    image_size: int | None
    max_train: int | None
    max_test: int | None
    loader_threads: int | None
    skip_damaged: bool
    split_linears: bool


def train(**flags: Any) -> None:
    """Train and print the progress. Flags that are None take their usual values."""
    request = Request(**{field.name: flags.pop(field.name) for field in dataclasses.fields(Request)})
    flags |= {name: value for name, value in (_SINGA if request.recipe else _USUAL).items() if flags[name] is None}
    batch_size = flags.pop("batch_size")
    options = loop.Options(**flags)
    wanted = request.model or ("alexnet" if request.recipe else "cnn")
    if request.recipe and wanted != "alexnet":
        raise ArgumentError(f"SINGA's recipe is for alexnet, not for {wanted}")
    device = get_device(request.device)
    random.seed(request.seed)  # a model's file may draw numbers too
    name, entry = models.find(wanted)  # a wrong name should not wait for a download
    with first_on_each_machine():  # which downloads for the others
        trained = _trained_start(request, name)
        training, test = _open_splits(request)
    if trained is not None:
        entry = trained.entry
    start = _starts.singa_alexnet if request.recipe else entry.start
    if request.recipe:
        prepared = preprocessing.singa(training, request.image_size)
    elif trained is not None:
        prepared = trained.prepare(training, request.image_size)
    else:
        prepared = preprocessing.choose(training, entry.image_size, request.image_size)
    if test is not None and _input_shape(training, prepared) != _input_shape(test, prepared):
        raise DataError(f"the splits of {request.source} do not match: train has {training} and test has {test}")

    random.seed(request.seed)
    model = entry.make(training.num_classes).to(device)
    loading: dict[str, Any] = {"threads": request.loader_threads, "skip_damaged": request.skip_damaged}
    batches = loop.training_loader(training, batch_size, transform=prepared.train, **loading)
    test_batches = None if test is None else data.Loader(test, batch_size, seed=0, transform=prepared.test, **loading)
    print(
        f"training {name} on {sources.in_words(request.source)}: {len(training):,} images, and "
        + ("none" if test is None else f"{len(test):,}")
        + " to test on"
        + (prepared.in_words and f"; {prepared.in_words}")
        + (f"; on {size} ranks" if (size := distributed.world().size) > 1 else ""),
        flush=True,
    )
    if options.out is not None and not journal.can_plot():
        print('for curves and TensorBoard events: pip install ".[plot]"')
    layers = layer_settings(model)
    if start is not None:
        shape = _input_shape(training, prepared)
        try:
            set_up(model, np.zeros((1, *shape), np.float32))
        except ShapeError as error:
            advice = f"{name} cannot take inputs of shape {shape}. --image-size gives images another size."
            error.message = f"{error.message}; {advice}"  # the same error, which knows its layer
            raise
        start(model, entry.head)
    if request.split_linears:
        distributed.split_linears(model)

    card = Card(name, training.num_classes, training.classes, layers, None, *identity.stored_form(prepared.test))
    card = dataclasses.replace(card, columns=sources.columns_of(training))
    notes = {"seed": request.seed, "recipe": request.recipe, **(trained.notes if trained else {})}
    last = loop.carry_out(model, batches, test_batches, options, card=card, notes=notes)[-1]
    if distributed.world().rank == 0:
        sources.report_damage(batches, test_batches)
    kind, accuracy = ("training", last.accuracy) if test is None else ("test", last.test_accuracy)
    print(f"{kind} accuracy {accuracy:.1%}")


def _trained_start(request: Request, name: str) -> fine_tuning.Start | None:
    if not request.pretrained and request.weights is None:
        if request.freeze:
            raise ArgumentError("--freeze keeps trained weights as they are, so it needs --pretrained or --weights")
        return None
    if request.recipe:
        raise ArgumentError("SINGA's recipe has start values of its own, so it takes no --pretrained or --weights")
    return fine_tuning.Start(name, request.weights, request.freeze)


def _open_splits(request: Request) -> tuple[Labelled, Labelled | None]:
    training = sources.open_split(request.source, "train")
    try:
        test = sources.open_split(request.source, "test")
    except MissingSplit:
        return sources.adapted(training, training.classes, request.max_train), None
    classes = training.classes
    if sources.is_numbered(classes) and sources.is_numbered(test.classes):
        classes = max(classes, test.classes, key=len)
    return sources.adapted(training, classes, request.max_train), sources.adapted(test, classes, request.max_test)


def _input_shape(dataset: Labelled, prepared: preprocessing.Preprocessing) -> tuple[int, ...]:
    if not isinstance(dataset, ImageDataset):
        return dataset.features.shape[1:]
    one_by_one = data.Loader(dataset, 1, seed=0, transform=prepared.test, threads=0, skip_damaged=True, shard=False)
    first, _ = next(iter(one_by_one))
    return tuple(first.shape[1:])
