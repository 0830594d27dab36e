"""The Python examples in the README and in docs/ run as they are written, and the pages' links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)")


def examples(page):
    """The code of each example, with the line numbers that it has on the page."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, found.start(1)) + found[1] for found in EXAMPLE.finditer(text)]


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """What GitHub calls the headings of a page."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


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
    if any("import onnxruntime" in source for source in sources):
        pytest.importorskip("onnxruntime")  # which has no wheel for the newest Python
    namespace = {"__name__": "__main__"}
    for source in sources:
        exec(compile(source, page, "exec"), namespace)


def test_relative_links_lead_to_a_file_and_a_heading():
    pages = sorted({*PAGES, *ROOT.glob("*.md"), *ROOT.glob("examples/**/README.md")})
    links = [(page, *link) for page in pages for link in RELATIVE_LINK.findall(prose(page))]
    broken = []
    for page, path, anchor in links:
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert links and broken == []


def test_the_tests_that_the_guarantees_cite_exist():
    rows = re.findall(r"^\| (?!Guarantee \|).*", prose(ROOT / "docs" / "guarantees.md"), re.MULTILINE)
    missing = []
    for row in rows:
        cited = re.findall(r"`([\w/]+\.py)`: ((?:`test_\w+`(?:, )?)+)", row)
        assert cited, f"no test is cited: {row}"
        for file, names in cited:
            defined = re.findall(r"def (test_\w+)", (ROOT / "tests" / file).read_text("utf-8"))
            missing += [f"{file}: {name}" for name in re.findall(r"\w+", names) if name not in defined]
    assert rows and missing == []
