"""Each optimiser's trajectory, against the published formulas and against PyTorch."""

from collections import defaultdict

import numpy as np
import pytest
from support.training import assert_close, assert_same_state, drawn, exact

import lionet as ln
from lionet import nn, optim

pytestmark = pytest.mark.usefixtures("device")


def sgd(w, g, s, t, lr, momentum=0, dampening=0, nesterov=False):
    s["v"] = g if t == 1 else momentum * s["v"] + (1 - dampening) * g
    return w - lr * (g + momentum * s["v"] if nesterov else s["v"])


def adam(w, g, s, t, lr, betas=(0.9, 0.999), eps=1e-8):
    s["m"] += (1 - betas[0]) * (g - s["m"])
    s["v"] += (1 - betas[1]) * (g**2 - s["v"])
    return w - lr * s["m"] / (1 - betas[0] ** t) / (np.sqrt(s["v"] / (1 - betas[1] ** t)) + eps)


def adamw(w, g, s, t, lr):
    return adam(w * (1 - lr * 0.01), g, s, t, lr)


def adamax(w, g, s, t, lr):
    s["m"], s["u"] = 0.9 * s["m"] + 0.1 * g, np.maximum(0.999 * s["u"], abs(g) + 1e-8)
    return w - lr / (1 - 0.9**t) * s["m"] / s["u"]


def adagrad(w, g, s, t, lr):
    s["sum"] += g**2
    return w - lr * g / (np.sqrt(s["sum"]) + 1e-10)


def rmsprop(w, g, s, t, lr, momentum=0, centered=False):
    s["v"], s["m"] = 0.99 * s["v"] + 0.01 * g**2, 0.99 * s["m"] + 0.01 * g
    s["b"] = momentum * s["b"] + g / (np.sqrt(s["v"] - centered * s["m"] ** 2) + 1e-8)
    return w - lr * s["b"]


def adadelta(w, g, s, t, lr):
    s["v"] = 0.9 * s["v"] + 0.1 * g**2
    move = np.sqrt(s["u"] + 1e-6) / np.sqrt(s["v"] + 1e-6) * g
    s["u"] = 0.9 * s["u"] + 0.1 * move**2
    return w - lr * move


CASES = [
    (optim.SGD, sgd, {}),
    (optim.SGD, sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    (optim.SGD, sgd, {"momentum": 0.8, "nesterov": True}),
    (optim.Adam, adam, {}),
    (optim.Adam, adam, {"betas": (0.0, 0.9), "eps": 0.1, "weight_decay": 0.1}),
    (optim.AdamW, adamw, {}),
    (optim.Adamax, adamax, {"weight_decay": 0.1}),
    (optim.AdaGrad, adagrad, {"weight_decay": 0.1}),
    (optim.RMSProp, rmsprop, {}),
    (optim.RMSProp, rmsprop, {"momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    (optim.AdaDelta, adadelta, {"weight_decay": 0.1}),
]
START = {"a": drawn(3, 7), "b": drawn(3, 7, seed=1), "c": drawn(3, 7, seed=2)}
REACHED = ["ab", "ab", "a", "abc", "bc", "ab", "abc"]  # at each step; the loss is the sum of their sines


def trainer(cls, settings, wrap=lambda function: function, start=START):
    weights = {name: nn.Parameter(exact(value)) for name, value in start.items()}
    optimizer = cls(weights, **settings)
    return weights, optimizer, wrap(lambda names: optimizer.minimize(sum(ln.sin(weights[n]).sum() for n in names)))


@pytest.mark.parametrize(("cls", "formula", "settings"), CASES)
class TestOptimizer:
    @pytest.mark.parametrize("wrap", [lambda function: function, ln.compile], ids=["eager", "compiled"])
    def test_trajectory_with_skipped_steps(self, cls, formula, settings, wrap):
        weights, _, step = trainer(cls, {"lr": 0.1, **settings}, wrap)
        wanted, slots, counts = dict(START), defaultdict(lambda: defaultdict(float)), defaultdict(int)
        settings = dict(settings)
        decay = settings.pop("weight_decay", 0)
        for names in REACHED:
            step(names)
            for name in names:
                counts[name] += 1
                w = wanted[name]
                wanted[name] = formula(w, np.cos(w) + decay * w, slots[name], counts[name], 0.1, **settings)
            for name in START:
                assert_close(weights[name], wanted[name])

    def test_defaults_and_slots_are_pytorchs(self, cls, formula, settings):
        torch = pytest.importorskip("torch")
        theirs = {name: torch.tensor(value, requires_grad=True) for name, value in START.items()}
        kinds = {name.lower(): kind for name, kind in vars(torch.optim).items() if isinstance(kind, type)}
        peer = kinds[cls.__name__.lower()](theirs.values(), **settings)
        weights, optimizer, step = trainer(cls, settings)
        for names in REACHED:
            step(names)
            peer.zero_grad()
            sum(theirs[name].sin().sum() for name in names).backward()
            peer.step()
        for name, weight in theirs.items():
            assert_close(weights[name], weight.detach().numpy())
            for slot, value in peer.state[weight].items():
                assert_close(optimizer.state_dict()[f"{name}.{slot}"], value.numpy())

    def test_resuming_gives_the_same_bits(self, cls, formula, settings):
        settings = {"lr": optim.ExponentialDecay(0.1, 0.9), **settings}
        weights, optimizer, step = trainer(cls, settings)
        for names in REACHED[:3]:
            step(names)
        new_weights, resumed, new_step = trainer(cls, settings, start=weights)
        resumed.load_state_dict({key: value.numpy() for key, value in optimizer.state_dict().items()})
        for names in REACHED[3:]:
            step(names)
            new_step(names)
        assert_same_state(new_weights, weights)
        assert_same_state(resumed.state_dict(), optimizer.state_dict())


@pytest.mark.parametrize("dtype", [ln.float16, ln.bfloat16])
def test_half_precision_parameters_keep_float32_moments(dtype):
    weight = nn.Parameter(ln.ones(3, dtype))
    optimizer = optim.Adam(weight, lr=0.25)
    optimizer.apply([ln.full(3, 2.0**-14, dtype)])  # whose square is 0 in float16
    assert (weight.dtype, weight.tolist()) == (dtype, [0.75] * 3)
    assert optimizer.state_dict()["0.exp_avg_sq"].dtype == ln.float32


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (optim.SGD, {"lr": -1}, "negative"),
        (optim.SGD, {"lr": np.nan}, "finite"),
        (optim.SGD, {"nesterov": True}, "momentum"),
        (optim.SGD, {"clip_norm": 0}, "clip_norm"),
        (optim.Adam, {"betas": (0.9, 1)}, "less than 1"),
        (optim.Adam, {"betas": 0.9}, "pair"),
    ],
)
def test_bad_settings_are_named(cls, settings, message):
    with pytest.raises(ln.ArgumentError, match=message):
        cls(nn.Linear(1), **settings)
