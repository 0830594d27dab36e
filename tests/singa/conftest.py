import pytest

from lionet.singa import autograd


@pytest.fixture(autouse=True)
def _training_restored():
    yield
    autograd.training = False


@pytest.fixture
def training():
    autograd.training = True
