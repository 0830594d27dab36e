"""State, arguments and results of compiled functions, against NumPy."""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from support.compare import assert_gradients
from support.training import assert_close, assert_same_state, counted, drawn, exact

import lionet as ln
from lionet import losses, nn, optim

pytestmark = pytest.mark.usefixtures("device")


def test_gradients_of_a_recurrent_loop_with_shared_weights_and_writes():
    def loss(weight, inputs, tanh, hidden):
        for x in inputs:
            hidden = tanh(hidden @ weight + x @ weight.T)
            hidden = hidden * 1  # NumPy's write below must not reach what the gradient would need
            hidden[0, 1:] = 0.5
            hidden += x
        return (hidden * hidden).sum()

    step, captures = counted(lambda w, xs: ln.grad(loss(w, xs, ln.tanh, ln.zeros((2, 3), ln.float64)), [w, xs]))
    for seed in range(2):
        arrays = [drawn(3, 3, seed=seed), drawn(4, 2, 3, seed=seed)]
        gradients = step(*(exact(array, requires_grad=True) for array in arrays))
        assert_gradients(lambda *xs: loss(*xs, np.tanh, np.zeros((2, 3))), arrays, gradients, np.random.default_rng(0))
    assert captures() == 1


def test_results_and_copies_of_state_are_not_overwritten_by_later_calls():
    total = nn.State(ln.zeros(3))

    @ln.compile
    def step(x):
        before = total.detach()
        total.assign(total + x)
        return before, total, total[1:], x

    batch, kept = np.zeros(3, np.float32), []
    for _ in range(3):
        batch += 1  # one buffer, refilled
        kept.append((*step(batch), total.detach(), total[:1]))
    for count, (before, after, tail, x, copy, head) in enumerate(kept, 1):
        now = count * (count + 1) / 2
        assert (before.tolist(), x.tolist()) == ([now - count] * 3, [count] * 3)
        assert after.tolist() == copy.tolist() == head.tolist() + tail.tolist() == [now] * 3


def test_state_does_not_share_memory_with_an_array_that_was_assigned_to_it():
    state, batch = nn.State(ln.zeros(3)), np.ones(3, np.float32)
    ln.compile(lambda x: state.assign(x))(batch)
    batch += 1
    assert state.tolist() == [1, 1, 1]


def test_states_that_take_each_others_values():
    a, b = ln.tensor([0]), ln.tensor([1])

    @ln.compile
    def step():
        old = a.copy()
        a.assign(b)
        b.assign(old + b)

    for _ in range(10):
        step()
    assert (a.item(), b.item()) == (55, 89)


def test_a_write_to_an_argument_reaches_a_tensor_but_no_array():
    @ln.compile
    def step(x, y):
        x += 1
        return y * 1

    x, array = ln.zeros(2), np.zeros(2, np.float32)
    assert [step(x, x).tolist(), step(x, x.copy()).tolist(), x.tolist()] == [[1, 1], [1, 1], [2, 2]]
    step(array, x)
    assert array.tolist() == [0, 0]


def test_a_written_tensor_that_is_reached_in_two_ways_raises():
    total = ln.zeros(2)
    with pytest.raises(ln.CaptureError, match="both as an argument and in another way"):
        ln.compile(lambda x: total.assign(total + x))(total)
    assert total.tolist() == [0, 0]


def test_nested_arguments_and_results():
    class Pair(NamedTuple):
        first: object
        second: object

    step, captures = counted(lambda pair, *, named: {"sum": Pair(pair.first + named["x"][0], pair.second)})
    for number in (1, 2):
        result = step(Pair(ln.tensor(number), "tag"), named={"x": [np.array(10 * number)]})["sum"]
        assert (result.first.item(), result.second) == (11 * number, "tag")
    assert captures() == 1


def test_two_models_share_a_function_but_no_state():
    @ln.compile
    def step(net, optimizer, x):
        optimizer.minimize(net(x).sum())

    x, nets = drawn(2, 3), [nn.Linear(1, bias=False) for _ in range(2)]
    for net in nets:
        net.load_state_dict({"weight": np.zeros((1, 3))})
    optimizers = [optim.SGD(net, lr=0.5) for net in nets]
    for which in (0, 1, 0, 0, 1):
        step(nets[which], optimizers[which], exact(x))
    for net, steps in zip(nets, (3, 2), strict=True):
        assert_close(net.weight, -0.5 * steps * x.sum(0, keepdims=True))


def test_a_compiled_method_keeps_instances_apart():
    class Scale(nn.Layer):
        def __init__(self, factor):
            self.factor = nn.State(factor)

        @ln.compile
        def forward(self, x):
            return x * self.factor

    layers = [Scale(2.0), Scale(3.0)]
    assert [layer(ln.ones(())).item() for layer in layers * 2] == [2, 3, 2, 3]


def test_random_numbers_are_those_of_eager_mode_and_follow_the_seed():
    step, captures = counted(lambda: ln.random.uniform(4))
    ln.seed(5)
    expected = [ln.random.uniform(4).tolist() for _ in range(3)]
    for _ in range(2):
        ln.seed(5)
        assert [step().tolist() for _ in range(3)] == expected
    assert (len({tuple(row) for row in expected}), captures()) == (3, 1)


@pytest.mark.parametrize("fault", ["label", "index", "Python"])
def test_a_failed_step_changes_no_state_even_if_it_fails_after_the_update(fault):
    net = nn.Sequential(nn.BatchNorm1d(), nn.Linear(2))
    optimizer = optim.SGD(net, lr=0.1, momentum=0.9)

    @ln.compile
    def step(x, labels, index, divisor):
        logits = net(x)
        optimizer.minimize(logits.square().sum())
        x += 1
        losses.cross_entropy(logits, labels)  # checked, although nothing uses it
        return x[index] * (1 / divisor)

    x = ln.tensor(drawn(2, 3))
    step(x, np.array([0, 1]), np.array([1]), 1)
    before = net.state_dict() | optimizer.state_dict() | {"x": x.detach()}
    with pytest.raises(ZeroDivisionError if fault == "Python" else ln.BoundsError):
        step(
            x,
            np.array([0, -1 if fault == "label" else 1]),
            np.array([2 if fault == "index" else 1]),
            int(fault != "Python"),
        )
    assert_same_state(net.state_dict() | optimizer.state_dict() | {"x": x}, before)


def test_differentiating_across_a_compiled_call_raises():
    weight = nn.Parameter(ln.ones(2))
    with pytest.raises(ln.GradientError, match="cannot differentiate through"):
        ln.grad((ln.compile(lambda: weight * 2)() + weight).sum(), weight)
    with pytest.raises(ln.GradientError, match="computed outside"):
        ln.compile(lambda y: ln.grad((y * weight).sum(), weight))(weight * 2)


def test_a_compiled_function_inside_another_is_part_of_its_graph():
    weight = nn.Parameter(ln.tensor([1.0, 2.0]))
    inner = ln.compile(lambda x: (x * weight * weight).sum())
    assert ln.compile(lambda x: ln.grad(inner(x), weight))(np.array([3.0, 4.0])).tolist() == [6, 16]


@pytest.mark.parametrize("is_lazy", [False, True])
def test_arrays_go_to_the_device_of_the_parameters(is_lazy, device):
    other = "cpu" if device == "reference" else "reference"
    bystander, layer = ln.ones(5), nn.Linear(2)
    optimizer = optim.SGD(layer)
    if not is_lazy:
        layer(ln.ones((1, 3)))
    layer.to(other)

    @ln.compile
    def step(x):
        loss = layer(x).sum() * len(bystander)
        optimizer.minimize(loss)
        return loss

    assert step(np.ones((1, 3))).device == other


def test_two_threads_call_one_function():
    total = nn.State(ln.zeros((), ln.float64))

    @ln.compile
    def step(x):
        total.assign(total + x.sum())
        return x * 2

    def work(size):
        return [step(ln.full(size, number, ln.float64)).tolist() for number in range(200)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(work, (2, 2, 3)))
    finally:
        sys.setswitchinterval(interval)
    assert results == [[[2 * number] * size for number in range(200)] for size in (2, 2, 3)]
    assert total.item() == 7 * sum(range(200))


def test_two_threads_that_make_the_first_call_set_a_layer_up_once():
    step, captures = counted(nn.Linear(2))
    x = drawn(4, 3)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: step(exact(x)), range(2)))
    for result in results:
        assert_close(result, x @ step.weight.numpy().T + step.bias.numpy())
    assert captures() == 1
