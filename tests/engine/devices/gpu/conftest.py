import os
from pathlib import Path

import pytest
from support import gpu

from lionet._engine.core.device import get_device


@pytest.fixture(scope="session", autouse=True)
def _driver_cache(_kernel_cache):
    """PoCL's cache goes with the run's own, and not into the user's home."""
    os.environ.setdefault("POCL_CACHE_DIR", str(Path(os.environ["LIONET_CACHE"]) / "pocl"))


@pytest.fixture
def opencl():
    gpu.require_opencl()
    return get_device("opencl")


@pytest.fixture
def unoptimised(monkeypatch):
    """For tests of the host's side on tiny tensors, whose kernels PoCL would optimise for longer than they run."""
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
