"""PyTorch idioms either work, or say what to write instead."""

import numpy as np
import pytest
from support.training import assert_close, drawn
from support.twins import torch_module

import lionet as ln
from lionet import nn, optim

pytestmark = [pytest.mark.usefixtures("reference"), pytest.mark.filterwarnings("error::RuntimeWarning")]

X = drawn(2, 3)


@pytest.fixture
def net():
    layers = nn.Sequential(nn.Linear(2), nn.BatchNorm1d())
    layers(X)
    return layers


@pytest.mark.parametrize(
    ("idiom", "advice"),
    [
        (lambda net: setattr(net[0].weight, "data", X), "assign"),
        (lambda net: setattr(net[1].running_mean, "data", X[:, 0]), "assign"),
        (lambda net: setattr(net[0].weight, "grad", X), "ln.grad"),
        (lambda net: net.register_buffer("mean", X), "nn.State"),
        (lambda net: net.named_parameters(), r"parameters\(\).items"),
        (lambda net: net.modules(), "sublayers"),
        (lambda net: optim.SGD(net).zero_grad(), "nothing to zero"),
        (lambda net: optim.SGD(net).step(), "minimize"),
        (lambda net: optim.SGD(net).param_groups, "lr_mult"),
        (lambda net: optim.SGD([{"params": net.parameters(), "lr": 0.1}]), "no parameter groups"),
        (lambda net: optim.SGD(list(net.parameters())), r"parameters\(\).values"),
        (lambda _: nn.MaxPool2d(2, 2), r"Write MaxPool2d\(kernel\)"),
        (lambda _: nn.AvgPool1d(kernel_size=2), r"Write AvgPool1d\(kernel\)"),
        (lambda _: nn.TransformerBlock(512, 8), "d_model, nhead"),
        (lambda _: nn.Sequential({"relu": nn.ReLU()}), "numbers its layers"),
        (lambda _: nn.functional.layer_norm(X, (2, 3)), "start=-2"),
    ],
)
def test_the_error_says_what_to_write(net, idiom, advice):
    with pytest.raises((AttributeError, ln.LionetError), match=advice):
        idiom(net)


def test_pytorchs_names_are_free_for_use(net):
    assert not hasattr(net, "modules")
    net.modules = [nn.Parameter(X, requires_grad=False)]
    assert net.parameters().keys() - net.parameters(trainable_only=True).keys() == {"modules.0"}


@pytest.mark.parametrize("loop", [list, lambda found: found.values(), lambda found: found.items()])
def test_a_loop_over_parameters_that_do_not_exist_yet_is_refused(loop):
    net = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2))
    net.unused = nn.Linear(2)
    optim.SGD(net.parameters())
    with pytest.raises(ln.ArgumentError, match="Sequential had not been called"):
        loop(net.parameters())
    net(np.arange(3))
    assert len(loop(net.parameters())) == 3


def test_a_layer_may_loop_over_its_parameters_as_it_makes_them():
    class Scale(nn.Layer):
        def initialize(self, x):
            self.weight = nn.Parameter(ln.zeros(3))
            for parameter in self.parameters().values():
                ln.init.constant(parameter, 2)

        def forward(self, x):
            return x * self.weight

    assert_close(Scale()(X), 2 * X, 1e-6)


def test_pytorchs_state_dict_loads_unchanged_at_full_precision():
    twin, layer = torch_module().nn.Linear(3, 2, dtype=torch_module().float64), nn.Linear(2).to(ln.float64)
    layer.load_state_dict(twin.state_dict())
    layer(X)
    assert_close(layer.weight, twin.weight.detach().numpy(), 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.AvgPool2d(2, divisor_override=1), "AvgPool2d has no argument 'divisor_override'; it takes kernel"),
        (lambda: nn.ConvTranspose2d(8, 3, padding_mode="zeros"), "has no argument 'padding_mode'"),
        (lambda: nn.Linear(8, dtype=ln.float16), r"has no argument 'dtype'.*\.to\(\)"),
        (lambda: nn.Linear(in_features=8, out_features=2), "Input sizes are inferred"),
        (lambda: ln.fit(torch_module().nn.ReLU(), (X, X)), "PyTorch module"),
    ],
)
def test_inferred_sizes_are_blamed_only_for_sizes(mistake, message):
    with pytest.raises(ln.DTypeError, match=message) as caught:
        mistake()
    assert ("Input sizes" in str(caught.value)) == ("Input sizes" in message)
