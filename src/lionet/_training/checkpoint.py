"""All that a run needs to go on, in one safetensors file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from lionet._checkpoint import documents
from lionet._checkpoint.card import Card
from lionet._checkpoint.tensors import load, load_metadata, save
from lionet._engine.core.device import DeviceLike
from lionet._training.progress import Progress, Report

VERSION = 1
_KEY = "run"
_REPORTS = "reports"  # a tensor of bytes, since a long run's would not fit in the header


@dataclass(frozen=True)
class Checkpoint:
    card: Card
    settings: dict[str, Any]  # which a run that resumes must share
    progress: Progress
    reports: list[Report]
    random_states: list[dict[str, Any]]  # by rank
    loader_seeds: list[int]  # for training, and for testing if there is any
    first_epoch: int  # the training loader's, when the run began
    states: dict[str, dict[str, Any]]  # of "model", "optimizer" and perhaps "scaler", over all ranks

    def write(self, path: Path) -> None:
        document = {name: getattr(self, name) for name in ("settings", "loader_seeds", "first_epoch")}
        document |= {"random_state": self.random_states[0], "other_random_states": self.random_states[1:]}
        text = documents.as_text(document | {"progress": asdict(self.progress)}, VERSION)
        reports = np.frombuffer(json.dumps(list(map(vars, self.reports))).encode(), np.uint8)
        save(path, {**self.states, _REPORTS: reports}, {_KEY: text, **self.card.as_metadata()})

    @classmethod
    def read(cls, path: Path, device: DeviceLike) -> Self:
        tensors, metadata = load(path, device), load_metadata(path)
        card = Card.from_metadata(path, metadata)
        with documents.reading(path, metadata, _KEY, VERSION) as found:
            reports = [Report(**each) for each in json.loads(tensors.pop(_REPORTS).numpy().tobytes())]
            states: dict[str, dict[str, Any]] = {}
            for key, tensor in tensors.items():
                part, _, name = key.partition(".")
                states.setdefault(part, {})[name] = tensor
            random_states = [found["random_state"], *found.get("other_random_states", ())]
            for state in random_states:
                np.random.default_rng().bit_generator.state = state["seeds"]  # which checks it
            return cls(
                card,
                dict(found["settings"]),
                Progress.from_dict(found["progress"]),
                reports,
                [{name: state[name] for name in ("seeds", "start", "counters")} for state in random_states],
                list(map(int, found["loader_seeds"])),
                int(found["first_epoch"]),
                states,
            )


def read_model(path: Path, device: DeviceLike) -> tuple[Card, dict[str, Any]]:
    """The card and the weights of a saved model or of a checkpoint."""
    metadata = load_metadata(path)
    if _KEY in metadata:
        from lionet.distributed._state import common_state

        checkpoint = Checkpoint.read(path, device)
        return checkpoint.card, common_state(checkpoint.states.get("model", {}))
    return Card.from_metadata(path, metadata), load(path, device)
