import numpy as np
import pytest

import lionet as ln
from lionet import losses, nn, optim
from lionet._optim import loss_scaling

pytestmark = pytest.mark.filterwarnings("error::lionet.RecompileWarning")

HALVES = ["float16", "bfloat16"]


def total(output, _):
    return output.sum()


@pytest.mark.parametrize("precision", HALVES)
def test_activations_are_half_and_the_run_follows_float32(precision):
    def run(precision):
        def checked(x):
            if model.training and x.dtype != precision:
                raise TypeError(x.dtype)
            return x

        ln.seed(0)
        model = nn.Sequential(nn.Conv2d(4, 3), nn.BatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.Linear(2), checked)
        x = np.random.default_rng(0).random((8, 1, 5, 5), np.float32)
        history = ln.fit(model, (x, np.arange(8) % 2), optimizer="sgd", lr=0.02, precision=precision, verbose=False)
        assert {tensor.dtype for tensor in model.state_dict().values()} == {ln.float32}
        return [epoch.loss for epoch in history]

    half, full = run(precision), run("float32")
    assert half != full
    assert half == pytest.approx(full, rel=0.02)
    assert half[-1] < 0.7 * half[0]


@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("precision", HALVES)
def test_steps_below_half_precisions_resolution_add_up(precision, graph):
    model = nn.Linear(1, bias=False)
    model.load_state_dict({"weight": [[1.0]]})
    sgd, pairs = optim.SGD(model, lr=2.0**-16), (np.ones((1, 1)), np.ones(1))
    ln.fit(model, pairs, epochs=5, optimizer=sgd, loss=total, precision=precision, graph=graph, verbose=False)
    assert model.weight.item() == 1 - 5 * 2.0**-16


def test_scaling_keeps_a_gradient_that_float16_would_lose():
    model = nn.Linear(1, bias=False)
    model.load_state_dict({"weight": [[1.0]]})
    sgd, pairs = optim.SGD(model, lr=2.0**28), (np.ones((1, 1)), np.ones(1))
    ln.fit(model, pairs, epochs=1, optimizer=sgd, loss=lambda y, _: y.sum() * 2.0**-30, precision="float16")
    assert model.weight.item() == 0.75


def test_an_overflow_skips_the_step_within_one_graph(device, monkeypatch, capsys):
    monkeypatch.setattr(loss_scaling, "GROWTH_INTERVAL", 2)
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    weight = nn.Parameter(ln.ones(3))
    adam, scaler = optim.Adam(weight), loss_scaling.LossScaler()

    @ln.compile
    def step(x):
        scaler.minimize(adam, (weight.astype(ln.float16) * x.astype(ln.float16)).astype(ln.float32).sum())

    def snapshot():
        return [tensor.tolist() for tensor in (weight, *adam.state_dict().values())]

    scales = []
    for size, is_skipped in [(1, False), (100, True), (1, False), (1, False)]:
        before = snapshot()
        step(np.float32([1, size, 1]))
        assert (snapshot() == before) == is_skipped
        scales.append(scaler.scale.item())
    assert (scales, adam.steps) == ([2**14, 2**13, 2**13, 2**14], 3)
    assert capsys.readouterr().err.count("capturing") == 1


def test_gradients_that_overflow_at_every_loss_scale_stop_the_run():
    def steep(output, target):
        return losses.mse(output, target) + (output * 0).sum().sqrt()

    with pytest.raises(ln.GradientError, match="not finite at any loss scale at step 25 "):
        ln.fit(nn.Linear(1), (np.ones((40, 1)), np.ones((40, 1))), batch_size=1, loss=steep, precision="float16")


@pytest.mark.usefixtures("reference")
def test_the_loss_gets_each_of_several_outputs_in_float32():
    seen = set()

    def loss(outputs, y):
        mean, others = outputs
        seen.update([mean.dtype, others["spread"].dtype])
        return (mean - y).square().mean() + others["spread"].exp().mean()

    model = nn.Sequential(nn.Linear(2), lambda y: (y[:, 0], {"spread": y[:, 1]}))
    pairs = np.ones((4, 3), np.float32), np.ones(4, np.float32)
    ln.fit(model, pairs, epochs=1, loss=loss, precision="bfloat16", graph=False, verbose=False)
    assert seen == {ln.float32}
