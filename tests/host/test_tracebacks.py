"""The tracebacks of uncaught errors. test_notebooks.py has those that a notebook shows."""

import re
import traceback

import pytest
from support import scripts

import lionet as ln
from lionet._host.tracebacks import shorten

MISTAKE = """
    class Net(ln.nn.Layer):
        def forward(self, x):
            return x @ x

    @ln.compile
    def step(x):
        return ln.nn.Sequential(Net())(x)

    step(np.ones((2, 3)))
"""


def functions_shown(script, **environment):
    _, shown = scripts.finish(scripts.start(script, **environment), status=1)
    assert "ShapeError: in " in shown
    return re.findall(r'File ".*", line \d+, in (.*)', shown)


def frames(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def test_only_the_users_frames_are_shown_unless_all_are_asked_for():
    assert functions_shown(MISTAKE) == ["<module>", "step", "forward"]
    assert "matmul" in functions_shown(MISTAKE, LIONET_DEBUG="traceback")


def test_causes_are_shortened_too_even_if_they_form_a_loop():
    with pytest.raises(ln.ShapeError) as cause:
        ln.ones(2) @ ln.ones(3)
    error = ln.DataError("wrapped")
    error.__cause__, cause.value.__cause__ = cause.value, error
    assert len(frames(cause.value)) > 1
    assert len(frames(shorten(error).__cause__)) == 1


def test_other_errors_keep_all_frames():
    with pytest.raises(ZeroDivisionError) as caught:
        ln.compile(lambda x: 1 / 0)(ln.ones(2))
    before = frames(caught.value)
    assert frames(shorten(caught.value)) == before and len(before) > 2


def test_a_wrong_switch_does_not_hide_the_error(monkeypatch):
    monkeypatch.setenv("LIONET_DEBUG", "tracebacks")
    with pytest.raises(ln.ArgumentError, match="LIONET_DEBUG takes") as caught:
        ln.compile(lambda x: x)(ln.ones(2))
    assert len(frames(shorten(caught.value))) == 1
