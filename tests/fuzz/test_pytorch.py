"""Damaged files of `torch.save`."""

import pytest
from support.fuzzing import fuzz, mutate_bytes
from support.torch_files import FORMATS, assorted, repacked, torch

import lionet as ln

pytestmark = pytest.mark.usefixtures("reference")


@pytest.mark.parametrize("kind", ["zip", "legacy", "the zip's pickle"])
def test_damaged_files(kind, tmp_path):
    def behind_the_checksum(content, rng):
        (tmp_path / "copy").write_bytes(content)
        return repacked(tmp_path / "copy", {"data.pkl": lambda old: mutate_bytes(old, rng)}).read_bytes()

    state = dict(list(assorted().items())[:8])
    torch.save({"model": state, "epoch": 1}, tmp_path / "w.pt", **FORMATS.get(kind, {}))
    outcomes = fuzz(
        ln.load, tmp_path / "w.pt", seeds=150, mutate=mutate_bytes if kind in FORMATS else behind_the_checksum
    )
    assert outcomes["refused"] > outcomes["read"]
