"""What varying shapes cost: planning a new one, generic kernels against specialised ones, and memory.

python benchmarks/dynamic_shapes.py [planning] [kernels] [memory]
"""

import statistics
import sys
import time

import numpy as np

import lionet as ln
from lionet import losses, nn, optim
from lionet._compile.call import Call
from lionet._compile.function import captures_of
from lionet._engine.core import shape_history
from lionet._host import system


def encoder():
    blocks = [nn.TransformerBlock(4, 512, dropout=0.0, batch_first=True) for _ in range(6)]
    net = nn.Sequential(nn.Embedding(256, 128), *blocks, nn.Linear(256))
    sgd = optim.SGD(net, lr=1e-3, momentum=0.9)
    return lambda x: sgd.minimize(losses.cross_entropy(net(x).reshape(-1, 256), x.reshape(-1)))


def trained(name):
    net = ln.zoo.create(name)
    sgd = optim.SGD(net, lr=1e-6, momentum=0.9)
    return lambda x: sgd.minimize(net(x).square().mean())


def texts(length):
    return ln.tensor(np.random.default_rng(0).integers(256, size=(8, length)))


def images(size, batch=1):
    return ln.tensor(np.random.default_rng(0).standard_normal((batch, 3, size + 100, size + 110), np.float32))


CASES = {
    "6-layer encoder, training": (encoder, texts),
    "ResNet-18, inference": (lambda: ln.no_grad()(ln.zoo.create("resnet18").eval()), images),
    "ResNet-18, training": (lambda: trained("resnet18"), lambda size: images(size, 2)),
    "MobileNet, training": (lambda: trained("mobilenet"), lambda size: images(size, 2)),
}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def planning():
    for name, (make, input_for) in list(CASES.items())[:2]:
        captures = captures_of(ln.compile(make()))
        sizes = np.random.default_rng(0).permutation(range(20, 200))[:30].tolist()
        times = [seconds(captures.capture_for, Call((input_for(size),), {})) * 1e3 for size in sizes][2:]
        print(f"{name}: a new shape takes {statistics.median(times):.0f} ms, {statistics.mean(times):.0f} on average")


def kernels():
    shape_history.RUNS_TO_SPECIALISE = sys.maxsize
    for name, (make, input_for) in CASES.items():
        function, x = make(), input_for(121)
        generic, specialised = ln.compile(function), ln.compile(function)
        for size in (173, 135, 121):
            generic(input_for(size))
        specialised(x)
        ratios = [seconds(generic, x) / seconds(specialised, x) for _ in range(9)]
        print(f"{name}: generic kernels take {statistics.median(ratios):.2f} times as long as specialised ones")


def memory():
    net = nn.Sequential(nn.Linear(64), nn.ReLU(), nn.Linear(8))
    sgd = optim.SGD(net, lr=1e-3)

    def step(x):
        sgd.minimize(net(x).square().mean())

    for name, function in (("compiled", ln.compile(step)), ("eager", step)):
        peaks = []
        for batches in np.random.default_rng(0).permutation(range(100, 1100)).reshape(5, -1):
            for batch in batches:
                function(ln.ones((int(batch), 32)))
            peaks.append(f"{system.peak_memory() / 1e6:.0f}")
        print(f"{name}: the peak memory after each 200 shapes is {', '.join(peaks)} MB")


for part in (planning, kernels, memory):
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        part()
