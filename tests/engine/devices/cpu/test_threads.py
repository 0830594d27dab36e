"""Sharing work among threads."""

import numpy as np
import pytest
from support import cpu
from support.compare import assert_same

import lionet as ln
from lionet import losses, optim, zoo
from lionet._compile.call import Call
from lionet._engine.devices.cpu.codegen.target import AVX2
from lionet._engine.devices.planned.work import Fallback


def training_step(name, shape, device):
    ln.seed(0)
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal(shape), rng.integers(10, size=shape[0])
    model = zoo.create(name, 10).eval()
    with ln.no_grad():
        model(ln.tensor(x[:1], device="cpu"))
    model.train().to(device)
    sgd = optim.SGD(model, lr=0.01, momentum=0.9)

    @ln.compile
    def step(x, y):
        loss = losses.cross_entropy(model(x), y)
        sgd.minimize(loss)
        return loss

    return model, step, (ln.tensor(x, device=device), ln.tensor(y, device=device))


@pytest.mark.parametrize(
    ("name", "shape"), [("cnn", (64, 1, 28, 28)), ("resnet20", (27, 3, 18, 18)), ("mobilenet", (5, 3, 40, 40))]
)
def test_the_bits_are_the_same_on_any_number_of_threads(name, shape):
    states = []
    for threads in (1, 2, 7):
        model, step, batch = training_step(name, shape, cpu.cpu_device(None, threads))
        for _ in range(2):
            step(*batch)
        states.append(model.state_dict())
    for key, expected in states[0].items():
        for state in states[1:]:
            assert_same(state[key], expected, note=key)


def works_of(name, shape, threads):
    _, step, batch = training_step(name, shape, cpu.cpu_device(AVX2, threads))
    return [job.work for job in step._captures.capture_for(Call(batch, {})).program.plan.jobs]


@pytest.mark.parametrize("threads", [2, 64])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("resnet18-cifar", (64, 3, 32, 32)), ("alexnet", (27, 3, 131, 131)), ("mobilenet", (32, 3, 224, 224))],
)
def test_long_kernels_have_a_task_for_each_of_64_cores(name, shape, threads):
    """Long means over a millisecond of two cores, at 150 GFLOP/s (Winograd: 600) and 10 GB/s."""
    works = works_of(name, shape, threads)
    long = [w for w in works if w.flops > (6e8 if "Winograd" in w.name else 1.5e8) or w.nbytes > 1e7]
    assert len(long) > 10
    assert [(work.name, work.tasks) for work in long if work.tasks < 64] == []


@pytest.mark.parametrize(
    ("name", "shape"), [("mlp", (64, 784)), ("cnn", (64, 1, 28, 28)), ("resnet18-cifar", (64, 3, 32, 32))]
)
def test_the_benchmark_steps_need_no_fallback(name, shape):
    works = works_of(name, shape, threads=2)
    assert works
    assert not any(isinstance(work, Fallback) for work in works)


@pytest.mark.parametrize("settings", [{"stride": 2}, {"groups": 4}, {"groups": 32}, {"dilation": 2}], ids=str)
@pytest.mark.parametrize("convolve", [ln.nn.functional.conv2d, ln.nn.functional.conv_transpose2d])
def test_less_common_convolutions_have_kernels_in_all_directions(convolve, settings):
    shapes = (4, 32, 12, 12), (32, 32 // settings.get("groups", 1), 3, 3)
    x, weight = (ln.tensor(np.ones(shape), device="cpu", requires_grad=True) for shape in shapes)
    step = ln.compile(lambda x, weight: ln.grad(convolve(x, weight, **settings).square().sum(), [x, weight]))
    kernels = ln.profile(step, x, weight, runs=1).kernels
    assert not any(kernel.fallback for kernel in kernels)
    assert all(any(part in kernel.name for kernel in kernels) for part in ("input gradient", "weight gradient"))
