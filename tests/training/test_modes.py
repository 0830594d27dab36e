"""`fit` leaves a part that was put in eval mode there, and trains all the rest."""

import copy

import numpy as np
import pytest
from support.training import assert_close, drawn

import lionet as ln
from lionet import nn

pytestmark = pytest.mark.usefixtures("reference")

X, Y = drawn(8, 4).astype(np.float32), np.arange(8) % 2


def network():
    net = nn.Sequential(nn.BatchNorm1d(), nn.Sequential(nn.BatchNorm1d(), nn.Dropout(0)), nn.Linear(2))
    nn.summary(net, X)
    return net


def fit(net):
    """Whether each batch norm's statistics have moved."""
    norms = [layer for layer in net.sublayers().values() if isinstance(layer, nn.BatchNorm1d)]
    before = [norm.running_var.numpy() for norm in norms]
    ln.fit(net, (X, Y), (X, Y), epochs=2, lr=0, graph=False, verbose=False)
    assert not any(layer.training for layer in (net, *net.sublayers().values()))
    return [not np.array_equal(norm.running_var, old) for norm, old in zip(norms, before, strict=True)]


HOLDS = {
    "frozen": lambda net: net[0].freeze().eval(),
    "eval": lambda net: net[0].eval(),
    "train(False)": lambda net: net[0].train(False),
    "assigned": lambda net: setattr(net[0], "training", False),
    "a slice": lambda net: net[:1].eval(),
}


@pytest.mark.parametrize("hold", HOLDS)
@pytest.mark.parametrize("earlier", [lambda net: None, fit, nn.Layer.eval], ids=["new", "trained", "in eval mode"])
def test_a_batch_norm_in_eval_mode_keeps_its_statistics_in_every_fit(earlier, hold):
    net = network()
    earlier(net)
    HOLDS[hold](net)
    assert fit(net) == fit(net) == fit(net.eval()) == fit(copy.deepcopy(net)) == [False, True]
    assert fit(net.train()) == [True, True]


def test_the_other_statistics_follow_the_data():
    net = network()
    net[1].eval()
    fit(net), fit(net)
    assert_close(net[0].running_mean, (1 - 0.9**4) * X.mean(0), 1e-6)


def test_a_part_of_a_held_part_may_train():
    net = network()
    net[1].eval()[0].train()
    assert fit(net) == fit(net) == [True, True]


def test_freezing_stops_the_statistics_only_of_a_batch_norm_in_eval_mode():
    net = network()
    net[0].freeze()
    assert fit(net) == fit(net) == [True, True]
    net[1].freeze()
    assert fit(net) == fit(net) == [True, False]
    assert fit(net.unfreeze()) == [True, True]


def test_a_trained_model_trains_on_as_a_part_of_another():
    net = network()
    fit(net)
    assert fit(nn.Sequential(net, nn.Linear(2))) == [True, True]


def test_a_part_from_a_larger_model_stays_held():
    larger = nn.Sequential(network(), network()).eval()
    net = nn.Sequential(larger[0][0], nn.Linear(2))
    assert fit(net) == fit(net.eval()) == [False]


def test_a_part_is_held_in_a_model_that_has_grown_since_its_eval():
    net = nn.Sequential(nn.BatchNorm1d()).eval()
    nn.summary(net, X)
    net.append(network().eval())
    assert fit(net) == fit(net.eval()) == [True, False, False]


def test_a_part_is_held_that_was_made_after_the_models_eval():
    class Late(nn.Layer):
        def initialize(self, x):
            self.body = nn.Sequential(nn.BatchNorm1d(), nn.BatchNorm1d(), nn.Linear(2))

        def forward(self, x):
            return self.body(x)

    net = Late().eval()
    net(X)
    net.body[0].eval()
    assert fit(net) == fit(net) == [False, True]


def test_a_layer_with_a_train_of_its_own_is_switched_through_it():
    class Switch(nn.Sequential):
        def train(self, mode=True):
            self.is_on = mode
            for layer in self:
                layer.train(mode)
            return super().train(mode)

        def forward(self, x):
            assert self.is_on == self.training
            return super().forward(x)

    for net in (Switch(*network()).train(), nn.Sequential(Switch(*network())).train()):
        assert fit(net) == fit(net.eval()) == [True, True]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_layers_that_are_made_late_get_their_own_mode_or_the_models(precision):
    class Late(nn.Layer):
        def initialize(self, x):
            self.held, self.free, self.head = nn.BatchNorm1d().eval(), nn.BatchNorm1d(), nn.Linear(2)

        def forward(self, x):
            return self.head(self.free(self.held(x)))

    net = Late()
    ln.fit(net, (X, Y), epochs=1, precision=precision, verbose=False)
    assert not net.held.running_mean.numpy().any()
    assert fit(net) == [False, True]


def test_each_mode_is_captured_once(capsys):
    net = network()
    compiled = ln.compile(lambda x: print("captured") or net(x))
    for switch in [net.eval, net.eval, net[0].eval, net.train] * 2:
        switch()
        compiled(X)
    assert capsys.readouterr().out.count("captured") == 2


def test_an_export_between_two_fits_holds_nothing(tmp_path):
    pytest.importorskip("onnx")
    net = network()
    net[0].eval()
    fit(net)
    ln.onnx.export(net, X, tmp_path / "net.onnx")
    assert fit(net) == [False, True]
