"""`lionet eval`: a model's scores on a data set."""

import json
import sys
from pathlib import Path
from typing import Any

from lionet import data
from lionet._data.datasets import MissingSplitError, Split
from lionet._host.errors import ArgumentError, DataError
from lionet._inference.models import run_of
from lionet._inference.opening import Classifier, ModelFlags, errors_name_model, open_classifier
from lionet._tools import sources, task_matching
from lionet._tools.class_matching import adapted
from lionet._tools.printing import printable, shortened
from lionet._tools.report import write_report
from lionet._tools.scores import Scores, Scoring
from lionet._tools.sources import Labelled
from lionet._training.fingerprints import loader_settings
from lionet._training.folder import RunFolder
from lionet._training.progress import format_metrics
from lionet._training.validation import hold_out

_SPLIT_NAMES = {"test": "test", "train": "training", "val": "validation"}
_PRINTED_CLASSES = 20
_NAME_WIDTH = 44  # so that a row fits in 80 columns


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
    report: Path | None,
) -> None:
    """Print the scores. The default `split` is the test split, or else the run's validation split, or else all."""
    classifier, run = open_classifier(flags, any_image=False), run_of(Path(flags.weights or flags.model))
    source = _bundled_for(classifier) if source is None else source
    scored: str | None
    if label is None:
        dataset, scored = _open_as_trained(classifier, source, split)
    else:
        dataset, scored = _open(classifier, source, split, label)
    if scored is None:
        dataset, scored = _held_out_or_all(dataset, source, run)
    _check_inputs(classifier, dataset, source)
    problem, model, dataset, classes, loader_class = task_matching.match(classifier, dataset, flags.model)
    loader = loader_class(
        dataset,
        classifier.fixed_batch or batch_size,
        seed=0,
        transform=classifier.preprocessing,
        threads=loader_threads,
        skip_damaged=skip_damaged,
    )
    scoring = Scoring(flags.model, problem, classes, classifier.outputs.activation)
    with errors_name_model(flags):
        scores = scoring.scores([scoring.tally(model, loader, graph)])
    sources.report_damage(loader)
    if as_json:
        print(json.dumps({"model": classifier.name, "data": source, "split": scored} | _as_json(scores)))
    else:
        _print(scores, classifier.name, source, scored)
    if report is not None:
        described = source if scored is None else f"the {_SPLIT_NAMES[scored]} split of {source}"
        write_report(report, classifier.name, described, scores, dataset, None if run is None else run.path)


def _as_json(scores: Scores) -> dict[str, Any]:
    keys = ("index", "label", "precision", "recall", "f1", "count")
    per_class = [
        dict(zip(keys, each, strict=True)) | ({"iou": each.iou} if scores.problem == "segmentation" else {})
        for each in scores.per_class
    ]
    return {
        "samples": scores.sums.samples,
        "loss": scores.sums.loss,
        "accuracy": scores.sums.accuracy,
        "top5_accuracy": scores.sums.top5_accuracy,
        "metrics": scores.metrics,
        "per_class": per_class,
        "confusion": None if scores.confusion is None else scores.confusion.tolist(),
    }


def _print(scores: Scores, name: str, source: str, split: str | None) -> None:
    sums, headlines = scores.sums, scores.headlines()
    shown = format_metrics(sums.loss, sums.accuracy, sums.top5_accuracy if sums.top5_labels else None)
    others = [f"{title} {text}" for title, text in headlines.items() if title != "loss" and "accuracy" not in title]
    print(f"{name} on {sums.samples:,} images of {source}: {shown}", *others, sep="  ")
    if scores.worst_first():
        _print_classes(scores)
    print(*([] if split is None else [_SPLIT_NAMES[split]]), *next(iter(headlines.items())))


def _print_classes(scores: Scores) -> None:
    ranked = scores.worst_first()
    width = max(8, *(len(f"{each.samples:,}") for each in ranked))
    print(f"{'precision':>9} {'recall':>7} {scores.overlap_title:>7} {'count':>{width}}  class, worst first")
    for each in ranked[:_PRINTED_CLASSES]:
        precision, recall, overlap = (text for _, text in scores.shares(each))
        label = shortened(printable(each.label), _NAME_WIDTH)
        print(f"{precision:>9} {recall:>7} {overlap:>7} {each.samples:>{width},}  {label}")
    if rest := len(ranked[_PRINTED_CLASSES:]):
        print(f"and {rest:,} more; --report and --json list them")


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
    return sources.open_split(source, "train", label, classifier.on_white), None


def _held_out_or_all(dataset: Labelled, source: str, run: RunFolder | None) -> tuple[Labelled, str | None]:
    """The run's validation split, if this is the data that it was taken from."""
    settings = (run and run.read_settings()) or {}
    fraction = settings.get("val_fraction")
    training = _limited(dataset, settings.get("max_train"))
    if isinstance(fraction, float) and 0 < fraction < 1 and len(training) > 1:
        _, held_out = hold_out(training, fraction)
        held_out = _limited(held_out, settings.get("max_test"))
        if loader_settings(data.Loader(held_out, seed=0), "test")["test_data"] == settings.get("test_data"):
            print("scoring the samples that the run held out; --split train scores all", file=sys.stderr)
            return held_out, "val"
        print(f"the run's validation split is not known: {source} differs from its training data", file=sys.stderr)
    print(f"{source} has no test split with labels, so all of it is scored, any training split too", file=sys.stderr)
    return dataset, None


def _limited(dataset: Labelled, limit: object) -> Labelled:
    return adapted(dataset, dataset.classes, limit) if isinstance(limit, int) and limit > 0 else dataset


def _check_inputs(classifier: Classifier, dataset: Labelled, source: str) -> None:
    for number, (given, wanted) in enumerate(zip(sources.columns_of(dataset), classifier.columns, strict=False), 1):
        if given != wanted:
            raise DataError(f"input {number} of the model is the column {wanted!r}, but that of {source} is {given!r}")
    shape, trained = sources.sample_shape(dataset, classifier.preprocessing), classifier.input_shape
    if trained is not None and shape[-len(trained) :] != trained:  # ten crops have an axis more
        raise DataError(f"{classifier.name} was trained on inputs of shape {trained}, but these have {shape}")
