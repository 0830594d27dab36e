import pytest

pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def _seeded_reference(reference):
    import torch

    torch.manual_seed(0)
