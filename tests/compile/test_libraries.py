"""How far a capture looks into installed packages."""

import importlib
import sys

import pytest
from support.training import counted

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(name, source):
        folder = tmp_path / "site-packages"
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    return install


def test_a_large_package_is_not_searched():
    def step(x):
        assert x.dtype == ln.float32  # which pytest rewrites into calls of its own
        return x + 1

    compiled, captures = counted(step)
    assert ([compiled(ln.ones(())).item() for _ in range(2)], captures()) == ([2, 2], 1)


def test_an_installed_package_that_uses_lionet_is_watched(install):
    package = install("installed_model", "from lionet import relu\nSCALE = 2\ndef f(x): return relu(x) * SCALE")
    compiled = ln.compile(lambda x: package.f(x))
    assert compiled(ln.ones(())).item() == 2
    package.SCALE = 3
    assert compiled(ln.ones(())).item() == 3


def test_the_settings_of_another_package_are_watched(install):
    source = """
SHIFT = 0
class Config:
    def __init__(self, **fields): self._fields = fields
    def __getattr__(self, name):
        return self._fields[name] if name in self._fields else object.__getattribute__(self, name)
"""
    package = install("installed_config", source)
    config = package.Config(scale=2)
    compiled = ln.compile(lambda x: x * config.scale + package.SHIFT)
    assert compiled(ln.ones(())).item() == 2
    config._fields["scale"] = 3
    assert compiled(ln.ones(())).item() == 3
    package.SHIFT = 1
    assert compiled(ln.ones(())).item() == 4


@pytest.mark.parametrize("name", ["own_package", "tabnanny"])  # the second is also a module of Python's
@pytest.mark.parametrize("statement", ["from .config import SCALE", "from . import config; SCALE = config.SCALE"])
def test_a_package_of_the_users_that_imports_inside_a_function(name, statement, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text(f"def scaled(x): {statement}; return x * SCALE")
    (tmp_path / name / "config.py").write_text("SCALE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    compiled = ln.compile(importlib.import_module(name).scaled)
    try:
        for scale in (2, 2, 3):
            importlib.import_module(f"{name}.config").SCALE = scale
            assert compiled(ln.ones(())).item() == scale
    finally:
        del sys.modules[name], sys.modules[f"{name}.config"]
