"""The report's training curves, as SVG."""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lionet._tools.report.markup import Markup, name, section, tag
from lionet._training.folder import METRICS

_Curve: TypeAlias = dict[int, float]  # by epoch

_WIDTH, _HEIGHT = 320, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 308, 10, 156  # of the plotting area
_MAX_POINTS, _MAX_DOTS, _MAX_METRICS = 300, 30, 6
_INTERVALS = 4  # between ticks, roughly


def render(run: Path) -> Markup | None:
    epochs = dict(_epochs(run / METRICS))

    def curve(key: str) -> _Curve:
        return {epoch: scores[key] for epoch, scores in epochs.items() if key in scores}

    charts = {
        "Loss": {"training": curve("loss"), "test": curve("test_loss")},
        "Accuracy": {"training": curve("accuracy"), "test": curve("test_accuracy")},
    }
    metrics = dict.fromkeys(key for scores in epochs.values() for key in scores if key.startswith("metric "))
    charts |= {key.removeprefix("metric "): {"test": curve(key)} for key in list(metrics)[:_MAX_METRICS]}
    charts["Learning rate"] = {"training": curve("lr")}
    figures = [
        _figure(title, drawn, ".1%" if title == "Accuracy" else ".3g")
        for title, lines in charts.items()
        if (drawn := {split: points for split, points in lines.items() if points})
    ]
    if not figures:
        return None
    return section("Training curves", "Each legend has the last epoch's values.", tag("div", figures, class_="curves"))


def _epochs(path: Path) -> Iterator[tuple[int, dict[str, float]]]:
    """The numbers of each epoch in a run's log, which may be absent, or end in a line that a kill has cut."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                report: dict[str, Any] = json.loads(line)
                report |= {f"metric {key}": score for key, score in report.get("test_metrics", {}).items()}
                if report["kind"] == "epoch":
                    numbers = {key: x for key, x in report.items() if type(x) in (int, float) and math.isfinite(x)}
                    yield int(numbers["epoch"]), numbers


def _figure(title: str, lines: Mapping[str, _Curve], spec: str) -> Markup:
    epochs = [epoch for line in lines.values() for epoch in line]
    values = [value for line in lines.values() for value in line.values()]
    levels, first, last = _ticks(min(values), max(values)), min(epochs), max(epochs)
    if spec.endswith("%"):
        levels = [level for level in levels if level < 1] + [1.0] * (levels[-1] >= 1)

    def x(epoch: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * ((epoch - first) / (last - first) if last > first else 0.5), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (levels[0], levels[-1]), (_BOTTOM, _TOP))), 1)

    parts = [tag("text", "epoch", x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4)]
    for level in levels:
        label = f"{100 * level:.4g}%" if spec.endswith("%") else f"{level:.4g}"
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(level), y2=y(level)))
        parts.append(tag("text", label, x=_LEFT - 6, y=y(level) + 4, class_="level"))
    whole = {first, *(round(tick) for tick in _ticks(first, last) if first + (last - first) / 10 < tick <= last)}
    parts += [tag("text", str(epoch), x=x(epoch), y=_BOTTOM + 16) for epoch in sorted(whole)]
    parts += [_line(split, [(x(epoch), y(value)) for epoch, value in line.items()]) for split, line in lines.items()]
    legend = (tag("span", f"{split} {line[max(line)]:{spec}}", class_=split) for split, line in lines.items())
    image = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"Epochs {first} to {last}")
    return tag("figure", tag("figcaption", tag("b", name(title)), legend), image)


def _line(split: str, points: list[tuple[float, float]]) -> Markup:
    kept = points[:: -math.ceil(len(points) / _MAX_POINTS)][::-1]  # counted from the end, so that the last one stays
    dots = (tag("circle", cx=x, cy=y, r=2.5) for x, y in kept if len(kept) <= _MAX_DOTS)
    return tag("g", tag("polyline", points=" ".join(f"{x},{y}" for x, y in kept)), dots, class_=split)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers, evenly spaced, from at most `low` to at least `high`."""
    if math.isclose(low, high, rel_tol=1e-3, abs_tol=1e-30):
        low, high = (min(low, 0), max(high, 0)) if abs(low) > 1e-30 else (0, 1)
    rough = high / _INTERVALS - low / _INTERVALS
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough * 0.99)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
