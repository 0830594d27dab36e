"""A run's reports as files: JSON lines, TensorBoard's events, and with the `plot` extra a picture."""

import json
import sys
import time
from collections.abc import Sequence
from importlib.util import find_spec

from lionet._host.errors import DataError
from lionet._host.files import file_errors
from lionet._host.run_folders import CURVES
from lionet._training import events, plots
from lionet._training.folder import METRICS, RunFolder
from lionet._training.progress import Report

_REDRAW_SECONDS = 30  # drawing can take longer than a small epoch


class Journal:
    """It starts from the reports that the checkpoint holds, so a resumed run neither repeats nor loses one."""

    def __init__(self, folder: RunFolder, reports: Sequence[Report]) -> None:
        self._folder = folder
        self._drawn_at = time.monotonic()
        self._metrics = folder.publish(METRICS, lambda file: file.write_bytes(b"".join(map(_json_line, reports))))
        self._events = folder.renew_events(events.header() + b"".join(map(events.encode, reports)))

    def add(self, report: Report) -> None:
        for path, encode in ((self._metrics, _json_line), (self._events, events.encode)):
            with file_errors("write", path), path.open("ab") as file:
                file.write(encode(report))

    def draw(self, reports: Sequence[Report], *, only_if_stale: bool = False) -> None:
        is_fresh = time.monotonic() - self._drawn_at < _REDRAW_SECONDS
        if not (only_if_stale and is_fresh) and can_plot():
            try:
                self._folder.publish(CURVES, lambda file: plots.draw(reports, file))
            except DataError as error:  # a picture is not worth a run
                print(f"{error.message}. The curves are not up to date.", file=sys.stderr)
            self._drawn_at = time.monotonic()


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def _json_line(report: Report) -> bytes:
    return json.dumps({name: value for name, value in vars(report).items() if value is not None}).encode() + b"\n"
