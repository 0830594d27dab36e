"""Writes a run's output: checkpoints, the model, metrics as JSON lines and TensorBoard events, and plots."""

import dataclasses
import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lionet._checkpoint.card import Card
from lionet._checkpoint.tensors import save
from lionet._engine.core import Array
from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.run_folders import CURVES
from lionet._training import events, plots
from lionet._training.checkpoint import Checkpoint
from lionet._training.folder import BEST, METRICS, MODEL, SNAPSHOTS, RunFolder
from lionet._training.progress import Progress, Report, logged_fields

_REDRAW_SECONDS = 30  # drawing can take longer than a small epoch


@dataclass
class RunWriter:
    """Every rank has one, but only rank 0's has a `folder`. The others write nothing."""

    folder: RunFolder | None
    settings: dict[str, Any]
    card: Card
    keep_every: int | None
    overwrite: bool
    _logs: dict[Path, Callable[[Report], bytes]] = field(default_factory=dict)  # empty until the folder holds this run
    _drawn_at: float = 0.0

    def begin(self, reports: Sequence[Report]) -> None:
        """An earlier run stays intact until this one has a checkpoint to replace it."""
        if self.folder is not None and not (self.overwrite and self.folder.is_used()):
            self._start_logs(self.folder, reports)

    def _start_logs(self, folder: RunFolder, reports: Sequence[Report]) -> None:
        """They start from the checkpoint's reports, so a resumed run neither repeats nor loses one."""
        folder.write_settings(self.settings, self.overwrite)
        metrics = folder.publish(METRICS, lambda file: file.write_bytes(b"".join(map(_json_line, reports))))
        event_file = folder.replace_events(events.header() + b"".join(map(events.encode, reports)))
        self._logs, self._drawn_at = {metrics: _json_line, event_file: events.encode}, time.monotonic()

    def record_input_shape(self, batch: object) -> None:
        if self.card.input_shape is None and isinstance(batch, np.ndarray):
            self.card = dataclasses.replace(self.card, input_shape=batch.shape[1:])

    def add_report(self, report: Report) -> None:
        for path, encode in self._logs.items():
            with file_errors("write", path), path.open("ab") as file:
                file.write(encode(report))

    def draw(self, reports: Sequence[Report], *, only_if_stale: bool = False) -> None:
        is_fresh = time.monotonic() - self._drawn_at < _REDRAW_SECONDS
        if self.folder and self._logs and not (only_if_stale and is_fresh) and plots.can_plot():
            try:
                self.folder.publish(CURVES, lambda file: plots.draw(reports, file))
            except DataError as error:  # a plot is not worth stopping the run for
                print(f"{error.message}. The curves are not up to date.", file=sys.stderr)
            self._drawn_at = time.monotonic()

    def add_checkpoint(self, checkpoint: Checkpoint) -> Path | None:
        if self.folder is None:
            return None
        path = self.folder.add_checkpoint(checkpoint, replaces_run=not self._logs)
        if not self._logs:
            self._start_logs(self.folder, checkpoint.reports)
        return path

    def last_checkpoint(self) -> Path | None:
        """Of this run, and not of one that it is yet to replace."""
        kept = self.folder.checkpoints() if self.folder and self._logs else []
        return kept[-1] if kept else None

    def epoch_files(self, progress: Progress) -> list[str]:
        """Where the model of an epoch that has just ended is to be kept."""
        epoch = 0 if progress.position else progress.epochs_done
        is_kept = self.keep_every is not None and epoch % self.keep_every == 0
        names = {BEST: epoch == progress.best_epoch, f"{SNAPSHOTS}/epoch-{epoch:04}.safetensors": is_kept}
        return [name for name, is_due in names.items() if epoch and is_due]

    def save_model(self, weights: dict[str, Array], name: str = MODEL) -> None:
        if self.folder is not None:
            self.folder.publish(name, lambda file: save(file, weights, metadata=self.card.as_metadata()))


def _json_line(report: Report) -> bytes:
    return json.dumps(logged_fields(report)).encode() + b"\n"
