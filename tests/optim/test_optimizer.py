import copy
import signal

import numpy as np
import pytest
from support.training import assert_close, assert_same_state, drawn, exact

import lionet as ln
from lionet import nn, optim

X = drawn(4, 3).astype(np.float32)


def pair(**settings):
    weights = {"a": nn.Parameter(exact([1.0])), "b": nn.Parameter(exact([1.0]))}
    return weights["a"], weights["b"], optim.SGD(weights, **{"lr": 1, **settings})


def two_layers():
    return nn.Sequential(nn.Linear(3), nn.Linear(2))


@pytest.mark.parametrize(
    ("given", "first_name"),
    [
        (lambda net: net, "0.weight"),
        (lambda net: net.parameters(), "0.weight"),
        (ln.compile, "0.weight"),
        (lambda net: [net[0], net], "0.weight"),
        (lambda net: {"body": net[0], "head": (net[1],)}, "body.weight"),
    ],
)
def test_parameters_are_found_when_they_exist_and_updated_once(given, first_name):
    net = two_layers()
    optimizer = optim.SGD(given(net), lr=0.5)
    gradients, before = ln.grad(net(X).sum(), net.parameters()), net.state_dict()
    optimizer.minimize(net(X).sum())
    assert_same_state(net.state_dict(), {name: before[name] - 0.5 * gradients[name] for name in before}, 1e-6)
    assert next(iter(optimizer.parameters())) == first_name


def test_a_subset_of_the_parameters_can_be_trained():
    net = two_layers()
    net(X)
    chosen = net.parameters()
    del chosen["0.weight"]
    assert list(optim.SGD(chosen).parameters()) == ["0.bias", "1.weight", "1.bias"]


def test_a_plain_tensor_can_be_trained():
    x, weight = ln.tensor(1.0, requires_grad=True), nn.Parameter(1.0)
    optimizer = optim.SGD(iter([x, weight]), lr=0.25)
    step = ln.compile(lambda: optimizer.minimize(x * x + weight))
    step()
    step()
    assert [value.item() for value in optimizer.parameters().values()] == [0.25, 0.5]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([], ln.ArgumentError, "pass the layer itself"),
        (np.ones(2), ln.DTypeError, "layers and parameters"),
        (["weight"], ln.DTypeError, "layers and parameters"),
    ],
)
def test_what_cannot_be_trained_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        optim.SGD(given)


def test_a_state_dict_cannot_be_trained():
    net = two_layers()
    net(X)
    with pytest.raises(ln.ArgumentError, match=r"0\.weight cannot be trained"):
        optim.SGD(net.state_dict())


def test_frozen_and_unreached_parameters_do_not_even_decay():
    a, b, optimizer = pair(weight_decay=0.5)
    optimizer.minimize(a.sum())
    b.requires_grad = False
    optimizer.minimize((a + b).sum())
    assert (a.item(), b.item()) == (-1.25, 1)
    with pytest.raises(ln.GradientError, match="none of this optimiser's 1 trainable"):
        optimizer.minimize(two_layers()(X).sum())
    assert optimizer.steps == 2


def test_apply_takes_names_parameters_or_a_list():
    a, b, optimizer = pair()
    optimizer.apply({"a": [1]})
    optimizer.apply({b: np.array([10.0])})
    optimizer.apply([None, ln.tensor([100.0])])
    assert (a.item(), b.item()) == (0, -109)


@pytest.mark.parametrize(
    ("grads", "error", "message"),
    [
        ({"a": [1.0], "b": 1.0}, ln.ShapeError, r"b has shape \(1,\), but its gradient has \(\)"),
        ({"a": [1.0], "c": [1.0]}, ln.ArgumentError, "'c'"),
        ([[1.0]], ln.ArgumentError, "1 gradients for 2"),
        ({}, ln.GradientError, "no gradient"),
    ],
)
def test_a_failed_update_changes_nothing(grads, error, message):
    a, _, optimizer = pair(momentum=0.9)
    before = optimizer.state_dict()
    with pytest.raises(error, match=message):
        optimizer.apply(grads)
    assert a.item() == 1
    assert_same_state(optimizer.state_dict(), before)


def test_an_error_at_a_later_parameter_leaves_the_earlier_ones_unchanged():
    a, b, optimizer = pair()
    b.lr_mult = -1
    with pytest.raises(ln.ArgumentError, match="lr_mult"):
        optimizer.minimize((a + b).sum())
    assert (a.item(), optimizer.steps) == (1, 0)


def test_ctrl_c_waits_until_the_update_is_complete(monkeypatch):
    a, b, optimizer = pair()

    def rebind_and_interrupt(self, other):
        ln.Tensor._rebind(self, other)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("lionet.optim._optimizer.rebind", rebind_and_interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            optimizer.minimize((a + b).sum())
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (a.item(), b.item(), optimizer.steps) == (0, 0, 1)


def test_multipliers():
    a, b, optimizer = pair(weight_decay=0.5)
    a.lr_mult, b.decay_mult = 2, 0
    optimizer.minimize((a + b).sum())
    assert (a.item(), b.item()) == (-2, 0)
    weight = nn.Parameter(exact(1.0), lr_mult=0.5, decay_mult=4)
    optim.AdamW(weight, lr=0.1, weight_decay=1).apply([0.0])
    assert_close(weight, 0.8)


@pytest.mark.parametrize(
    ("settings", "scale", "moves"),
    [
        ({"clip_norm": 1}, 1, (0.6, -0.8)),
        ({"clip_norm": 10}, 1, (3, -4)),
        ({"clip_norm": 1}, 1e30, (0.6, -0.8)),
        ({"clip_value": 3.5}, 1, (3, -3.5)),
        ({"clip_norm": 1, "clip_value": 0.7, "weight_decay": 2}, 1, (2.6, 1.3)),
    ],
)
def test_clipping(settings, scale, moves):
    weights = [nn.Parameter(1.0), nn.Parameter(1.0)]
    optim.SGD(weights, lr=1, **settings).apply([3 * scale, -4 * scale])
    assert_close([1 - weight.item() for weight in weights], moves, 1e-6)


def test_moments_follow_a_layer_that_is_converted():
    net = two_layers()
    optimizer = optim.Adam(net)
    optimizer.minimize(net(X).sum())
    optimizer.minimize(net.to("reference", ln.float64)(X).sum())
    state = optimizer.state_dict()
    assert (state["0.weight.exp_avg"].dtype, state["0.weight.step"].item()) == (ln.float64, 2)
    assert all(value.device == "reference" for value in state.values())


def test_a_new_head_starts_afresh():
    net = two_layers()
    optimizer = optim.Adam(net)
    optimizer.minimize(net(X).sum())
    net[1] = nn.Linear(5)
    optimizer.minimize(net(X).sum())
    assert [optimizer.state_dict()[f"{place}.bias.step"].item() for place in (0, 1)] == [2, 1]


def test_a_copy_trains_independently():
    net = two_layers()
    optimizer = optim.Adam(net)
    optimizer.minimize(net(X).square().sum())
    twin, twin_optimizer = copy.deepcopy((net, optimizer))
    optimizer.minimize(net(X).square().sum())
    twin_optimizer.minimize(twin(X).square().sum())
    assert_same_state(twin.state_dict(), net.state_dict())


class TestLoading:
    @pytest.fixture
    def state(self):
        net = two_layers()
        optimizer = optim.Adam(net, lr=0.3)
        optimizer.minimize(net(X).sum())
        return optimizer.state_dict()

    def test_before_the_parameters_exist(self, state):
        optimizer = optim.Adam(two_layers())
        optimizer.load_state_dict(state)
        assert_same_state(optimizer.state_dict(), state)
        assert (optimizer.lr, optimizer.steps) == (0.3, 1)

    def test_the_state_of_another_optimiser_or_layer_is_refused(self, state):
        optimizer = optim.SGD(two_layers(), lr=1, momentum=0.9)
        with pytest.raises(ln.ArgumentError, match=r"missing keys: 0.weight.momentum_buffer.*\n.*0.weight.exp_avg"):
            optimizer.load_state_dict(state)
        assert (optimizer.lr, optimizer.steps) == (1, 0)
        with pytest.raises(ln.ArgumentError, match=r"unexpected keys: 1\.weight"):
            optim.Adam(two_layers()[:1]).load_state_dict(state)

    @pytest.mark.parametrize("number", [-1, np.nan])
    @pytest.mark.parametrize("key", ["lr", "step", "0.weight.step"])
    def test_a_count_or_a_rate_that_cannot_be_is_refused(self, state, key, number):
        with pytest.raises(ln.ArgumentError, match=f"^{key} "):
            optim.Adam(two_layers()).load_state_dict(state | {key: number})

    def test_shapes_are_checked_when_the_parameters_exist(self, state):
        net = two_layers()
        optimizer = optim.Adam(net)
        optimizer.load_state_dict(state)
        with pytest.raises(ln.ShapeError, match=r"0.weight.exp_avg has shape \(3, 3\) where \(3, 1\)"):
            optimizer.minimize(net(X[:, :1]).sum())
