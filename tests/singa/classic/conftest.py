import pytest

from lionet.singa import layer


@pytest.fixture(autouse=True)
def _engine(monkeypatch):
    """That of a script for the CPU."""
    monkeypatch.setattr(layer, "engine", "singacpp")
