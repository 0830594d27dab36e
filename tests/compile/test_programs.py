"""Tracing again compiles nothing, unless the graph is another."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from support.training import assert_close

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.filterwarnings("ignore::lionet.RecompileWarning")


@pytest.fixture
def builds(device, monkeypatch):
    cls, graphs = type(ln.ones(()).device), []
    build = cls.build
    monkeypatch.setattr(cls, "build", lambda self, graph, *rest: graphs.append(graph) or build(self, graph, *rest))
    return graphs


def test_numbers_that_change_are_passed_as_data(builds):
    weight, run = nn.Parameter(ln.zeros(2)), SimpleNamespace(scale=0)
    optimizer = optim.SGD(weight, lr=1)

    @ln.compile
    def step(x, shift):
        optimizer.minimize((weight * (x * run.scale + shift)).sum() * 2)

    for run.scale in range(12):
        step(ln.tensor([1.0, 2.0]), 0.5 * run.scale)
    assert_close(weight, [-2 * 66 * 1.5, -2 * 66 * 2.5])
    assert len(builds) == 2


def test_arrays_that_change_are_passed_as_data(builds):
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    step = ln.compile(lambda x: x @ rng.random((40, 3), np.float32) + np.arange(3))
    for _ in range(5):
        assert_close(step(ln.ones((1, 40))), twin.random((40, 3), np.float32).sum(0, keepdims=True) + np.arange(3))
    assert len(builds) == 2


def test_a_function_that_takes_turns_between_graphs(builds):
    turns = itertools.cycle([ln.tanh, ln.exp])
    step = ln.compile(lambda x: next(turns)(x))
    assert ([step(ln.zeros(())).item() for _ in range(6)], len(builds)) == ([0, 1] * 3, 2)


def test_tensors_that_are_replaced_share_a_program(builds):
    box = SimpleNamespace()
    step = ln.compile(lambda: box.total.assign(box.total * 2))
    totals = []
    for number in range(4):
        box.total = ln.full(3, float(number))
        totals.append(box.total)
        step(), step()
    assert ([total.tolist() for total in totals], len(builds)) == ([[4 * number] * 3 for number in range(4)], 1)


def test_a_function_that_is_traced_at_each_call_has_a_profile(device):
    counter = itertools.count()
    assert ln.profile(ln.compile(lambda x: ln.exp(x)[: 1 + 0 * next(counter)]), ln.ones(3), runs=2).kernels
