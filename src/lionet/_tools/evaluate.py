"""`lionet eval`: a model's scores on a data set."""

import json
import math
import sys

from lionet import data, losses
from lionet._host.errors import DataError
from lionet._tools import sources
from lionet._tools.classifier.labels import Labels
from lionet._tools.classifier.opening import ModelFlags, open_classifier
from lionet._tools.sources import Labelled
from lionet._training.progress import scores_in_words
from lionet._training.scoring import Scorer
from lionet.data._datasets import MissingSplit, Split


def evaluate(
    flags: ModelFlags,
    source: str | None,
    *,
    split: Split,
    batch_size: int,
    graph: bool,
    loader_threads: int | None,
    skip_damaged: bool,
    as_json: bool,
) -> None:
    saved = open_classifier(flags, any_image=False)
    try:
        dataset = sources.open_split(source, split)
    except MissingSplit as error:
        if split == "train":
            raise
        raise DataError(f"{error.message}\n--split train scores the training split, or all of unsplit data.") from None
    for number, (given, wanted) in enumerate(zip(sources.columns_of(dataset), saved.columns, strict=False), 1):
        if given != wanted:
            raise DataError(f"input {number} of the model is the column {wanted!r}, but that of {source} is {given!r}")
    dataset = _relabelled(dataset, saved.labels)
    first, _ = next(iter(data.Loader(dataset, 1, seed=0, transform=saved.preprocessing, threads=0, skip_damaged=True)))
    shape = saved.input_shape
    if shape is not None and first.shape[-len(shape) :] != shape:
        raise DataError(f"{saved.name} was trained on inputs of shape {shape}, but these have {first.shape[1:]}")

    batch_size = saved.fixed_batch or batch_size
    loader = data.Loader(
        dataset, batch_size, seed=0, transform=saved.preprocessing, threads=loader_threads, skip_damaged=skip_damaged
    )
    tally = Scorer(saved.model, losses.cross_entropy, graph)(loader)
    sources.report_damage(loader)
    if not math.isfinite(tally.loss):
        raise DataError(f"the loss is {tally.loss}; look for NaN in the data, or for weights that have diverged")
    place = sources.in_words(source)
    if as_json:
        scores = {"loss": tally.loss, "accuracy": tally.accuracy, "top5_accuracy": tally.top5_accuracy}
        print(json.dumps({"model": saved.name, "data": place, "samples": tally.samples, **scores}))
        return
    scores_shown = scores_in_words(tally.loss, tally.accuracy, tally.top5_accuracy)
    print(f"{saved.name} on {tally.samples:,} images of {place}: {scores_shown}")
    print(f"{'training' if split == 'train' else split} accuracy {tally.accuracy:.1%}")


def _relabelled(dataset: Labelled, labels: Labels) -> Labelled:
    """The data set with the model's numbers for its classes, which may go by their names or by their ids."""
    own = dataset.classes
    known = labels.ids if set(own) <= set(labels.ids) else labels.names or own
    try:
        dataset = sources.adapted(dataset, known)
    except DataError as error:
        raise DataError(
            f"{error.message}\n--labels FILE gives the model's classes the names that they have here."
        ) from None
    if not set(own) <= set(known):
        pairs = ", ".join(f"{theirs!r} as {ours!r}" for theirs, ours in zip(own[:3], known, strict=False))
        print(f"the data's classes have other names than the model's, so they count in order: {pairs}", file=sys.stderr)
    return dataset
