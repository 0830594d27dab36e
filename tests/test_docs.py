"""The Python examples in the README and in docs/ run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The code of each example, with the line numbers that it has on the page."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, found.start(1)) + found[1] for found in EXAMPLE.finditer(text)]


def refuse_download(*_, **__):
    raise AssertionError("an example must run offline")


@pytest.mark.filterwarnings("error::lionet.RecompileWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("urllib.request.urlopen", refuse_download)
    sources = examples(page)
    assert len(sources) == page.read_text(encoding="utf-8").count("```python"), "an example is indented or not closed"
    namespace = {"__name__": "__main__"}
    for source in sources:
        exec(compile(source, page, "exec"), namespace)
