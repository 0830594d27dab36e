import pytest
from support import runs

from lionet._training import plots


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(plots, "draw", plots.draw)  # so that it is put back
    runs.never_draw()
