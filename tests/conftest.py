"""Fixtures that all tests share."""

import importlib
import os
import shutil

import pytest

import lionet as ln

DEVICES = ("reference", "cpu")


@pytest.fixture(scope="session", autouse=True)
def _kernel_cache(tmp_path_factory):
    """One temporary cache for the whole run, unless LIONET_CACHE names one."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("LIONET_CACHE"):
            folder = tmp_path_factory.getbasetemp()
            is_worker = "PYTEST_XDIST_WORKER" in os.environ  # whose folder lies within that of the run
            patch.setenv("LIONET_CACHE", str((folder.parent if is_worker else folder) / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _verified_passes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIONET_DEBUG", os.environ.get("LIONET_DEBUG") or "verify")
        yield


@pytest.fixture(autouse=True)
def _seeded():
    ln.seed(0)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """Run the test once with each device as the default one, and give its name."""
    monkeypatch.setenv("LIONET_DEVICE", request.param)
    return request.param


@pytest.fixture
def reference(monkeypatch):
    """Make the reference device the default one, for tests of what no device has a part in."""
    monkeypatch.setenv("LIONET_DEVICE", "reference")


@pytest.fixture
def native(request, monkeypatch):
    """Make the CPU device generate kernels even for the tiny eager ops that it otherwise leaves to NumPy."""
    if "device" not in request.fixturenames or request.getfixturevalue("device") == "cpu":
        monkeypatch.setattr(importlib.import_module("lionet._engine.devices.cpu.device"), "NUMPY_BELOW", 0)
        monkeypatch.setattr("lionet._engine.core.dispatch._prepared_ops", {})


@pytest.fixture
def browser():
    """Headless Chromium."""
    webdriver = pytest.importorskip("selenium.webdriver")
    if not shutil.which("chromedriver"):
        pytest.skip("needs chromedriver and Chromium")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "no-proxy-server"):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser
