"""Whole training steps: compiled ones do what eager ones do, whatever is changed between them."""

import numpy as np
import pytest
from support.training import assert_close, assert_same_state, counted, drawn, exact

import lionet as ln
from lionet import losses, metrics, nn, optim

pytestmark = pytest.mark.usefixtures("device")


class Run:
    """A small network with a layer that is used twice, in float64 so that a comparison can be tight."""

    def __init__(self, compiled, cls=optim.SGD, dropout=0.25, **settings):
        ln.seed(1)
        shared = nn.Linear(6)
        features = [nn.Conv2d(3, 3, padding=1, bias=False), nn.BatchNorm2d(), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
        head = [nn.Linear(6), nn.Dropout(dropout), shared, nn.Tanh(), shared]
        self.net = net = nn.Sequential(*features, *head)
        self.optimizer = optimizer = cls(net, **(settings or {"lr": 0.1, "momentum": 0.9}))

        def step(x, y):
            logits = net(x)
            loss = losses.cross_entropy(logits, y)
            optimizer.minimize(loss)
            return loss, metrics.accuracy(logits, y)

        self.step, self.captures = counted(step) if compiled else (step, None)
        self.predict = ln.compile(net) if compiled else net
        self.losses = []

    def train(self, steps, size=8):
        for _ in range(steps):
            loss, self.accuracy = self.step(exact(drawn(size, 1, 4, 4)), np.arange(size) % 6)
            self.losses.append(loss.item())
        return self

    def state(self):
        return self.net.state_dict() | self.optimizer.state_dict()


def evaluate(run):
    run.net.eval()
    with ln.no_grad():
        run.losses.append(run.predict(exact(drawn(8, 1, 4, 4))).sum().item())
    run.net.train()


CHANGES = {  # and the captures that each may cost
    "nothing": (lambda run: None, 0),
    "rate": (lambda run: setattr(run.optimizer, "lr", 0.3), 0),
    "weights": (lambda run: run.net.load_state_dict({"7.bias": np.ones(6)}, strict=False), 0),
    "evaluation": (evaluate, 0),
    "shorter batch": (lambda run: run.train(1, size=3), 1),
    "momentum": (lambda run: setattr(run.optimizer, "momentum", 0.5), 1),
    "decay": (lambda run: setattr(run.optimizer, "weight_decay", 0.1), 1),
    "clipping": (lambda run: setattr(run.optimizer, "clip_norm", 0.1), 1),
    "multiplier": (lambda run: setattr(run.net[0].weight, "lr_mult", 3), 1),
    "dropout": (lambda run: setattr(run.net[6], "p", 0.5), 1),
    "mode": (lambda run: run.net.eval(), 1),
    "frozen layer": (lambda run: run.net[0].freeze(), 1),
    "frozen for a while": (lambda run: (run.net[0].freeze(), run.train(2), run.net.unfreeze()), 2),
    "new head": (lambda run: run.net.append(nn.Linear(7)), 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_capture_applies_at_the_next_step(name):
    change, cost = CHANGES[name]
    runs = []
    for compiled in (False, True):
        runs.append(Run(compiled).train(2))
        change(runs[-1])
        runs[-1].train(3)
    eager, graph = runs
    assert_close(graph.losses, eager.losses)
    assert_same_state(graph.state(), eager.state(), 1e-10)
    assert graph.captures() == 1 + cost


def test_it_learns():
    run = Run(True, optim.AdamW, dropout=0, lr=optim.Warmup(optim.CosineDecay(0.05, 60), 5), clip_norm=1).train(60)
    assert (run.accuracy.item(), run.captures()) == (1, 1)
    assert run.losses[-1] < run.losses[0] / 10


def test_masks_are_fresh_at_every_replay():
    run = Run(True, lr=0).train(5)
    assert (len(set(run.losses)), run.captures()) == (5, 1)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_bad_label_changes_no_state(steps_before):
    undisturbed = Run(True, optim.Adam, lr=0.01).train(4)
    run = Run(True, optim.Adam, lr=0.01).train(steps_before)
    with pytest.raises(ln.BoundsError, match="label 6 at position 6"):
        run.step(exact(drawn(8, 1, 4, 4)), np.arange(8))
    assert_same_state(run.train(4 - steps_before).state(), undisturbed.state())


def test_a_new_network_resumes_bit_for_bit_with_one_capture():
    settings = {"cls": optim.Adam, "dropout": 0, "lr": optim.CosineDecay(0.01, 9)}
    first, second = Run(True, **settings).train(3), Run(True, **settings)
    second.net.load_state_dict(first.net.state_dict())
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    assert_same_state(second.train(3).state(), first.train(3).state())
    assert second.captures() == 1


def test_going_back_to_a_saved_state_reaches_a_captured_step():
    run = Run(True, optim.Adam, dropout=0, lr=0.01).train(2)
    weights, moments = run.net.state_dict(), run.optimizer.state_dict()
    wanted = run.train(2).state()
    run.net.load_state_dict(weights)
    run.optimizer.load_state_dict(moments)
    assert_same_state(run.train(2).state(), wanted)


def test_two_updates_in_one_step_keep_each_parameters_count():
    def final_state(wrap):
        a, b = nn.Parameter(exact(drawn(3))), nn.Parameter(exact(drawn(3, seed=1)))
        optimizer = optim.Adam([a, b], lr=0.1)

        @wrap
        def step():
            optimizer.minimize((a * b).sum())
            optimizer.apply({a: ln.grad(a.square().sum(), a)})

        for _ in range(4):
            step()
        return {"a": a, "b": b, **optimizer.state_dict()}

    state = final_state(ln.compile)
    assert_same_state(state, final_state(lambda function: function), 1e-10)
    assert (state["0.step"].item(), state["1.step"].item()) == (8, 4)
