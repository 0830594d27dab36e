"""A model's scores as one HTML page, which has no script and loads nothing."""

from collections.abc import Sequence
from pathlib import Path

from lionet._host.files import atomic_write
from lionet._tools.printing import shortened
from lionet._tools.report import confusion, curves, mistakes
from lionet._tools.report.markup import Markup, name, scrolling, section, table, tag
from lionet._tools.scores import ClassScore, Scores
from lionet._tools.sources import Labelled

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_OPEN_ROWS, _MAX_ROWS = 20, 1000  # of the classes
_FAILING = 0.5  # a share below it is marked


def write_report(path: Path, model: str, data: str, scores: Scores, dataset: Labelled, run: Path | None) -> None:
    """`data` describes the `dataset` that was scored. The folder of the model's `run` has its training curves."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{shortened(model)}: evaluation"),
        tag("style", Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))),
    )
    main = tag(
        "main",
        tag("h1", name(model)),
        tag("p", f"{scores.sums.samples:,} samples: ", name(data), class_="note"),
        tag("dl", (tag("div", tag("dt", title), tag("dd", text)) for title, text in scores.headlines().items())),
        _classes(scores),
        confusion.render(scores),
        mistakes.render(scores, dataset),
        None if run is None else curves.render(run),
    )
    page = tag("html", head, tag("body", main), lang="en")
    with atomic_write(path) as file:
        file.write(f"<!doctype html>\n{page}\n".encode())


def _classes(scores: Scores) -> Markup | None:
    if not (ranked := scores.worst_first()):
        return None
    counted = "pixels" if scores.problem == "segmentation" else "samples"
    note = (
        f"Worst {scores.overlap_title} first. Precision is the share of a class's predictions that are right, and "
        f"recall the share of its {counted} that are found."
    )
    if absent := len(scores.per_class) - len(ranked):
        note += f" Left out, as neither present nor predicted: {absent:,}."
    others, hidden = ranked[_OPEN_ROWS:_MAX_ROWS], None
    if others:
        summary = f"The {'next' if ranked[_MAX_ROWS:] else 'other'} {len(others):,}, of {len(ranked):,}"
        hidden = tag("details", tag("summary", summary), _class_table(scores, "The other classes", others))
    return section("Classes", note, _class_table(scores, "The worst classes", ranked[:_OPEN_ROWS]), hidden)


def _class_table(scores: Scores, title: str, classes: Sequence[ClassScore]) -> Markup:
    rows = (
        [
            tag("th", name(each.label), scope="row"),
            (_share(*pair) for pair in scores.shares(each)),
            tag("td", f"{each.samples:,}"),
        ]
        for each in classes
    )
    return scrolling(title, table(("Class", "Precision", "Recall", scores.overlap_title, "Count"), rows, "classes"))


def _share(share: float | None, text: str) -> Markup:
    if share is None:
        return tag("td", text)
    return tag("td", text, class_="bar failing" if share < _FAILING else "bar", style=f"--share:{share:.0%}")
