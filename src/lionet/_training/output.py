"""What a run writes to its folder, and in which order."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lionet._checkpoint.card import Card
from lionet._checkpoint.tensors import save
from lionet._engine.core.dtypes import Array
from lionet._training.checkpoint import Checkpoint
from lionet._training.folder import MODEL, RunFolder
from lionet._training.journal import Journal
from lionet._training.progress import Report


@dataclass
class Output:
    """Every rank has one, but only rank 0's has a `folder`. The others write nothing."""

    folder: RunFolder | None
    settings: dict[str, Any]
    card: Card
    checkpoint_every: int | None
    overwrite: bool
    _journal: Journal | None = field(default=None, init=False)  # from when the folder holds this run

    def begin(self, reports: Sequence[Report]) -> None:
        """An earlier run stays whole until this one has a checkpoint to put in its place."""
        if self.folder is not None and not (self.overwrite and self.folder.is_used()):
            self._move_in(self.folder, reports)

    def _move_in(self, folder: RunFolder, reports: Sequence[Report]) -> None:
        folder.note_settings(self.settings, self.overwrite)
        self._journal = Journal(folder, reports)

    def note_input(self, batch: object) -> None:
        """The first batch tells the card its shape."""
        if self.card.input_shape is None and isinstance(batch, np.ndarray):
            self.card = dataclasses.replace(self.card, input_shape=batch.shape[1:])

    def add_report(self, report: Report) -> None:
        if self._journal is not None:
            self._journal.add(report)

    def draw(self, reports: Sequence[Report], *, only_if_stale: bool = False) -> None:
        if self._journal is not None:
            self._journal.draw(reports, only_if_stale=only_if_stale)

    def add_checkpoint(self, checkpoint: Checkpoint) -> Path | None:
        if self.folder is None:
            return None
        replaces_run = self._journal is None
        path = self.folder.add_checkpoint(checkpoint, replaces_run=replaces_run)
        if replaces_run:
            self._move_in(self.folder, checkpoint.reports)
        return path

    def last_checkpoint(self) -> Path | None:
        """Of this run, and not of one that it is yet to replace."""
        kept = [] if self.folder is None or self._journal is None else self.folder.checkpoints()
        return kept[-1] if kept else None

    def save_model(self, weights: dict[str, Array]) -> None:
        if self.folder is not None:
            self.folder.publish(MODEL, lambda file: save(file, weights, metadata=self.card.as_metadata()))
