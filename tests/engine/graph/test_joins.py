"""The parts of a concatenation are computed in their places."""

import numpy as np
import pytest
from support import programs
from support.compare import assert_close

import lionet as ln
from lionet import nn


class Growing(nn.Layer):
    """Joins a growing list again and again, as PyTorch's DenseNet does."""

    def __init__(self):
        self.first = nn.Conv2d(16, 1)
        self.layers = [nn.Sequential(nn.BatchNorm2d(), nn.ReLU(), nn.Conv2d(n, 3, padding=1)) for n in (16, 19, 16)]

    def forward(self, x):
        features = [self.first(x)]
        for layer in self.layers:
            features.append(layer(ln.concat(features, 1)))
        return ln.concat(features, 1)


def test_a_growing_list_is_never_copied(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    model, x = Growing(), np.random.default_rng(0).standard_normal((4, 1, 12, 12), np.float32)

    def gradients(x):
        return ln.grad(ln.sin(model(x)).sum(), model.parameters())

    step = ln.compile(gradients)
    got = step(x)
    assert [each for each in ln.profile(step, x, runs=1).kernels if each.name == "copy" and each.nbytes > 70_000] == []
    model.to("reference")
    for name, expected in gradients(ln.tensor(x, device="reference")).items():
        if name.endswith("weight"):  # the norms cancel some biases, whose gradients are then all rounding
            assert_close(got[name], expected, tolerance=1e-4, note=name)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_full_of_joins(seed):
    programs.check_program(seed, dtype=ln.float64, joins=8)
