"""docs/api/ says what the docstrings say."""

import re

import api_reference
import function_stubs


def test_every_public_name_has_a_docstring():
    assert list(api_reference.undocumented()) == []


def test_the_pages_are_up_to_date():
    committed = {page.name: page.read_text(encoding="utf-8") for page in api_reference.FOLDER.glob("*.md")}
    wanted = api_reference.pages()
    stale = sorted(name for name in committed | wanted if committed.get(name) != wanted.get(name))
    assert stale == [], "run `make docs`"


def test_no_page_shows_a_private_module_or_an_address():
    assert re.findall(r"lionet[\w.]*\._\w+| at 0x", "".join(api_reference.pages().values())) == []


def test_the_stub_of_the_math_functions_is_current():
    assert function_stubs.PATH.read_text(encoding="utf-8") == function_stubs.text(), "run `make docs`"
