"""Settings that `lionet train --resume` restores and does not derive again, as defaults change between releases."""

import contextlib
from pathlib import Path
from typing import Any

from lionet._checkpoint.card import NO_PREPROCESSING
from lionet._data.transforms.base import steps_of
from lionet._distributed.job import process_group
from lionet._engine.core import Array
from lionet._host.errors import DataError, ShapeError
from lionet._inference.pixels import geometric_steps, scaling_steps
from lionet._tools import sources
from lionet._tools.sources import Labelled
from lionet._tools.train.preprocessing import Preprocessing
from lionet._training.checkpoint import read_run_state
from lionet._training.folder import RunFolder
from lionet._training.model_card import stored_form
from lionet._training.options import FitOptions
from lionet.data import transforms


def saved_settings(options: FitOptions) -> dict[str, Any]:
    """The settings of the checkpoint to resume, or none. Rank 0 broadcasts them, as others may not see its folder."""
    if not options.resume or options.out is None:
        return {}
    found = _newest_settings(Path(options.out).expanduser()) if process_group().rank == 0 else {}
    return found if process_group().size == 1 else process_group().broadcast("reads the settings of the run", found)


def _newest_settings(folder: Path) -> dict[str, Any]:
    for path in reversed(RunFolder(folder).checkpoints()):
        with contextlib.suppress(DataError):  # resuming reports it
            return read_run_state(path).settings
    return {}


def saved_preprocessing(settings: dict[str, Any], chosen: Preprocessing, dataset: Labelled) -> Preprocessing:
    """The run's preprocessing, unless the one `chosen` by the flags has another shape, which resuming rejects."""
    config, arrays = stored_form(chosen.train)
    if settings.get("train_transform", config) == config:
        return chosen
    with contextlib.suppress(DataError, ShapeError):  # it is of other data, or of a run of `ln.fit`
        train = _restored(settings["train_transform"], arrays)
        if "test_transform" in settings:
            test = _restored(settings["test_transform"], stored_form(chosen.test)[1])
        else:  # the card still needs one
            test = transforms.Compose(*geometric_steps(steps_of(chosen.test)), *scaling_steps(steps_of(train)))
        if sources.sample_shape(dataset, train) == sources.sample_shape(dataset, chosen.train):
            return Preprocessing(train, test, "the preprocessing that the run began with")
    return chosen


def _restored(config: Any, arrays: dict[str, Array]) -> transforms.Compose | None:
    return None if config == NO_PREPROCESSING else transforms.from_config(config, arrays)
