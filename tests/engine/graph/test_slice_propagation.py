"""A slice of a few rows narrows the matmuls before it, and those of its gradient."""

import numpy as np
import pytest
from support.compare import assert_close
from support.cpu import cpu_device

import lionet as ln
from lionet import nn
from lionet._compile.call import Call
from lionet._engine.core import get_device
from lionet._engine.core.handles import tensor_of, value_of
from lionet._engine.graph import slice_propagation
from lionet._engine.graph.simplify import simplify
from lionet._engine.graph.slice_propagation import propagate_slices
from lionet._engine.ops.matmul import MatMul

SHAPE = (4, 8, 4)
ROW_BY_ROW = [
    lambda x, w, other: x @ w,
    lambda x, w, other: ln.tanh(x @ w + other),
    lambda x, w, other: x + nn.functional.gelu(x @ w) @ w.T,
    lambda x, w, other: nn.functional.layer_norm(x, w[0], w[1]),
    lambda x, w, other: ln.where(other > 0, x, 0) / (2 + ln.sin(other)),
    lambda x, w, other: ln.relu(x) - other.mean(1, keepdims=True),
    lambda x, w, other: (x.reshape(32, 4) @ w).reshape(SHAPE),
    lambda x, w, other: (w @ x.reshape(32, 4).T).T.reshape(SHAPE),
    lambda x, w, other: (x.swapaxes(0, 1).reshape(32, 4) @ w).reshape(8, 4, 4).swapaxes(0, 1),
    lambda x, w, other: (x.reshape(4, 8, 2, 2) @ other.reshape(4, 8, 2, 2)).reshape(SHAPE),
    lambda x, w, other: x * ln.softmax(x.reshape(4, 32).reshape(SHAPE), -1) - x.max(-1, keepdims=True),
    lambda x, w, other: -x.astype(ln.int32).astype(x.dtype) + x[..., 1:2],
]
ACROSS_ROWS = [
    lambda x, w, other: ln.softmax(x @ x.mT, -1) @ x,
    lambda x, w, other: x - x.mean(1, keepdims=True),
    lambda x, w, other: x[:, ::-1] + x[::-1],
    lambda x, w, other: (x.reshape(8, 4, 4) @ w).swapaxes(0, 1),
    lambda x, w, other: x.reshape(2, 64).cumsum(1).reshape(SHAPE),
    lambda x, w, other: x + x[:, 2:3],
]
SLICES = [
    lambda y: y[:, 0],
    lambda y: y[:, -1:],
    lambda y: y[:, 2:4],
    lambda y: y[:, 6::-5],
    lambda y: y[1],
    lambda y: y[:, 0] * y[:, 1],
    lambda y: y[:, 3] * y[:, 3],
    lambda y: y[:, 0] + y.sum(1),
    lambda y: y[0, 0],
]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(slice_propagation, "MIN_SAVED_FLOPS", 1)


def with_gradients(steps, take):
    def run(*inputs):
        x, w, other = inputs
        for step in steps:
            x = step(x, w, other)
        return take(x).detach(), *ln.grad(ln.sin(take(x)).sum(), inputs)

    return run


def tensors(seed, device, dtype=ln.float64):
    rng = np.random.default_rng(seed)
    return [ln.tensor(rng.standard_normal(s), dtype, device, requires_grad=True) for s in (SHAPE, (4, 4), SHAPE)]


def narrowed(function, inputs, first_tangent=3):
    """The results of the rewritten graph in NumPy, and the share of the matmuls' work that is left."""
    device, backend = get_device("reference"), cpu_device().backend
    graph = simplify(ln.compile(function)._captures.capture_for(Call(inputs, {})).graph, device, backend)

    def work():
        return sum(node.op.flops(node.inputs, node.outputs) for node in graph.nodes if isinstance(node.op, MatMul))

    before = work()
    if propagate_slices(graph, graph.arguments[first_tangent:]):
        graph = simplify(graph, device, backend)
    return list(map(tensor_of, device.build(graph).run(list(map(value_of, inputs)), ()))), work() / before


def test_random_programs_give_what_they_do_eagerly(at_any_size):
    shares = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        steps = [ROW_BY_ROW[0], *(rng.choice(ROW_BY_ROW if rng.random() < 0.8 else ACROSS_ROWS) for _ in range(4))]
        function = with_gradients(steps, rng.choice(SLICES))
        results, share = narrowed(function, tensors(seed, "reference"))
        for got, wanted in zip(results, function(*tensors(seed, "reference")), strict=True):
            assert_close(got, wanted, tolerance=1e-11, note=f"seed {seed}")
        shares.append(share)
    assert max(shares) == 1
    assert sum(share < 1 for share in shares) > 50


@pytest.mark.parametrize("step", ROW_BY_ROW[:10])
def test_one_token_in_eight_takes_an_eighth_of_the_work(step, at_any_size):
    function = with_gradients([ROW_BY_ROW[0], step], SLICES[0])
    assert narrowed(function, tensors(0, "reference"))[1] == 1 / 8


def test_a_small_graph_stays_as_it_is():
    assert narrowed(with_gradients(ROW_BY_ROW[:2], SLICES[0]), tensors(0, "reference"))[1] == 1


def test_a_nan_in_a_row_that_is_not_used_reaches_nothing(at_any_size):
    function, (x, w, other) = with_gradients(ROW_BY_ROW[:3], SLICES[0]), tensors(0, "reference")
    spoilt = np.where(np.arange(8)[:, None] == 5, np.nan, x.numpy())
    results, _ = narrowed(function, [ln.tensor(spoilt, ln.float64, "reference", requires_grad=True), w, other])
    for got, wanted in zip(results, function(x, w, other), strict=True):
        assert_close(got, wanted, tolerance=1e-11)


def test_zeros_that_are_no_gradient_still_spread_a_nan(at_any_size):
    def function(x, w, other):
        padded = ln.zeros_like(x)
        padded[:, :1] = w[:, None]
        return [padded @ (w * np.nan) + other[:1]]

    assert np.isnan(narrowed(function, tensors(0, "reference"))[0][0].numpy()).all()


def test_a_slice_that_is_padded_again_is_no_gradient(at_any_size):
    def function(x, w, other):
        padded = ln.zeros_like(x)
        padded[:, :1] = x[:, :1]
        return [(padded / abs(padded).sum(-1, keepdims=True)) @ w]

    (result,), _ = narrowed(function, tensors(0, "reference"))
    assert np.isfinite(result.numpy()[:, 0]).all()
    assert np.isnan(result.numpy()[:, 1:]).all()  # 0 / 0


def test_padding_of_a_tangent_is_a_gradient(at_any_size):
    def function(x, w, tangent):
        padded = ln.zeros_like(x)
        padded[:, :1] = tangent[:, :1]
        return [(x @ w)[:, :1], padded @ w.T]

    assert narrowed(function, tensors(0, "reference"), first_tangent=2)[1] == 1 / 8


@pytest.mark.parametrize("autocast", [False, True], ids=["float32", "autocast"])
def test_a_classifier_with_dropout_trains_as_it_does_eagerly(autocast, at_any_size):
    def losses(wrap):
        ln.seed(0)
        block = nn.TransformerBlock(2, 32, dropout=0.2, activation="gelu", batch_first=True)
        block(ln.zeros((1, 1, 16)))
        optimizer = ln.optim.SGD(block, lr=0.01)

        @wrap
        def step(x):
            with ln.autocast(enabled=autocast):
                loss = (block(x)[:, 0] - x[:, 1]).square().sum()
            optimizer.minimize(loss)
            return loss

        rng = np.random.default_rng(0)
        return [step(ln.tensor(rng.standard_normal((3, length, 16), np.float32))).item() for length in (9, 9, 9)]

    assert losses(ln.compile) == pytest.approx(losses(lambda step: step), rel=2e-2 if autocast else 1e-5)
