"""The arena, and rematerialisation (gradient checkpointing) under a memory limit."""

import gc
import re
from collections import Counter

import numpy as np
import pytest
from support import programs
from support.compare import assert_close, assert_same
from support.interpreted import plan_of

import lionet as ln
from lionet import losses, nn, optim, zoo
from lionet._engine.core import Value
from lionet._engine.core.device import get_device
from lionet._engine.devices.planned import packed_weights
from lionet._engine.graph import arena, rematerialisation
from lionet._engine.graph.jobs import Buffer, Job, Work, lifetimes

RNG = np.random.default_rng(0)
BATCH = RNG.standard_normal((32, 3, 32, 32), np.float32), RNG.integers(10, size=32)


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")


def trainer(memory_limit=None):
    ln.seed(0)
    model = nn.Sequential(nn.Dropout(0.1), zoo.create("resnet20", 10))
    sgd = optim.SGD(model, lr=0.1, momentum=0.9)

    def step(x, y):
        loss = losses.cross_entropy(model(x), y)
        sgd.minimize(loss)
        return loss

    return model, ln.compile(step, memory_limit)


def least_in(error):
    return int(re.search(r"least that it can be made to need is (\d+) bytes", str(error))[1])


def test_buffers_that_are_live_together_do_not_overlap():
    plan = plan_of(trainer()[1], *BATCH)
    spans = [(uses[0], uses[-1], plan.arena.offsets[x], x.nbytes) for x, uses in lifetimes(plan.jobs).items()]
    born, dead, start, size = (np.array(column)[:, None] for column in zip(*spans, strict=True))
    clashes = (born <= dead.T) & (dead >= born.T) & (start < (start + size).T) & (start + size > start.T)
    assert clashes.sum() == len(spans)  # each with itself
    assert plan.arena.nbytes < size.sum() / 2


def test_two_large_buffers_fit_where_one_of_twice_their_size_has_been():
    def job(*buffers):
        slots = [(buffer, 0) for buffer in buffers]
        return Job(Work("", 1, (), tuple(range(len(buffers))), 0, 0), slots, "")

    half, lasting = 51_380_224, Buffer(51_380_224)
    jobs = [job(Buffer(2 * half), lasting), job(Buffer(half), Buffer(half), lasting)]
    assert arena.place(jobs).nbytes < 3.001 * half


def test_normalised_and_rectified_activations_are_not_stored():
    layers = [layer for _ in range(8) for layer in (nn.Conv2d(32, 1), nn.BatchNorm2d(), nn.ReLU())]
    model = nn.Sequential(*layers)
    sgd = optim.SGD(model, lr=0.1)
    plan = plan_of(ln.compile(lambda x: sgd.minimize(model(x).square().mean())), BATCH[0])
    activation = 32 * 32 * 32 * 32 * 4
    assert plan.arena.nbytes < (8 + 3) * activation


@pytest.mark.parametrize("settings", [{}, {"ignore_index": 3, "label_smoothing": 0.1}])
def test_the_gradient_of_large_logits_replaces_them(settings):
    def gradient(x, weight, labels):
        return ln.grad(losses.cross_entropy(x @ weight, labels, **settings), weight)

    x, weight, labels = RNG.standard_normal((512, 8)), RNG.standard_normal((8, 4100)), np.arange(512)
    arguments = ln.tensor(x), ln.tensor(weight, requires_grad=True), ln.tensor(labels)
    compiled = ln.compile(gradient)
    assert plan_of(compiled, *arguments).arena.nbytes < 1.1 * 512 * 4100 * 4
    exact = (ln.tensor(x, ln.float64, "reference"), ln.tensor(weight, ln.float64, "reference", requires_grad=True))
    assert_close(compiled(*arguments), gradient(*exact, labels))


def test_reusing_the_memory_of_inputs_changes_no_bit(monkeypatch):
    def two_steps(limit=None):
        model, step = trainer(limit)
        return step, [step(*BATCH), step(*BATCH), *model.state_dict().values()]

    step, expected = two_steps()
    limit = int(0.8 * plan_of(step, *BATCH).nbytes)  # so that some of the jobs are repeated
    monkeypatch.setattr(arena, "MIN_REUSED_BYTES", 1)
    step, reused = two_steps(limit)
    assert arena.shared_lifetimes(plan_of(step, *BATCH).jobs)[1]
    for got, wanted in zip(reused, expected, strict=True):
        assert_same(got, wanted)


@pytest.mark.parametrize("share", [0.8, 0.65])
def test_a_limit_is_kept_and_changes_no_bit(share):
    model, step = trainer()
    expected = [step(*BATCH) for _ in range(3)]
    limit = int(plan_of(step, *BATCH).nbytes * share)
    limited_model, limited = trainer(limit)
    for loss in expected:
        assert_same(limited(*BATCH), loss)
    assert plan_of(limited, *BATCH).nbytes <= limit
    for name, tensor in model.state_dict().items():
        assert_same(limited_model.state_dict()[name], tensor, note=name)


def test_without_a_limit_a_large_step_rematerialises_only_what_is_cheap(monkeypatch):
    def cost(plan):
        return sum(job.work.cost for job in plan.jobs)

    whole = plan_of(trainer()[1], *BATCH)
    monkeypatch.setattr(rematerialisation, "AUTO_MIN_ARENA", 0)
    lighter = plan_of(trainer()[1], *BATCH)
    assert lighter.arena.nbytes < whole.arena.nbytes
    assert cost(whole) < cost(lighter) <= 1.02 * cost(whole)
    assert plan_of(trainer(1 << 40)[1], *BATCH).nbytes == whole.nbytes


def test_too_low_a_limit_names_the_least_before_anything_runs():
    model, step = trainer(1000)
    with pytest.raises(MemoryError) as caught:
        step(*BATCH)
    assert not model.state_dict()["1.bn1.running_mean"].numpy().any()
    least = least_in(caught.value)
    assert np.isfinite(trainer(least)[1](*BATCH).item())
    with pytest.raises(MemoryError):
        trainer(least - 1)[1](*BATCH)


@pytest.mark.parametrize("seed", range(300, 306))
def test_random_programs_at_their_least_memory(seed):
    programs.check_program(seed, squeezed=True)


def wide_convolutions():
    model = nn.Sequential(*(nn.Conv2d(96, 3, padding=1) for _ in range(3))).eval()
    x = RNG.standard_normal((8, 96, 16, 16), np.float32)
    with ln.no_grad():
        return model, x, model(x).numpy()


def test_many_batch_sizes_do_not_pile_up_packed_weights(monkeypatch):
    monkeypatch.setattr(packed_weights, "MAX_BYTES", 0)
    monkeypatch.setattr(get_device("cpu"), "packed_weights", packed_weights.PackedWeightCache())
    model, x, expected = wide_convolutions()
    predict = ln.compile(model)
    with ln.no_grad():
        for size in (1, 2, 3, 4, 1, 3, 2):
            assert_close(predict(x[:size]), expected[:size], tolerance=2e-5)
            layouts = Counter(x.sources for x in get_device("cpu").packed_weights._entries.values() if x.leases)
            assert 0 < max(layouts.values()) <= packed_weights.ALWAYS_KEPT


def test_lengths_share_one_packed_weight_that_follows_every_change(monkeypatch):
    monkeypatch.setattr(get_device("cpu"), "packed_weights", packed_weights.PackedWeightCache())
    layer, x = nn.Linear(512, bias=False), RNG.standard_normal((1, 90, 256), np.float32)
    with ln.no_grad():
        predict = ln.compile(layer)
        for length in (50, 60, 70, 80, 90):
            predict(x[:, :length])
        assert 1 <= len(get_device("cpu").packed_weights._entries) <= 2  # the first shape's, and the generic kernel's
        first = layer.weight.detach()
        for weight, length in ((first * 2, 60), (first, 70), (first * 3, 70), (first, 60), (first, 50)):
            layer.weight.assign(weight)
            assert_close(predict(x[:, :length]), x[:, :length] @ weight.numpy().T, tolerance=2e-5)


def test_a_training_step_keeps_no_packed_copy_of_frozen_weights():
    net = nn.Sequential(nn.Linear(512), nn.Linear(512).freeze())
    x = np.ones((64, 512), np.float32)
    net(x)
    optimizer = optim.SGD(net, lr=0.1)
    plan = plan_of(ln.compile(lambda x: optimizer.minimize(net(x).square().sum())), x)
    assert sum(buffer.nbytes for buffer in plan.prepacked) < 1000


def test_a_limit_gives_up_packed_weights():
    model, x, expected = wide_convolutions()
    with ln.no_grad():
        roomy = plan_of(ln.compile(model), x)
        limited = ln.compile(model, roomy.nbytes - 1)
        assert_close(limited(x), expected, tolerance=2e-5)
        assert roomy.prepacked
        assert not plan_of(limited, x).prepacked


def test_inference_keeps_no_copy_of_a_weight_beside_the_packed_one():
    conv, x = nn.Conv2d(64, 3, padding=1, bias=False), np.ones((4, 64, 16, 16), np.float32)
    with ln.no_grad():
        wanted, compiled = conv(x), ln.compile(conv)
        assert_close(compiled(x), wanted.numpy(), tolerance=2e-5)
        assert len(plan_of(compiled, x).prepacked) == 1


def test_a_capture_lets_go_of_the_weights_that_were_loaded_into_lazy_layers():
    net = nn.Sequential(nn.Linear(97, bias=False), nn.Sequential(nn.Linear(97, bias=False)))
    net.load_state_dict({name: np.ones((97, 97), np.float32) for name in ("0.weight", "1.0.weight")})
    optimizer = optim.SGD(net, lr=0.1)
    step = ln.compile(lambda x: optimizer.minimize(net(x).sum()))
    step(np.ones((2, 97), np.float32))
    gc.collect()
    assert len([x for x in gc.get_objects() if type(x) is Value and x.shape == (97, 97)]) == 2
