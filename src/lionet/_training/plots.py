"""Reports as curves, with the `plot` extra."""

import gc
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lionet._training.progress import Report

_PANELS = {
    "loss": ("loss", "test_loss"),
    "accuracy": ("accuracy", "test_accuracy", "top5_accuracy", "test_top5_accuracy"),
    "learning rate": ("lr",),
}


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def draw(reports: Sequence[Report], path: Path) -> None:
    _save_figure(reports, path)
    gc.collect()  # a figure is megabytes in cycles, and compiled steps make too few objects to trigger the collector


def _save_figure(reports: Sequence[Report], path: Path) -> None:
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
