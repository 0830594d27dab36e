import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn
from support.twins import assert_like_differences, assert_like_torch, assert_native, leaves, torch_module

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.usefixtures("reference")

X, LENGTHS = drawn(5, 3, 4), np.array([2, 5, 1])
CELLS = [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("LSTM", {}), ("GRU", {})]
DEEP = {"num_layers": 2, "bidirectional": True}


def states(name, *shape):
    return [drawn(*shape, seed=seed) for seed in range(2 if name == "LSTM" else 1)]


def packed(parts):
    return tuple(parts) if len(parts) == 2 else parts[0]


def with_state(layer, inputs):
    return layer(inputs[0], packed(inputs[1:]))


def with_lengths(layer, inputs):
    return layer(inputs[0], packed(inputs[2:]), lengths=inputs[1])


def with_packing(twin, inputs):
    tools = torch_module().nn.utils.rnn
    ys, state = twin(tools.pack_padded_sequence(*inputs[:2], enforce_sorted=False), packed(inputs[2:]))
    return tools.pad_packed_sequence(ys)[0], state


@pytest.mark.parametrize(("name", "cell"), CELLS)
@pytest.mark.parametrize("settings", [{}, {**DEEP, "batch_first": True}, {"num_layers": 3, "bias": False}])
def test_from_zeros(name, cell, settings):
    twin = getattr(torch_module().nn, name)(4, 6, **cell, **settings)
    assert_like_torch(getattr(nn, name)(6, **cell, **settings), twin, X)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_one_sequence_from_a_state(name):
    settings = {**DEEP, "batch_first": True}
    twin = getattr(torch_module().nn, name)(4, 6, **settings)
    assert_like_torch(getattr(nn, name)(6, **settings), twin, X[:, 0], *states(name, 4, 6), call=with_state)


@pytest.mark.parametrize(("name", "cell"), CELLS)
def test_lengths_act_as_packed_sequences(name, cell):
    inputs = X, LENGTHS, *states(name, 4, 3, 2)
    assert_like_differences(getattr(nn, name)(2, **cell, **DEEP), *inputs, call=with_lengths)
    twin = getattr(torch_module().nn, name)(4, 2, **cell, **DEEP)
    assert_like_torch(getattr(nn, name)(2, **cell, **DEEP), twin, *inputs, call=with_lengths, their_call=with_packing)


@pytest.mark.parametrize("settings", [DEEP, {"bias": False}])
def test_an_lstm_with_a_projection(settings):
    torch, count = torch_module(), 4 if settings is DEEP else 1
    start = drawn(count, 3, 2), drawn(count, 3, 5)

    def pair():
        return nn.LSTM(5, proj_size=2, **settings), torch.nn.LSTM(4, 5, proj_size=2, **settings)

    assert_like_torch(*pair(), X)
    assert_like_torch(*pair(), X, *start, call=with_state)
    assert_like_torch(*pair(), X, LENGTHS, *start, call=with_lengths, their_call=with_packing)


@pytest.mark.parametrize("proj_size", [0, 1])
def test_an_empty_sequence_keeps_its_state(proj_size):
    start = drawn(4, 3, proj_size or 2), drawn(4, 3, 2, seed=1)
    ys, end = nn.LSTM(2, proj_size=proj_size, **DEEP)(X, start, lengths=[3, 0, 5])
    assert not ys.numpy()[:, 1].any()
    for last, first in zip(end, start, strict=True):
        assert_close(last[:, 1], first[:, 1])


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
def test_what_lies_past_a_length_has_no_effect_even_if_it_is_nan(name):
    layer, results = getattr(nn, name)(2, **DEEP), []
    for filler in (0, np.nan):
        x = ln.tensor(np.where(np.arange(5)[:, None, None] < LENGTHS[:, None], X, filler), requires_grad=True)
        outputs = leaves(layer(x, lengths=LENGTHS))
        results.append([*outputs, *ln.grad(sum(y.sum() for y in outputs), [x, *layer.parameters().values()])])
    for clean, dirty in zip(*results, strict=True):
        assert ln.array_equal(clean, dirty)


def test_a_sequence_can_be_fed_in_parts():
    layer = nn.LSTM(3, num_layers=2)
    whole, _ = layer(X)
    first, state = layer(X[:2])
    assert_close(ln.concat([first, layer(X[2:], state)[0]]), whole)


def test_dropout_acts_between_layers_while_training():
    layer = nn.GRU(3, num_layers=2, dropout=0.5)
    (ys, h), (_, whole) = layer(X), layer.eval()(X)
    assert ys.numpy().all() and ln.array_equal(h[0], whole[0]) and not ln.array_equal(h[1], whole[1])
    assert ln.array_equal(layer(X)[1], whole)


def test_weights_start_uniform_within_the_bound_and_have_names_beforehand():
    layer = nn.LSTM(64)
    with pytest.raises(ln.ArgumentError, match=r"missing keys: weight_hh_l0.*\n.*unexpected keys: weight_ih_l1"):
        layer.load_state_dict({"weight_ih_l0": X, "weight_ih_l1": X})
    with pytest.raises(AttributeError, match="at its first call"):
        _ = layer.weight_ih_l0
    layer(X)
    assert [abs(each).max().item() for each in layer.parameters().values()] == pytest.approx([1 / 8] * 4, 0.05)


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16])
def test_half_precision(dtype):
    layer, x = nn.LSTM(3, **DEEP), ln.tensor(X, dtype)
    halves = leaves(layer(x))
    assert {y.dtype for y in (*halves, *ln.grad(halves[0].sum(), layer.parameters()).values())} == {dtype}
    for got, wanted in zip(halves, leaves(layer.to(ln.float64)(x)), strict=True):
        assert_close(got, wanted)


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
def test_recurrent_layers_run_on_generated_kernels(name, native):
    layer = getattr(nn, name)(4, bidirectional=name == "RNN")
    assert_native(layer, X, LENGTHS, call=lambda layer, xs: layer(xs[0], lengths=xs[1]))


@pytest.mark.parametrize("length", [-1, 6])
def test_a_bad_length_changes_nothing(length, device):
    layer = nn.RNN(2)
    layer(X)
    sgd, before = optim.SGD(layer, lr=1), layer.weight_hh_l0.numpy()

    def step(x, lengths):
        sgd.minimize(layer(x, lengths=lengths)[0].sum())

    for run in (step, ln.compile(step)):
        with pytest.raises(ln.BoundsError, match=f"length {length} at position 1 .* from 0 to 5"):
            run(X, np.array([1, length, 2]))
    np.testing.assert_array_equal(layer.weight_hh_l0, before)


def called(layer):
    layer(X)
    return layer


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: nn.LSTM(4, 6), r"write LSTM\(hidden\)"),
        (lambda: nn.RNN(4, nonlinearity="gelu"), "nonlinearity"),
        (lambda: nn.Sequential(nn.GRU(2), nn.Linear(2))(X[:1]), "give a pair"),
        (lambda: nn.GRU(2)(X[:0]), "at least one step"),
        (lambda: nn.GRU(2)(X[0, 0]), "steps, batch, features"),
        (lambda: called(nn.GRU(2))(X[..., :3]), "4 features"),
        (lambda: nn.GRU(2)(X, drawn(3, 2)), r"\(layers \* directions, batch, hidden\) = \(1, 3, 2\)"),
        (lambda: nn.LSTM(2)(X, drawn(1, 3, 2)), r"a pair \(h, c\)"),
        (lambda: nn.LSTM(2)(X, lengths=[1, 2]), "a length for each"),
        (lambda: nn.LSTM(2)(X, lengths=[1.0, 2.0, 3.0]), "must be integers"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ln.LionetError, match=message):
        attempt()
