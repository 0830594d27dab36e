"""An unregistered parameter that a model uses is trained, or refused."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.training import assert_close, drawn

import lionet as ln
from lionet import losses, nn, optim

pytestmark = pytest.mark.usefixtures("reference")

X, Y = drawn(6, 4).astype(np.float32), np.arange(6) % 2


class Boxed(nn.Layer):
    def __init__(self, function):
        self.box, self.head = SimpleNamespace(function=function), nn.Linear(2)

    def forward(self, x):
        return self.head(self.box.function(x))


def shifting():
    shift = nn.Parameter(ln.zeros(4))
    return lambda x: x + shift


def in_closure(layer):
    return nn.Sequential(lambda x: layer(x), nn.Linear(2))


MODELS = {
    "closure": lambda: in_closure(nn.Linear(4)),
    "bound method": lambda: nn.Sequential(nn.Sequential(nn.Linear(4)).forward, nn.Linear(2)),
    "plain object": lambda: Boxed(nn.Linear(4)),
    "bare parameter": lambda: Boxed(shifting()),
    "deep": lambda: nn.Sequential(nn.Linear(4), nn.Sequential(Boxed(nn.Linear(4)))),
}
REFUSAL = r"(calls a trainable Linear|uses a trainable parameter) that the \w+ does not hold.* attribute"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("graph", [True, False])
def test_fit_refuses_it(name, graph):
    with pytest.raises(ln.GradientError, match=REFUSAL):
        ln.fit(MODELS[name](), (X, Y), graph=graph)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("wrap", [lambda step: step, ln.compile])
@pytest.mark.parametrize("given", [lambda net: net, nn.Layer.parameters, lambda net: [*net.parameters().values()]])
def test_an_optimiser_refuses_it(name, wrap, given):
    net = MODELS[name]()
    net(X)
    sgd = optim.SGD(given(net))
    with pytest.raises(ln.GradientError, match=REFUSAL):
        wrap(lambda x, y: sgd.minimize(losses.cross_entropy(net(x), y)))(X, Y)
    assert sgd.steps == 0


@pytest.mark.parametrize("name", MODELS)
def test_the_gradients_of_a_whole_model_are_refused_but_not_those_of_a_selection(name):
    net = MODELS[name]()
    with pytest.raises(ln.GradientError, match=REFUSAL):
        ln.grad(net(X).sum(), net.parameters())
    assert ln.grad(net(X).sum(), dict(net.parameters())).keys() == net.parameters().keys()


def test_a_list_of_parameters_that_misses_a_new_head_is_refused():
    net = nn.Sequential(nn.Linear(4))
    net(X)
    net.append(nn.Linear(2))
    early = optim.SGD(list(net.parameters().values()))
    with pytest.raises(ln.GradientError, match="call the layer before you list its parameters"):
        early.minimize(net(X).sum())
    optim.SGD([net[0].weight, net[0].bias]).minimize(net(X).sum())  # with the head in sight, that is a choice


@pytest.mark.parametrize("is_apart", [True, False])
def test_one_that_an_optimiser_has_is_trained(is_apart):
    inner = nn.Linear(4)
    net = in_closure(inner)
    net(X)
    wanted = inner.weight - 0.5 * ln.grad(net(X).sum(), inner.weight)
    first, *others = (optim.SGD(part, lr=0.5) for part in ([inner, net] if is_apart else [[net, inner]]))
    for sgd in (first, *others):
        sgd.minimize(net(X).sum())
    assert_close(inner.weight, wanted, 1e-6)


def test_other_models_frozen_layers_and_inputs_are_allowed():
    generator, critic = in_closure(nn.Linear(4).freeze()), nn.Linear(1)
    optim.SGD(generator).minimize(critic(generator(ln.tensor(X, requires_grad=True))).sum())
    tied = nn.Sequential(inner := nn.Linear(4), in_closure(inner))
    optim.SGD(tied[1]).minimize(tied(X).sum())
    ln.fit(tied, (X, Y), epochs=1)
    ln.fit(generator, (X, Y), epochs=1)


def test_fit_refuses_what_it_would_train_but_not_save(tmp_path):
    inner = nn.Linear(4)
    net = in_closure(inner)
    sgd = optim.SGD([net, inner])
    ln.fit(net, (X, Y), epochs=1, optimizer=sgd)
    with pytest.raises(ln.GradientError, match="missing from the checkpoints"):
        ln.fit(net, (X, Y), epochs=1, optimizer=sgd, out=tmp_path)


def test_fit_refuses_a_parameter_of_the_loss_that_nothing_trains():
    temperature = nn.Parameter(1.0)
    with pytest.raises(ln.GradientError, match="the loss uses a trainable parameter"):
        ln.fit(nn.Linear(2), (X, Y), loss=lambda logits, y: losses.cross_entropy(logits / temperature, y))


class Calling(nn.Layer):
    def __init__(self):
        self.own = nn.Linear(4)

    def forward(self, x, others):
        return others[0](self.own(x))


def test_parameters_passed_as_arguments_are_allowed():
    net, latent = nn.Sequential(nn.Linear(2, bias=False)), nn.Parameter(X)
    (gradient,) = ln.grad(net(latent).sum(), net.parameters()).values()
    assert_close(gradient, np.tile(X.sum(0), (2, 1)), 1e-6)
    calling = Calling()
    optim.SGD(calling).minimize(calling(X, others=[nn.Linear(1)]).sum())


def test_a_layer_that_passes_on_what_it_does_not_hold_is_refused():
    calling, hidden = Calling(), nn.Linear(1)
    net = Boxed(lambda x: calling(x, [hidden]))
    net.calling = calling
    with pytest.raises(ln.GradientError, match=REFUSAL):
        optim.SGD(net).minimize(net(X).sum())


@pytest.mark.parametrize("graph", [True, False])
def test_the_loss_may_call_a_teacher_in_eval_mode(graph):
    teacher, student = nn.Sequential(nn.Linear(2)), nn.Linear(2)

    def fit():
        ln.fit(student, (X, X), loss=lambda y, x: losses.mse(y, teacher(x)), epochs=1, optimizer=sgd, graph=graph)

    sgd = optim.SGD(student, lr=0.5)
    with pytest.raises(ln.GradientError, match="the loss calls a trainable Linear"):
        fit()
    wanted = student.bias.numpy() - 0.5 * (student(X) - teacher(X)).numpy().mean(0)
    teacher.eval()
    fit()
    assert_close(student.bias, wanted, 1e-6)


def test_a_copy_of_early_parameters_is_refused():
    with pytest.raises(ln.ArgumentError, match="had not been called"):
        optim.SGD({**nn.Linear(2).parameters(), "scale": nn.Parameter(1.0)})
