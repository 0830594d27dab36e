"""A new shape replays the graph passes. The verifier, which the tests run, compares each replay with the passes."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.interpreted import interpreting_device
from support.training import assert_same_state

import lionet as ln
from lionet import losses, nn, optim
from lionet._compile.call import Call
from lionet._engine.graph import pass_cache


@pytest.fixture
def device(monkeypatch):
    device = interpreting_device()
    monkeypatch.setattr(device, "pass_cache", pass_cache.PassCache())
    return device


@pytest.fixture
def outcomes(monkeypatch):
    """For each shape after a function's first, whether it was "recorded", "replayed" or "planned" as it is."""
    found, look_up, record = [], pass_cache.PassCache.fused_graph, pass_cache._Template.record

    def looking_up(*arguments, **options):
        found.append("replayed")
        fused = look_up(*arguments, **options)
        found[-1] = "planned" if fused is None else found[-1]
        return fused

    def recording(*arguments):
        found[-1] = "recorded"
        return record(*arguments)

    monkeypatch.setattr(pass_cache.PassCache, "fused_graph", looking_up)
    monkeypatch.setattr(pass_cache._Template, "record", recording)
    return found


def encoder():
    return nn.Sequential(nn.Embedding(30, 8), nn.TransformerBlock(2, 12, dropout=0.0, batch_first=True), nn.Linear(30))


def cnn():
    return nn.Sequential(nn.Conv2d(6, 3, padding=1), nn.BatchNorm2d(), nn.MaxPool2d(2), nn.Conv2d(4, 3, stride=2))


def texts(length):
    return np.random.default_rng(length).integers(30, size=(3, length))


def images(size):
    return np.random.default_rng(size).standard_normal((2, 3, size + 50, size + 60), np.float32)


def training(net, example, device):
    """A step, and the network with the same weights on every device."""
    ln.seed(0)
    net = net().to("reference")
    net(example)
    optimizer = optim.SGD(net.to(device), lr=0.05, momentum=0.9)

    def step(x):
        y = net(x)
        loss = losses.cross_entropy(y.reshape(-1, 30), x.reshape(-1)) if x.ndim == 2 else y.square().mean()
        optimizer.minimize(loss)
        return loss

    return step, net


@pytest.mark.parametrize(("net", "input_for"), [(encoder, texts), (cnn, images)])
def test_later_shapes_are_replayed_and_train_as_eager_steps_do(net, input_for, device, outcomes):
    (step, trained), (eager, wanted) = (training(net, input_for(23), each) for each in (device, "reference"))
    step = ln.compile(step)
    for size in (23, 29, 37, 45, 51):
        x = input_for(size)
        np.testing.assert_allclose(step(x), eager(ln.tensor(x, device="reference")), rtol=1e-4)
    assert_same_state(trained.state_dict(), wanted.state_dict(), 1e-4)
    generic_shapes = 5 if net is encoder else 4  # a transformer's first is among them
    assert outcomes == ["planned", "recorded", *["replayed"] * (generic_shapes - 2)]


def test_lengths_that_equal_others_or_cross_a_threshold_give_the_bits_of_a_first_shape(device, outcomes):
    def function(x, w):
        joined = ln.concat([x[:, 1:] @ w, x[:, :1] * 2], 1)
        return (joined.sum(1, keepdims=True) + x.mT.reshape(x.shape)).sum(0), ln.pad(joined, 1)[::-1]

    step, w = ln.compile(function), ln.tensor(np.random.default_rng(0).standard_normal((4, 4)), device=device)
    for length in (20, 21, 4, 3, 12, 1, 2, 15, 16, 17, 22):
        x = ln.tensor(np.random.default_rng(length).standard_normal((3, length + 1, 4)), device=device)
        for found, wanted in zip(step(x, w), ln.compile(function)(x, w), strict=True):
            assert found.numpy().tobytes() == wanted.numpy().tobytes()
    assert outcomes.count("recorded") > 1
    assert outcomes[-1] == "replayed"


def test_python_may_do_anything_with_a_length(device, outcomes):
    def function(x):
        length = len(x)
        assert type(length) is int
        scaled = x * {0: 1.5, 1: -2.5}[length % 2] / np.sqrt(length) + np.arange(length) ** 2
        return scaled[length // 3 :] - 1 if length > 30 else scaled[: len(str(length)) + 2] + 1

    step = ln.compile(function)
    for length in (20, 21, 22, 9, 31, 40, 47, 25):
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_allclose(step(ln.tensor(x, device=device)), function(x), rtol=1e-6)
    assert "replayed" in outcomes


def test_an_error_names_the_position_and_the_range_of_its_own_shape(outcomes):
    take = ln.compile(lambda table, rows: table[rows])
    for length in (5, 7, 9, 11):
        rows = np.zeros((2, length + 20), np.int64)
        rows[1, length] = 99
        with pytest.raises(ln.BoundsError, match=rf"99 at position \(1, {length}\).* from -{length} to {length - 1}"):
            take(ln.ones((length, 3)), rows)
    assert outcomes[-1] == "replayed"


def test_a_replay_still_rolls_writes_back(device, outcomes):
    table = ln.zeros((40, 3), device=device)

    @ln.compile
    def step(x):
        table[: len(x)] = x
        return ln.arange(10, device=device)[table[1, 1].astype(ln.int64)]

    for length in (5, 7, 8, 9):
        assert step(ln.full((length, 3), float(length), device=device)) == length
    before = table.numpy()
    with pytest.raises(ln.BoundsError):
        step(ln.full((11, 3), 11.0, device=device))
    np.testing.assert_array_equal(table, before)
    assert before[:, 0].tolist() == [9] * 9 + [0] * 31
    assert outcomes[-1] == "replayed"


def test_a_memory_limit_holds_at_every_shape(device):
    def mlp():
        return nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(8), nn.Tanh())))

    def rows(count):
        return np.random.default_rng(count).standard_normal((count, 5, 8), np.float32)

    with pytest.raises(ln.OutOfMemoryError) as caught:
        ln.compile(training(mlp, rows(2), device)[0], memory_limit=1)(rows(300))
    limit = int(re.search(r"need is (\d+) bytes", str(caught.value))[1])
    (step, trained), (eager, wanted) = (training(mlp, rows(2), each) for each in (device, "reference"))
    limited, jobs = ln.compile(step, memory_limit=limit), {}
    for count in (50, 60, 290, 300, 70):
        limited(rows(count))
        eager(ln.tensor(rows(count), device="reference"))
        program = limited._captures.capture_for(Call((rows(count),), {})).program
        plan = getattr(program, "current", program).plan
        assert plan.nbytes <= limit
        jobs[count] = len(plan.jobs)
    assert jobs[300] > jobs[70] == jobs[60]  # only a large shape recomputes
    with pytest.raises(ln.OutOfMemoryError, match="does not fit"):
        limited(rows(400))
    assert_same_state(trained.state_dict(), wanted.state_dict(), 1e-5)


def test_graphs_that_never_come_again_are_not_recorded_and_not_all_kept(device, outcomes, monkeypatch):
    monkeypatch.setattr(pass_cache, "MAX_SKELETONS", 3)
    unrolled = ln.compile(lambda x: sum(x))
    for length in range(2, 9):
        assert unrolled(ln.ones(length, device=device)) == length
    assert set(outcomes) == {"planned"}
    assert len(device.pass_cache._entries) == 3


def test_the_verifier_finds_a_wrong_replay(device, monkeypatch):
    apply = pass_cache._Template.apply

    def wrong(*arguments):
        fused = apply(*arguments)
        return fused._replace(fusions=tuple(replace(each, in_loop=True) for each in fused.fusions))

    monkeypatch.setattr(pass_cache._Template, "apply", wrong)
    monkeypatch.setenv("LIONET_DEBUG", "verify")
    double = ln.compile(lambda x: x * 2)
    double(ln.ones(2, device=device))
    double(ln.ones(3, device=device))
    with pytest.raises(AssertionError, match="after replaying the passes"):
        double(ln.ones(4, device=device))


def test_a_pytorch_model_is_replayed(outcomes):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Softmax(1), torch.nn.Flatten())
    net = ln.compile(ln.from_torch(module))
    for length in (19, 23, 29, 31):
        x = torch.randn(3, length, 8)
        np.testing.assert_allclose(net(x.numpy()), module(x), atol=1e-6)
    assert outcomes == ["planned", "recorded", "replayed"]
