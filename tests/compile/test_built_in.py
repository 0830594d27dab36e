"""Lionet's own layers and optimisers are traced unobserved, but only if they cannot reach the user's code."""

import functools
import sys

import numpy as np
import pytest

import lionet as ln
from lionet import nn, optim
from lionet._engine.core import dispatch

pytestmark = pytest.mark.usefixtures("reference")

SETTINGS = {"scale": 1.0}


def scaled(x):
    return x * SETTINGS["scale"]


class Scale(nn.Layer):
    def forward(self, x):
        return scaled(x)


class ScaledParameter(nn.Parameter):
    lr_mult = property(lambda self: SETTINGS["scale"], lambda self, _: None)


class ScaledRate(optim.Schedule):
    def rate(self, step):
        return scaled(step * 0 + 1)


def block(**options):
    return nn.TransformerBlock(1, 4, dropout=0.0, **options)


def with_hook(_):
    layer = nn.ReLU()
    layer.register_forward_hook(lambda layer, inputs, output: scaled(output))
    return layer


def with_own_forward(_):
    layer = nn.ReLU()
    layer.forward = scaled
    return layer


def with_replaced_forward(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: scaled(x))
    return nn.ReLU()


def with_replaced_method(monkeypatch):
    monkeypatch.setattr(nn.TransformerBlock, "_feed_forward", lambda self, x: scaled(x.exp()))
    return block()


def with_replaced_function(monkeypatch):
    linear = nn.functional.linear
    monkeypatch.setattr(nn.functional, "linear", functools.wraps(linear)(lambda *args: scaled(linear(*args))))
    return block()


LAYERS = {
    "subclass": lambda _: Scale(),
    "activation": lambda _: block(activation=scaled),
    "wrapped activation": lambda _: block(activation=ln.custom_grad(lambda x: (scaled(x), lambda dy: dy))),
    "hook": with_hook,
    "forward of the instance": with_own_forward,
    "forward of the class": with_replaced_forward,
    "private method": with_replaced_method,
    "public function": with_replaced_function,
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_users_code_within_a_built_in_layer_is_observed(name, monkeypatch):
    net = nn.Sequential(nn.Sequential(LAYERS[name](monkeypatch)))
    x = ln.tensor(np.random.default_rng(0).standard_normal((2, 1, 3)))
    before, compiled = net(x).numpy(), ln.compile(net)
    compiled(x)
    monkeypatch.setitem(SETTINGS, "scale", 3.0)
    assert not np.allclose(net(x).numpy(), before)
    np.testing.assert_allclose(compiled(x).numpy(), net(x).numpy(), atol=1e-5)


@pytest.mark.parametrize(("kind", "lr"), [(nn.Parameter, ScaledRate()), (ScaledParameter, 1.0)])
def test_the_users_code_within_an_update_is_observed(kind, lr, monkeypatch):
    weight = kind(ln.zeros(()))
    sgd = optim.SGD(weight, lr=lr)
    step = ln.compile(lambda: sgd.minimize(weight * 1))
    step()
    step()
    monkeypatch.setitem(SETTINGS, "scale", 3.0)
    step()
    assert weight.item() == -5


def test_built_in_parts_of_the_users_model_run_without_the_hook(monkeypatch):
    class Net(nn.Layer):
        def __init__(self):
            self.block = block()

        def forward(self, x):
            return self.block(x)

    def spy(op, inputs):
        hooks[op.name] = sys.gettrace(), sys.getprofile()
        return infer(op, inputs)

    assert callable(ln.load)  # which is then a member of the package, and is observed like the user's code
    net, x, hooks, infer = Net(), ln.ones((2, 1, 3)), {}, dispatch.infer
    net(x)
    adam = optim.Adam(net, lr=optim.CosineDecay(0.1, 10))
    monkeypatch.setattr(dispatch, "infer", spy)
    ln.compile(lambda: adam.minimize(net(x).tanh().sum()))()
    assert hooks["Attention"] == hooks["Adam"] == (sys.gettrace(), sys.getprofile()) != hooks["Tanh"]
