"""Building HTML in which every plain string stays text."""

import html
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from lionet._tools.printing import one_line, shortened


class Markup(str):
    """HTML that `tag` has made, which is not escaped again."""


Content: TypeAlias = str | Iterable["Content"] | None


def tag(element: str, *content: Content, **attributes: object) -> Markup:
    """In an attribute's name `_` stands for `-`, and is dropped at the end, as in `class_`. None leaves it out."""
    given = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value is not None}
    start = "".join([element, *(f' {key}="{_escaped(str(value))}"' for key, value in given.items())])
    return Markup(f"<{start}>" if element in ("img", "meta") else f"<{start}>{_joined(content)}</{element}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _escaped(content)
    return "".join(map(_joined, content or ()))


def _escaped(text: str) -> str:
    return html.escape(one_line(text))


def name(text: str) -> Markup:
    """A user's name for something, of bounded length. One that is written right to left reorders nothing around it."""
    return tag("bdi", shortened(text))


def section(title: str, note: Content, *content: Content) -> Markup:
    return tag("section", tag("h2", title), tag("p", note, class_="note") if note else None, content)


def scrolling(title: str, content: Markup) -> Markup:
    """A box for what may be wider than the window, which the keyboard can reach and scroll."""
    return tag("div", content, class_="scrolling", role="region", aria_label=title, tabindex=0)


def table(headings: Sequence[str], rows: Iterable[Content], kind: str) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    return tag("table", head, tag("tbody", (tag("tr", row) for row in rows)), class_=kind)
