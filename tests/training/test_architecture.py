"""A resume notices a model that differs though its weights fit, and takes one that does not."""

import dataclasses
import functools

import numpy as np
import pytest
from support import runs
from support.training import assert_same_state, drawn

import lionet as ln
from lionet import nn, optim
from lionet.nn import functional as F

pytestmark = pytest.mark.usefixtures("reference", "no_drawing")

X, Y = drawn(6, 4).astype(np.float32), np.arange(6) % 2


@dataclasses.dataclass
class Config:
    scale: float = 1.0


class Net(nn.Layer):
    def __init__(self, *, act=F.relu, scale=1.0, late=nn.ReLU, freezes=False):
        self.head, self.act, self.config = nn.Linear(2), act, Config(scale)
        self._late, self._freezes = late, freezes

    def initialize(self, x):
        self.body = nn.Sequential(nn.Linear(4), self._late())
        if self._freezes:
            self.body.freeze()

    def forward(self, x):
        return self.head(self.act(self.body(x)) * self.config.scale)


def around(*layers):
    return nn.Sequential(nn.Linear(4), *layers, nn.Linear(2))


def scaled(factor):
    return lambda x: x * factor


def fit(net, out, epochs, **options):
    return ln.fit(net, (X, Y), epochs=epochs, out=out, resume=True, graph=False, verbose=False, **options)


PAIRS = {
    "0.weight was frozen and is now trainable": lambda: [nn.Sequential(nn.Linear(4).freeze(), nn.Linear(2)), around()],
    r"parts of the model was \[0\] and is now \[0, 1\]": lambda: [
        nn.Sequential(nn.Linear(2)),
        nn.Sequential(nn.Linear(2), nn.Softmax()),
    ],
    r"parts of the model was \[0, 1, 2\] and is now \[0, 1\]": lambda: [around().append(F.tanh), around()],
    "mode of layer 1 was eval and is now train": lambda: [around(nn.BatchNorm1d().eval()), around(nn.BatchNorm1d())],
    "layer 1 was relu and is now tanh": lambda: [around(ln.relu), around(ln.tanh)],
    "layer 1 was ReLU and is now tanh": lambda: [around(nn.ReLU()), around(ln.tanh)],
    "checksum of layer 1": lambda: [around(lambda x: x.relu()), around(lambda x: x.tanh())],
    "layer 1 was {'factor': 2}": lambda: [around(scaled(2)), around(scaled(3))],
    "layer 1 was {'alpha': 1}": lambda: [around(functools.partial(F.elu, alpha=alpha)) for alpha in (1, 2)],
    "layer act was relu and is now gelu": lambda: [Net(), Net(act=F.gelu)],
    r"config\.scale was 1\.0 and is now 2\.0": lambda: [Net(), Net(scale=2.0)],
    r"body\.1 was ReLU and is now Tanh": lambda: [Net(), Net(late=nn.Tanh)],
    r"body\.0\.bias was trainable and is now frozen": lambda: [Net(), Net(freezes=True)],
}


@pytest.mark.parametrize("message", PAIRS)
def test_other_layers_settings_and_frozen_parts_are_named(tmp_path, message):
    first, second = PAIRS[message]()
    fit(first, tmp_path, 1)
    before = runs.files(tmp_path / "checkpoints"), runs.weights(tmp_path)
    with pytest.raises(ln.ArgumentError, match=f"cannot resume .*{message}"):
        fit(second, tmp_path, 2)
    assert (runs.files(tmp_path / "checkpoints"), runs.weights(tmp_path)) == before
    for is_called in (False, True):
        same, _ = PAIRS[message]()
        if is_called:
            same(X)
        assert len(fit(same, tmp_path, 2 + is_called)) == 2 + is_called


def test_an_optimiser_over_other_parameters_is_named(tmp_path):
    first, second = around(), around()
    fit(first, tmp_path, 1, optimizer=optim.SGD([first[1]]))
    with pytest.raises(ln.ArgumentError, match=r"cannot resume"):
        fit(second, tmp_path, 2, optimizer=optim.SGD([second[0]]))


def test_attributes_that_change_during_training_are_not_compared(tmp_path):
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(2)
            self.calls, self.sizes = 0, []

        def forward(self, x):
            self.calls, self.last_sum = self.calls + 1, float(x.sum())
            self.sizes.append(len(x))
            return super().forward(x)

    ln.seed(0)
    whole = Counting()
    fit(whole, tmp_path / "whole", 3, schedule="constant", batch_size=4)
    last = Counting()
    ln.seed(0)
    net = Counting()
    for epochs, model in enumerate([net, net, last], 1):
        fit(model, tmp_path / "parts", epochs, schedule="constant", batch_size=4)
    assert_same_state(last.state_dict(), whole.state_dict())
