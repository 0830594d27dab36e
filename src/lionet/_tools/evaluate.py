"""`lionet eval`: a model's scores on a data set."""

import json
import math
import sys

from lionet import data, losses
from lionet._array.indexing import one_hot
from lionet._checkpoint.card import Activation
from lionet._data.datasets import MissingSplitError, Split
from lionet._host.errors import ArgumentError, DataError
from lionet._tools import sources
from lionet._tools.classifier.labels import ClassNames
from lionet._tools.classifier.opening import Classifier, ModelFlags, errors_name_model, open_classifier
from lionet._tools.sources import Labelled
from lionet._training.evaluation import Evaluator, Loss
from lionet._training.progress import format_metrics

_ACCURACY_LABELS = {"test": "test accuracy", "train": "training accuracy", None: "accuracy"}


def evaluate(
    flags: ModelFlags,
    source: str | None,
    *,
    split: Split | None,
    label: str | None,
    batch_size: int,
    graph: bool,
    loader_threads: int | None,
    skip_damaged: bool,
    as_json: bool,
) -> None:
    """Print the metrics. The default `split` is the test split, or the whole set if it has none."""
    classifier = open_classifier(flags, any_image=False)
    if classifier.outputs.activation == "none" and len(classifier.labels.names) == 1:
        raise ArgumentError(f"{flags.model} is a regression, and eval scores classes; lionet predict gives its values")
    source = _bundled_for(classifier) if source is None else source
    if label is None:
        dataset, split = _open_as_trained(classifier, source, split)
    else:
        dataset, split = _open(classifier, source, split, label)
    _check_inputs(classifier, dataset, source)
    loader = data.Loader(
        _relabelled(dataset, classifier.labels),
        classifier.fixed_batch or batch_size,
        seed=0,
        transform=classifier.preprocessing,
        threads=loader_threads,
        skip_damaged=skip_damaged,
    )
    with errors_name_model(flags):
        sums = Evaluator(classifier.logits(), _loss_for(classifier.outputs.activation), graph)(loader)
    sources.report_damage(loader)
    if not math.isfinite(sums.loss):
        raise DataError(f"the loss of {flags.model} is {sums.loss}; look for NaN in the data or in the weights")
    scores = {"loss": sums.loss, "accuracy": sums.accuracy, "top5_accuracy": sums.top5_accuracy}
    if as_json:
        print(json.dumps({"model": classifier.name, "data": source, "split": split, "samples": sums.samples} | scores))
    else:
        shown = format_metrics(sums.loss, sums.accuracy, sums.top5_accuracy)
        print(f"{classifier.name} on {sums.samples:,} images of {source}: {shown}")
        print(f"{_ACCURACY_LABELS[split]} {sums.accuracy:.1%}")


def _loss_for(activation: Activation | None) -> Loss:
    if activation == "softmax":
        return losses.cross_entropy
    loss = losses.binary_cross_entropy_with_logits if activation == "sigmoid" else losses.mse
    return lambda outputs, labels: loss(outputs, one_hot(labels, outputs.shape[1]))


def _bundled_for(classifier: Classifier) -> str:
    """A model of other classes would get a score that means nothing."""
    if classifier.labels.names != sources.open_split(sources.BUNDLED, "test").classes:
        raise ArgumentError(f"give the DATA to score {classifier.name} on, since its classes are not Fashion-MNIST's")
    return sources.BUNDLED


def _open_as_trained(classifier: Classifier, source: str, split: Split | None) -> tuple[Labelled, Split | None]:
    """With the run's own `--label`. Its images may come in another layout, which has no such column."""
    try:
        return _open(classifier, source, split, classifier.label)
    except (ArgumentError, DataError):
        if classifier.label is None or len(classifier.input_shape or ()) != 3:
            raise
    return _open(classifier, source, split, None)


def _open(classifier: Classifier, source: str, split: Split | None, label: str | None) -> tuple[Labelled, Split | None]:
    try:
        return sources.open_split(source, split or "test", label, classifier.on_white), split or "test"
    except MissingSplitError:
        if split is not None:
            raise
    dataset = sources.open_split(source, "train", label, classifier.on_white)
    print(f"{source} has no test split with labels, so all of it is scored, any training split too", file=sys.stderr)
    return dataset, None


def _check_inputs(classifier: Classifier, dataset: Labelled, source: str) -> None:
    for number, (given, wanted) in enumerate(zip(sources.columns_of(dataset), classifier.columns, strict=False), 1):
        if given != wanted:
            raise DataError(f"input {number} of the model is the column {wanted!r}, but that of {source} is {given!r}")
    shape, trained = sources.sample_shape(dataset, classifier.preprocessing), classifier.input_shape
    if trained is not None and shape[-len(trained) :] != trained:  # ten crops have an axis more
        raise DataError(f"{classifier.name} was trained on inputs of shape {trained}, but these have {shape}")


def _relabelled(dataset: Labelled, labels: ClassNames) -> Labelled:
    """The data set with the model's numbers for its classes, which may go by their names or by their ids."""
    own = dataset.classes
    known = labels.ids if set(own) <= set(labels.ids) else labels.names or own
    try:
        dataset = sources.adapted(dataset, known)
    except DataError as error:
        error.message += "\n--labels FILE gives the model's classes the names that they have here."
        raise
    if not set(own) <= set(known):
        pairs = ", ".join(f"{theirs!r} as {ours!r}" for theirs, ours in zip(own[:3], known, strict=False))
        print(f"the data's classes have other names than the model's, so they count in order: {pairs}", file=sys.stderr)
    return dataset
