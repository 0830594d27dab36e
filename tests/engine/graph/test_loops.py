"""Scans, against plain Python loops."""

import numpy as np
import pytest
from support.compare import assert_close
from support.drawing import exact

import lionet as ln
from lionet._engine.core.dispatch import apply
from lionet._engine.ops.composite import Fused
from lionet._engine.ops.recurrent import Recurrent
from lionet._engine.ops.scan import scan


def step(h, other, count, x, weight, shift):
    moved = (h @ weight + x).tanh()
    return other + shift, moved, count + 1, moved * count, h.sum(0)  # the first two carries change places


def with_scan(h, other, xs, weight, shift, reverse):
    last, stacked = scan(Fused(step), [h, other, ln.tensor(0)], [xs], [weight, shift], reverse=reverse)
    return *last, *stacked


def with_python(h, other, xs, weight, shift, reverse):
    count, outputs = ln.tensor(0), {}
    for turn in range(len(xs))[:: -1 if reverse else 1]:
        h, other, count, *outputs[turn] = step(h, other, count, xs[turn], weight, shift)
    return h, other, count, *(ln.stack([outputs[turn][which] for turn in range(len(xs))]) for which in (0, 1))


def results_and_gradients(loop, reverse, *inputs):
    h, other, xs, weight, shift = inputs
    results = loop(h.T, other, xs.transpose(1, 0, 2)[::-1], weight.T, shift, reverse)
    loss = results[0].square().sum() + ln.sin(results[3]).sum()
    return *results, *ln.grad(loss, list(inputs))


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(("steps", "reverse"), [(1, False), (4, False), (5, True)])
def test_a_scan_and_its_gradients_match_a_python_loop(steps, reverse, graph, device):
    rng = np.random.default_rng(0)
    shapes = [(5, 3), (3, 5), (3, steps, 5), (5, 5), (5,)]
    inputs = [exact(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    run = ln.compile(results_and_gradients) if graph else results_and_gradients
    expected = results_and_gradients(with_python, reverse, *inputs)
    for got, wanted in zip(run(with_scan, reverse, *inputs), expected, strict=True):
        assert_close(got, wanted, tolerance=1e-12)


def test_steps_that_depend_on_constants_alone_stay_in_the_loop():
    def add_if_even(total, x, position):
        is_even = ln.concat([position, position]).sum() % 4 == 0
        return (total + ln.where(is_even, x, 0),)

    run = ln.compile(lambda xs: scan(Fused(add_if_even), [xs[0] * 0], [xs, ln.arange(70).reshape(70, 1)])[0][0])
    for xs in np.random.default_rng(0).standard_normal((2, 70, 3)).astype(np.float32):
        assert_close(run(xs), xs[::2].sum(0), tolerance=1e-5)


def test_sequences_and_carries_that_do_not_fit_are_refused(reference):
    with pytest.raises(ln.ShapeError, match="one length"):
        scan(Fused(ln.add), [], [ln.zeros((3, 2)), ln.zeros((4, 2))])
    with pytest.raises(ln.ShapeError, match="stay alike"):
        scan(Fused(ln.add), [ln.zeros(1)], [ln.zeros((4, 2))])


@pytest.mark.parametrize(("cell", "gates"), [("tanh", 1), ("relu", 1), ("lstm", 4), ("gru", 3)])
def test_the_short_gradient_of_a_recurrent_layer_is_the_derived_one(cell, gates, reference):
    rng = np.random.default_rng(0)
    shapes = [(4, 3, 2), (5 * gates, 2), (5 * gates, 5), (5 * gates,), (5 * gates,), *[(3, 5)] * (1 + (cell == "lstm"))]
    arrays = [rng.standard_normal(shape) for shape in shapes]
    arrays[0][2:, 1] = np.nan  # padding
    inputs = [exact(array, requires_grad=True) for array in arrays]

    def gradients(create_graph):
        results = apply(Recurrent(cell), *inputs, ln.tensor([4, 2, 0]))[: len(inputs) - 4]
        return ln.grad(sum(ln.sin(result).sum() for result in results), inputs, create_graph=create_graph)

    for short, derived in zip(gradients(False), gradients(True), strict=True):
        assert np.isfinite(short.numpy()).all()
        assert_close(short, derived, tolerance=1e-12)
