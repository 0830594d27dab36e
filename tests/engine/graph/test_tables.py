"""Matmuls on rows of a short embedding table."""

import numpy as np
import pytest
from support.compare import assert_close

import lionet as ln

RNG = np.random.default_rng(0)
TABLE, WEIGHT = RNG.standard_normal((7, 64)), RNG.standard_normal((64, 96))
ROWS = RNG.integers(6, size=(5, 8))  # never the last
SLOPES = RNG.standard_normal((2, 4, 5, 1))
FORMS = {
    "matmul": lambda rows, weight: rows @ weight,
    "linear": lambda rows, weight: ln.nn.functional.linear(rows, weight.T),
    "two uses": lambda rows, weight: rows @ weight + rows.sum(-1, keepdims=True),
    "two products": lambda rows, weight: rows @ weight @ weight.T @ weight / 64,
    "rows joined": lambda rows, weight: rows.reshape(20, 128) @ ln.concat([weight, -weight]),
    "rows split": lambda rows, weight: rows.reshape(80, 32) @ weight[:32],
    "with itself": lambda rows, weight: rows.reshape(40, 64).T @ rows.reshape(40, 64) @ weight / 40,
    "time first": lambda rows, weight: rows.swapaxes(0, 1).reshape(40, 64) @ weight,
    "three axes turned": lambda rows, weight: rows.reshape(5, 2, 4, 64).transpose(1, 2, 0, 3) @ weight * SLOPES,
    "turned twice": lambda rows, weight: rows.swapaxes(0, 1).reshape(4, 10, 64).swapaxes(0, 1) @ weight,
    "columns first": lambda rows, weight: rows.transpose(2, 0, 1).reshape(320, 8) @ weight[:8],
    "mixed": lambda rows, weight: weight[:, :40] @ rows.reshape(40, 64),
    "batches of weights": lambda rows, weight: rows @ ln.stack([weight * number for number in range(5)]),
    "batches of mixers": lambda rows, weight: weight.T[:48, :40].reshape(3, 16, 40) @ rows.reshape(40, 64),
}


def with_gradients(form):
    def run(table, weight, rows):
        result = form(table[rows], weight)
        return result.detach(), *ln.grad(ln.sin(result / 8).sum(), [table, weight])

    return run


def tensors(table, dtype, device):
    return *(ln.tensor(x, dtype, device, requires_grad=True) for x in (table, WEIGHT)), ln.tensor(ROWS, device=device)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_values_and_gradients_ignore_a_row_that_is_not_used(form):
    table = TABLE.copy()
    table[-1] = np.nan
    run = with_gradients(form)
    expected = run(*tensors(table, ln.float64, "reference"))
    for got, wanted in zip(ln.compile(run)(*tensors(table, ln.float32, "cpu")), expected, strict=True):
        assert np.isfinite(wanted.numpy()).all()
        assert_close(got, wanted, tolerance=2e-5)


@pytest.mark.parametrize("spoilt", range(3), ids=["table", "weight", "slopes"])
def test_a_nan_reaches_only_what_depends_on_it(spoilt):
    def run(table, weight, slopes, rows):
        result = table[rows] @ weight
        return result.detach(), *ln.grad((result * slopes).sum(), [table, weight])

    arrays = table, weight, slopes = TABLE.copy(), WEIGHT.copy(), np.ones((ROWS.size, 96))
    arrays[spoilt][2, 3], rows = np.nan, ROWS.ravel()
    for_table = np.zeros_like(table)
    np.add.at(for_table, rows, slopes @ weight.T)
    results = ln.compile(run)(*(ln.tensor(x, device="cpu", requires_grad=True) for x in arrays), rows)
    for got, wanted in zip(results, (table[rows] @ weight, for_table, table[rows].T @ slopes), strict=True):
        assert_close(got, wanted, tolerance=2e-5)


@pytest.mark.parametrize("name", ["matmul", "linear", "time first", "three axes turned", "turned twice"])
def test_each_row_is_multiplied_once(name):
    profile = ln.profile(ln.compile(with_gradients(FORMS[name])), *tensors(TABLE, ln.float32, "cpu"), runs=1)
    assert [kernel.flops for kernel in profile.kernels if kernel.name == "matmul"] == [2 * 7 * 64 * 96] * 3


def test_a_recurrent_layer_that_takes_padded_batches_first():
    def run(embedding, gru, rows):
        outputs = gru(embedding(rows))[0]
        return outputs.detach(), *ln.grad(ln.sin(outputs).sum(), [embedding.weight, gru.weight_ih_l0])

    layers = ln.nn.Embedding(7, 64, padding_idx=2).to("cpu"), ln.nn.GRU(4, batch_first=True).to("cpu")
    arguments, compiled = (*layers, ln.tensor(ROWS, device="cpu")), ln.compile(run)
    for wanted, got in zip(run(*arguments), compiled(*arguments), strict=True):
        assert_close(got, wanted, tolerance=2e-5)
    flops = [kernel.flops for kernel in ln.profile(compiled, *arguments, runs=1).kernels]
    assert flops.count(2 * ROWS.size * 64 * 12) == 1  # the table's gradient, which must leave out the padding


def test_rows_in_another_order_are_not_taken_for_a_transposed_matrix():
    rows = RNG.integers(7, size=(8, 8))  # as many as the table is wide, so that the shapes would fit either way
    run = ln.compile(lambda table, weight, rows: table[rows].swapaxes(0, 1).reshape(64, 64) @ weight)
    result = run(*(ln.tensor(x, device="cpu") for x in (TABLE, WEIGHT, rows)))
    assert_close(result, TABLE[rows.T.ravel()] @ WEIGHT, tolerance=2e-5)


def test_the_gradients_of_a_very_frequent_row_keep_their_digits():
    rows = RNG.integers(7, size=200_001) * (RNG.random(200_001) < 0.02)
    weight, shares = WEIGHT[:, :4], np.bincount(rows) / rows.size / 4
    run = ln.compile(lambda table, weight, rows: ln.grad((table[rows] @ weight).mean(), [table, weight]))
    for_table, for_weight = run(*(ln.tensor(x, device="cpu", requires_grad=True) for x in (TABLE, weight)), rows)
    assert_close(for_table, np.outer(shares, weight.sum(1)), tolerance=1e-4)
    assert_close(for_weight, np.outer(shares @ TABLE, np.ones(4)), tolerance=1e-4)


def test_a_long_chain_of_matmuls():
    def chain(rows, weight):
        for _ in range(200):
            rows = rows @ np.eye(64)[::-1]
        return rows @ weight

    run = with_gradients(chain)
    expected = run(*tensors(TABLE, ln.float64, "reference"))
    for got, wanted in zip(ln.compile(run)(*tensors(TABLE, ln.float32, "cpu")), expected, strict=True):
        assert_close(got, wanted, tolerance=2e-5)
