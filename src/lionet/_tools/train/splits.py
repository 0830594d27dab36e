"""Which samples `lionet train` trains on, and which it scores."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lionet._data.datasets import MissingSplitError
from lionet._tools import sources
from lionet._tools.class_matching import adapted, is_numbered
from lionet._tools.printing import printable
from lionet._tools.sources import Labelled
from lionet._tools.train.request import TrainRequest
from lionet._training.validation import hold_out

VAL_FRACTION = 0.1
_MIN_SAMPLES, _MIN_SAMPLES_PER_CLASS = 100, 10  # on average, for a validation split by default
_MAX_VAL_SAMPLES = 10_000  # by default


class Splits(NamedTuple):
    training: Labelled
    test: Labelled | None
    val_fraction: float = 0.0  # of the training data, if that is where `test` is from


def choose(request: TrainRequest, training: Labelled, on_white: bool, saved: Mapping[str, Any]) -> Splits:
    """Both have the same classes, and no more samples than are asked for. A resumed run keeps its `saved` split."""
    fraction = saved.get("val_fraction", 0.0) if saved and request.val_fraction is None else request.val_fraction
    test = None if fraction else _open_test(request, on_white)
    classes = training.classes
    if test is not None and is_numbered(classes) and is_numbered(test.classes):
        classes = max(classes, test.classes, key=len)
    training = adapted(training, classes, request.max_train)
    if test is None and fraction is None:
        fraction = _default_fraction(training)
    if fraction:
        training, test = hold_out(training, fraction)
        print(
            f"holding out {len(test):,} samples as a validation split to test on; --val-fraction 0 trains on all",
            flush=True,
        )
    return Splits(training, None if test is None else adapted(test, classes, request.max_test), fraction or 0.0)


def _open_test(request: TrainRequest, on_white: bool) -> Labelled | None:
    try:
        return sources.open_split(request.source, "test", request.label, on_white)
    except MissingSplitError as error:
        print(f"no test: {printable(error.message)}", flush=True)
        return None


def _default_fraction(training: Labelled) -> float:
    if len(training) < max(_MIN_SAMPLES, _MIN_SAMPLES_PER_CLASS * training.num_classes):
        print("too few samples for a validation split by default; --val-fraction makes one", flush=True)
        return 0.0
    return min(VAL_FRACTION, _MAX_VAL_SAMPLES / len(training))
