"""Importing optional dependencies."""

import pytest

import lionet as ln
from lionet._host.extras import require


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import its_own_dependency", r'needs the its_own_dependency package.*pip install "\.\[opencl\]"'),
        ("raise ImportError('no libOpenCL.so')", "needs optional, which is installed but does not load: no libOpenCL"),
    ],
)
def test_a_package_that_cannot_be_imported_is_named_with_the_cause(tmp_path, monkeypatch, source, words):
    (tmp_path / "optional.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ln.MissingExtraError, match=words):
        require("optional", "opencl", "a device")
