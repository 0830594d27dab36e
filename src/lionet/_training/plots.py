"""Reports as curves, with the `plot` extra."""

import gc
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lionet._training.progress import Report, curve_points


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def draw(reports: Sequence[Report], path: Path) -> None:
    _save_figure(reports, path)
    gc.collect()  # a figure is megabytes in cycles, and compiled steps make too few objects to trigger the collector


def _panels(reports: Sequence[Report]) -> dict[str, list[str]]:
    metrics = dict.fromkeys(f"test_{name}" for report in reports for name in ("accuracy", *report.test_metrics))
    top5 = ["top5_accuracy", "test_top5_accuracy"] if any(report.shows_top5 for report in reports) else []
    return {"loss": ["loss", "test_loss"], "metrics": ["accuracy", *metrics, *top5], "learning rate": ["lr"]}


def _save_figure(reports: Sequence[Report], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4), layout="constrained")
    panels, points = _panels(reports), [(report, curve_points(report)) for report in reports]
    for place, (title, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place, title=title, xlabel="step")
        axes.grid(alpha=0.3)
        for index, name in enumerate(names):
            for kind in ("step", "epoch"):
                shown = {report.step: each[name] for report, each in points if report.kind == kind and name in each}
                style: dict[str, Any] = {"alpha": 0.3} if kind == "step" else {"marker": ".", "label": name}
                if shown:
                    axes.plot(list(shown), list(shown.values()), color=f"C{index}", **style)
        if len(names) > 1 and axes.get_legend_handles_labels()[0]:
            for text in axes.legend().get_texts():
                text.set_parse_math(False)  # a metric's name is the user's text
    figure.savefig(path, format="png")
