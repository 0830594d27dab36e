"""Everything that a run needs to resume, in one safetensors file."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lionet._checkpoint import documents
from lionet._checkpoint.card import Card
from lionet._checkpoint.tensors import load, load_metadata, save
from lionet._distributed.rank_keys import common_state
from lionet._engine.core import DeviceLike, Tensor
from lionet._host import formats
from lionet._training.progress import Progress, Report

VERSION = 1
_KEY = "run"
_MAX_STEP = 1 << 62  # event files hold a step in 64 bits
_REPORTS = "reports"  # a tensor of bytes, since a long run's would not fit in the header


@dataclass(frozen=True)
class RandomState:
    """One rank's, as `streams.get_state` gives it."""

    seeds: dict[str, Any]
    start: int
    counters: dict[str, Any]

    def __post_init__(self) -> None:
        np.random.default_rng().bit_generator.state = self.seeds  # which checks it
        for counter in (self.start, *self.counters.values()):
            if type(counter) is not int or not -(1 << 63) <= counter < 1 << 63:
                raise ValueError(f"a random counter is {counter!r:.40}")


@dataclass(frozen=True)
class RunState:
    """The JSON in the metadata. The names of its fields, and of theirs and a report's, are part of the format."""

    settings: dict[str, Any]  # which a resumed run must match
    progress: Progress
    loader_seeds: list[int]  # for training, and for testing if there is any
    first_epoch: int  # the training loader's, when the run began
    random_state: RandomState
    other_random_states: list[RandomState] = field(default_factory=list)  # of the ranks from 1 on
    architecture: dict[str, str] = field(default_factory=dict)  # from `Architecture`; it must match too
    callbacks: dict[str, dict[str, Any]] = field(default_factory=dict)  # their state, but for its tensors
    changes: dict[str, str] = field(default_factory=dict)  # of settings, which callbacks must make again

    @property
    def random_states(self) -> list[dict[str, Any]]:
        return [asdict(state) for state in (self.random_state, *self.other_random_states)]


@dataclass(frozen=True)
class Checkpoint:
    card: Card
    run: RunState
    reports: list[Report]
    states: dict[str, dict[str, Any]]  # of "model", "optimizer", and perhaps "scaler", "average" and "callbacks"

    def write(self, path: Path) -> None:
        metadata, reports = self.as_text()
        save(path, {**self.states, _REPORTS: np.frombuffer(reports, np.uint8)}, metadata=metadata)

    @classmethod
    def read(cls, path: Path, device: DeviceLike) -> Self:
        tensors, metadata = load(path, device), load_metadata(path)
        reports = tensors.pop(_REPORTS).numpy().tobytes() if _REPORTS in tensors else b""
        return replace(cls.from_text(path, metadata, reports), states=_by_part(tensors))

    def as_text(self) -> tuple[dict[str, str], bytes]:
        """All but the states: the file's metadata, and the reports as JSON."""
        metadata = {_KEY: documents.as_text(asdict(self.run), VERSION), **self.card.as_metadata()}
        return metadata, json.dumps(list(map(vars, self.reports))).encode()

    @classmethod
    def from_text(cls, path: Path, metadata: dict[str, str], reports_json: bytes) -> Self:
        """A checkpoint without states. Errors name `path` as its source."""
        card = Card.from_metadata(path, metadata)
        with documents.reading(path, metadata, _KEY, VERSION) as found:
            for sums in (found["progress"].get(name, {}) for name in ("this_epoch", "unreported")):
                sums.setdefault("loss_weight", sums.get("samples", 0))
            run = formats.decode(RunState, found)
        with formats.parse_errors(path, "reports"):
            reports = [formats.decode(Report, each) for each in json.loads(reports_json)]
            _check_reports(reports, run.progress)
        return cls(card, run, reports, {})


def _check_reports(reports: list[Report], progress: Progress) -> None:
    if sum(report.kind == "epoch" for report in reports) != progress.epochs_done:
        raise ValueError("there is not one for each finished epoch")
    if progress.best_epoch > progress.epochs_done:
        raise ValueError("there is none for the best epoch")
    if not all(0 <= step < _MAX_STEP for step in (progress.step, *(report.step for report in reports))):
        raise ValueError("a step number is out of range")
    for report in reports:
        for top1, top5 in ((report.accuracy, report.top5_accuracy), (report.test_accuracy, report.test_top5_accuracy)):
            if (top1 is None) != (top5 is None):
                raise ValueError(f"that of step {report.step} lacks an accuracy")


def _by_part(tensors: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    states: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        part, _, name = key.partition(".")
        states.setdefault(part, {})[name] = tensor
    return states


def read_run_state(path: Path) -> RunState:
    """That of a checkpoint, without reading its tensors."""
    with documents.reading(path, load_metadata(path), _KEY, VERSION) as found:
        return formats.decode(RunState, found)


def is_final_checkpoint(path: Path) -> bool:
    run = read_run_state(path)
    return run.progress.has_finished(run.settings.get("epochs"))


def scored_weights(states: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Those that stand for a run: their average, if it keeps one."""
    return common_state(states.get("average") or states.get("model", {}))


def read_model(path: Path, device: DeviceLike) -> tuple[Card, dict[str, Any]]:
    """The card and the weights of a saved model or of a checkpoint."""
    metadata = load_metadata(path)
    if documents.is_in(metadata, _KEY):
        checkpoint = Checkpoint.read(path, device)
        card, weights = checkpoint.card, scored_weights(checkpoint.states)
    else:
        weights = load(path, device)  # first, since it checks the card's checksum too
        card = Card.from_metadata(path, metadata)
    card.check_sizes(path)
    return card, weights
