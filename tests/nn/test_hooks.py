"""Forward hooks, eager and compiled."""

import copy

import numpy as np
import pytest
from support.compare import assert_close
from support.training import drawn

import lionet as ln
from lionet import nn, optim

pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("error::lionet.RecompileWarning")]

X = drawn(2, 3).astype(np.float32)


class Shift(nn.Layer):
    def forward(self, x, by=0):
        return x + by


@pytest.mark.parametrize("wrap", [lambda layer: layer, ln.compile])
def test_hooks_apply_in_order_until_they_are_removed(wrap):
    net = nn.Sequential(Shift())
    run = wrap(net)
    assert_close(run(X), X, tolerance=0)
    double = net[0].register_forward_hook(lambda layer, inputs, y: y * 2)
    assert_close(run(X), X * 2, tolerance=0)
    with net[0].register_forward_hook(lambda layer, inputs, y: y + inputs[0] + 1, prepend=True):
        with net[0].register_forward_pre_hook(lambda layer, inputs: -inputs[0]):
            assert_close(run(X), (1 - 2 * X) * 2, tolerance=1e-6)
        assert_close(run(X), (1 + 2 * X) * 2, tolerance=1e-6)
    double.remove()
    double.remove()
    assert_close(run(X), X, tolerance=0)


def test_keyword_arguments():
    layer, seen = Shift(), []
    layer.register_forward_pre_hook(lambda _, inputs, options: (inputs, {"by": 2 * options["by"]}), with_kwargs=True)
    layer.register_forward_hook(lambda _, inputs, options, y: seen.append(options), with_kwargs=True)
    assert_close(layer(X, by=1), X + 2, tolerance=0)
    assert seen == [{"by": 2}]


def test_a_pre_hook_decides_the_size_of_a_lazy_layer():
    layer = nn.Linear(1)
    layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :2])
    layer(X)
    assert layer.weight.shape == (1, 2)


def test_what_a_hook_reads_is_guarded():
    layer, settings = Shift(), {"scale": 2}
    layer.register_forward_hook(lambda _, inputs, y: y * settings["scale"])
    compiled = ln.compile(layer)
    for settings["scale"] in [2] * 10 + [3]:
        assert_close(compiled(X), X * settings["scale"], tolerance=0)


def test_features_and_their_gradients_within_a_compiled_function():
    net = nn.Sequential(nn.Linear(4), nn.Tanh(), nn.Linear(1))

    @ln.compile
    def explain(x):
        kept = []
        with net[1].register_forward_hook(lambda _, inputs, y: kept.append(y)):
            score = net(x).sum()
        return kept[0], ln.grad(score, kept[0])

    for scale in range(10):  # which would warn if each call were captured
        features, slopes = explain(X * scale)
        assert_close(features, net[:2](X * scale).numpy(), tolerance=1e-6)
        assert_close(slopes, net[2].weight.numpy().repeat(2, 0), tolerance=1e-6)


def test_a_hook_that_leaks_a_captured_tensor_raises():
    layer, kept = Shift(), []
    layer.register_forward_hook(lambda _, inputs, y: kept.append(y))
    with pytest.raises(ln.CaptureError, match="kept"):
        ln.compile(layer)(X)


def test_a_hook_can_write_to_state_in_a_compiled_step():
    net, total = nn.Sequential(Shift(), nn.Linear(1)), nn.State(ln.zeros(()))

    def count(layer, inputs, y):
        total.assign(total + y.sum())

    net[0].register_forward_hook(count)
    sgd = optim.SGD(net)
    step = ln.compile(lambda x: sgd.minimize(net(x).sum()))
    for _ in range(3):
        step(X)
    assert_close(total, 3 * X.sum(), tolerance=1e-5)


def test_hooks_are_copied_but_are_no_state():
    class Hook(nn.Linear):
        def forward(self, *_):
            return None

    layer = Shift()
    layer.register_forward_hook(Hook(1))
    assert layer.sublayers() == {}
    layer = Shift()
    with layer.register_forward_hook(lambda _, inputs, y: -y):
        twin = copy.deepcopy(layer)
    assert_close(twin(X), -layer(X).numpy(), tolerance=0)


def test_mistakes():
    with pytest.raises(ln.DTypeError, match="a hook is a function"):
        Shift().register_forward_hook(None)
    layer = Shift()
    layer.register_forward_pre_hook(lambda _, inputs, options: inputs, with_kwargs=True)
    with pytest.raises(ln.DTypeError, match=r"\(inputs, options\)"):
        layer(X)
