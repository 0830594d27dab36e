"""Reports as curves, with the libraries of the `plot` extra."""

import struct
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lionet._training.progress import Report

_PANELS = {
    "loss": ("loss", "test_loss"),
    "accuracy": ("accuracy", "test_accuracy", "top5_accuracy", "test_top5_accuracy"),
    "learning rate": ("lr",),
}


def draw(reports: Sequence[Report], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4), layout="constrained")
    for place, (title, names) in enumerate(_PANELS.items(), start=1):
        axes = figure.add_subplot(1, len(_PANELS), place, title=title, xlabel="step")
        axes.grid(alpha=0.3)
        for index, name in enumerate(names):
            for kind in ("step", "epoch"):
                shown = [report for report in reports if report.kind == kind and getattr(report, name) is not None]
                style: dict[str, Any] = {"alpha": 0.3} if kind == "step" else {"marker": ".", "label": name}
                if shown:
                    values = [getattr(report, name) for report in shown]
                    axes.plot([report.step for report in shown], values, color=f"C{index}", **style)
        if len(axes.get_legend_handles_labels()[0]) > 1:
            axes.legend()
    figure.savefig(path, format="png")


def first_event() -> bytes:
    return _record(file_version="brain.Event:2")


def event(report: Report) -> bytes:
    values = [
        {"tag": f"{report.kind}/{name}", "simple_value": value}
        for name, value in vars(report).items()
        if name not in ("kind", "epoch", "step") and value is not None
    ]
    return _record(step=report.step, summary={"value": values})


def _record(**fields: Any) -> bytes:
    """An event in its frame. The library's own writer has a thread, from which a full disk would go unreported."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    body = Event(wall_time=time.time(), **fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(body)), body))
