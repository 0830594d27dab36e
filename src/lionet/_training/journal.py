"""A run's reports as files: JSON lines, and with the `plot` extra TensorBoard events and a picture."""

import json
import time
from collections.abc import Sequence
from importlib.util import find_spec

from lionet._host.files import naming_failures
from lionet._training import plots
from lionet._training.folder import CURVES, EVENTS, METRICS, RunFolder
from lionet._training.progress import Report

_REDRAW_SECONDS = 30  # drawing can take longer than a small epoch


class Journal:
    """It starts from the reports that the checkpoint holds, so a resumed run neither repeats nor loses one."""

    def __init__(self, folder: RunFolder, reports: Sequence[Report]) -> None:
        self._folder = folder
        self._drawn_at = time.monotonic()
        self._encoders = {METRICS: _json_line}
        folder.publish(METRICS, lambda file: file.write_bytes(b"".join(map(_json_line, reports))))
        if find_spec("tensorboardX"):
            self._encoders[EVENTS] = plots.event
            events = [plots.first_event(), *map(plots.event, reports)]
            folder.publish(EVENTS, lambda file: file.write_bytes(b"".join(events)))

    def add(self, report: Report) -> None:
        for name, encode in self._encoders.items():
            with naming_failures("write", self._folder.path / name), (self._folder.path / name).open("ab") as file:
                file.write(encode(report))

    def draw(self, reports: Sequence[Report], *, only_if_stale: bool = False) -> None:
        if find_spec("matplotlib") and not (only_if_stale and time.monotonic() - self._drawn_at < _REDRAW_SECONDS):
            self._folder.publish(CURVES, lambda file: plots.draw(reports, file))
            self._drawn_at = time.monotonic()


def can_plot() -> bool:
    return all(map(find_spec, ("matplotlib", "tensorboardX")))


def _json_line(report: Report) -> bytes:
    return json.dumps({name: value for name, value in vars(report).items() if value is not None}).encode() + b"\n"
