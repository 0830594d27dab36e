"""The report's confusion matrix. Of a large one it shows the classes that are confused most."""

from collections.abc import Sequence

import numpy as np

from lionet._engine.core import Array
from lionet._tools.printing import shortened
from lionet._tools.report.markup import Markup, name, scrolling, section, table, tag
from lionet._tools.scores import MAX_CONFUSION_CLASSES, Scores

_TITLE = "Confusion matrix"
_MAX_CLASSES, _MAX_PAIRS = 20, 10
_LEVEL_CHARACTERS = 40  # of all headings together. Longer ones are set upright
_HOW_TO_READ = "Each row is a true class, and each column a predicted one. Shades go by the share of the row."


def render(scores: Scores) -> Markup | None:
    if scores.problem == "regression":
        return None
    if scores.confusion is None:
        return section(_TITLE, f"There is none for over {MAX_CONFUSION_CLASSES:,} classes.")
    if scores.problem == "multi-label":
        return _decisions(scores, scores.confusion)
    counts, labels = scores.confusion, [each.label for each in scores.per_class]
    shown = np.flatnonzero(counts.sum(0) + counts.sum(1)).tolist()
    if len(shown) <= _MAX_CLASSES:
        return section(_TITLE, _HOW_TO_READ, _matrix(counts, labels, shown))
    if not (pairs := _commonest_mistakes(counts)):
        return section(_TITLE, "No class is confused with another.")
    shown = list(dict.fromkeys(number for pair in pairs for number in pair))[:_MAX_CLASSES]
    rows = (
        [tag("th", name(labels[true]), scope="row"), tag("td", name(labels[answer])), _of_row(counts[true], answer)]
        for true, answer in pairs[:_MAX_PAIRS]
    )
    return section(
        _TITLE,
        f"The {len(shown)} of {len(labels):,} classes that are confused most often. {_HOW_TO_READ}",
        _matrix(counts, labels, shown),
        tag("h3", "Most frequent confusions"),
        scrolling("Most frequent confusions", table(("True class", "Predicted", "Count"), rows, "pairs")),
    )


def _commonest_mistakes(counts: Array) -> list[tuple[int, int]]:
    """Pairs of a true and a predicted class."""
    pairs = np.argwhere((counts > 0) & ~np.eye(len(counts), dtype=bool))
    order = np.argsort(-counts[tuple(pairs.T)], kind="stable")
    return [(true, answer) for true, answer in pairs[order[: _MAX_CLASSES**2]].tolist()]


def _of_row(row: Array, column: int) -> Markup:
    return tag("td", f"{row[column]:,} of {row.sum():,}")


def _matrix(counts: Array, labels: Sequence[str], shown: list[int]) -> Markup:
    """Predictions of the classes that are not `shown` share a last column."""
    names, totals, cells = [labels[number] for number in shown], counts[shown].sum(1), counts[np.ix_(shown, shown)]
    columns = names
    if (others := totals - cells.sum(1)).any():
        columns, cells = [*names, "(all others)"], np.column_stack([cells, others])
    head = tag("tr", tag("td", "true ↓ predicted →"), (_heading(each, "col") for each in columns))
    rows = (
        tag("tr", _heading(names[row], "row"), (_cell(n, totals[row], row == at) for at, n in enumerate(cells[row])))
        for row in range(len(shown))
    )
    kind = "matrix" if sum(map(len, columns)) <= _LEVEL_CHARACTERS else "matrix upright"
    return scrolling(_TITLE, tag("table", tag("thead", head), tag("tbody", rows), class_=kind))


def _heading(label: str, scope: str) -> Markup:
    return tag("th", name(label), scope=scope, title=shortened(label))


def _cell(count: int, total: int, is_right: bool) -> Markup:
    if not count:
        return tag("td", "0", class_="right zero" if is_right else "zero")
    depth = (count / total) ** 0.5  # mistakes are small shares, which would all look alike
    return tag("td", f"{count:,}", class_="right" if is_right else None, style=f"--depth:{depth:.2f}")


def _decisions(scores: Scores, counts: Array) -> Markup:
    """With several labels, each class has a matrix of its own, which is a row here."""
    ranked, rows = scores.worst_first(), []
    for each in ranked[:_MAX_CLASSES]:
        (rightly_absent, false_alarms), (missed, found) = counts[each.number].tolist()
        cells = (tag("td", f"{count:,}") for count in (found, missed, false_alarms, rightly_absent))
        rows.append([tag("th", name(each.label), scope="row"), cells])
    note = "A class is predicted where its probability is above 50%."
    if ranked[_MAX_CLASSES:]:
        note += f" These are the worst {_MAX_CLASSES}."
    headings = ("Class", "True positives", "False negatives", "False positives", "True negatives")
    return section(_TITLE, note, scrolling(_TITLE, table(headings, rows, "classes")))
