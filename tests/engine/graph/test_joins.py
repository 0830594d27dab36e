"""The parts of a concatenation are computed in their places."""

import numpy as np
import pytest
from support import programs
from support.compare import assert_close
from support.interpreted import interpreting_device, plan_of

import lionet as ln
from lionet import nn
from lionet._engine.ops.arithmetic import Add
from lionet._engine.ops.views import Concat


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
def test_random_programs_full_of_concatenations(seed):
    programs.check_program(seed, dtype=ln.float64, joins=8)


@pytest.mark.parametrize("starts", [(0, 20, 40), (45, 3, 23), (0, 10, 40), (5, 5)])
def test_the_gradients_of_slices_are_joined_where_they_do_not_overlap(starts, monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    x = np.random.default_rng(0).standard_normal((7, 65), np.float32)
    expected = np.zeros_like(x)
    for factor, start in enumerate(starts, 1):
        expected[:, start : start + 20] += factor * np.cos(x[:, start : start + 20])

    @ln.compile
    def gradient(x):
        return ln.grad(sum(factor * ln.sin(x[:, at : at + 20]).sum() for factor, at in enumerate(starts, 1)), x)

    leaf = ln.tensor(x, requires_grad=True)
    assert_close(gradient(leaf), expected)
    adds = [each for each in ln.profile(gradient, leaf, runs=1).kernels if "add" in each.name]
    assert bool(adds) == (np.diff(sorted(starts)).min() < 20)


def test_the_gradients_of_many_slices_are_joined_only_once(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    monkeypatch.delenv("LIONET_DEBUG", raising=False)  # the verifier infers each node again
    counts, infer = [], Concat.infer
    monkeypatch.setattr(Concat, "infer", lambda op, *parts: counts.append(len(parts)) or infer(op, *parts))
    rng = np.random.default_rng(0)
    x, order = rng.standard_normal((60, 3), np.float32), rng.permutation(60).tolist()
    gradient = ln.compile(lambda x: ln.grad(sum(ln.sin(x[row]).sum() for row in order), x))
    assert_close(gradient(ln.tensor(x, requires_grad=True)), np.cos(x))
    assert counts == [60]


def test_the_gradients_of_overlapping_slices_are_added_only_as_often_as_they_overlap():
    def loss(x):
        return sum(ln.sin(x[at : at + 3]).sum() for at in range(98)) + (x * x).sum()

    x = np.random.default_rng(0).standard_normal((100, 2), np.float32)
    gradient = ln.compile(lambda x: ln.grad(loss(x), x))
    leaf = ln.tensor(x, device=interpreting_device(), requires_grad=True)
    windows = np.convolve(np.ones(98), np.ones(3))[:, None]
    assert_close(gradient(leaf), windows * np.cos(x) + 2 * x)
    steps = [step for job in plan_of(gradient, leaf).jobs for step in job.work.fusion.epilogue.steps]
    assert sum(getattr(step, "op", None) == Add() for step in steps) == 4  # three rows of slices, and x twice


def test_a_sum_of_slices_can_be_used_and_then_added_to(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")

    def sums(x):
        a, b, c, d = (ln.pad(x * (at + 1), [(2 * at, 6 - 2 * at), (0, 0)]) for at in range(4))
        return a + b, a + b + c, a + b + d, (a + b + c) + (a + b + c), (a + c).sum(0), (a + c) + (b + d), (b + c) + b

    x = np.random.default_rng(0).standard_normal((2, 20), np.float32)
    for got, expected in zip(ln.compile(sums)(x), sums(ln.tensor(x, device="reference")), strict=True):
        assert_close(got, expected)


def test_a_result_that_is_a_view_of_a_whole_tensor_is_not_copied(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    x = np.arange(60, dtype=np.float32).reshape(3, 20)
    single = ln.compile(lambda x: (x * 2).T.reshape(4, 5, 3))
    assert_close(single(x), (x * 2).T.reshape(4, 5, 3))
    assert len(ln.profile(single, x, runs=1).kernels) == 1

    several = ln.compile(lambda x: ((x * 2).T, x * 2, (x * 2)[::-1], x.T))
    for got, expected in zip(several(x), ((x * 2).T, x * 2, (x * 2)[::-1], x.T), strict=True):
        assert_close(got, expected)
