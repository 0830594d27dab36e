"""What the ranks of one job do for tests/distributed. Each `case_` gives something that the tests look at."""

import pickle
import threading
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import lionet as ln
from lionet import data, distributed, losses, nn, optim, zoo
from lionet._optim.conditions import as_branch_input

SAMPLES, BATCH = 47, 13  # local batches are uneven on 2, 3 and 4 ranks, and so is the last batch
SCHEMES = ("plain", "half", "partial", "topk:0.1", "threshold:0.01", "powersgd", "downpour", "downpour:3", "hogwild")


def here():
    return distributed.world().rank, distributed.world().size


def images(count=SAMPLES):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, 2, 5, 6), np.float32), rng.integers(5, size=count)


def blobs(count=256):
    rng = np.random.default_rng(1)
    labels = rng.integers(4, size=count)
    return (rng.standard_normal((4, 20))[labels] + 0.5 * rng.standard_normal((count, 20))).astype(np.float32), labels


def network(first=nn.Linear, second=nn.Linear):
    return nn.Sequential(nn.Conv2d(3, (2, 3)), nn.ReLU(), nn.Flatten(), first(7), nn.ReLU(), second(5))


def stepper(net, optimizer, graph):
    def step(x, y):
        loss = losses.cross_entropy(net(x), y)
        optimizer.minimize(loss)
        return loss

    return ln.compile(step) if graph else step


def trained(net, *, graph=False, wrap=True, dataset=None, batch_size=BATCH, lr=0.1):
    sgd = optim.SGD(net, lr=lr, momentum=0.9, weight_decay=0.01, clip_norm=0.4)
    step = stepper(net, distributed.DistOpt(sgd, bucket_size=50) if wrap else sgd, graph)
    loader = data.Loader(dataset or images(), batch_size, shuffle=True)
    for _ in range(2):
        for x, y in loader:
            step(x, y)
    return net


def alone(make=network, **settings):
    """The oracle: no DistOpt, and whole batches."""
    ln.seed(0)
    return trained(make(), wrap=False, **settings).state_dict()


def error_of(function):
    try:
        function()
    except ln.LionetError as error:
        return f"{type(error).__name__}: {error.message}"
    return None


# Synchronous training


def case_eager():
    ln.seed(here()[0])  # every rank would start from weights of its own, and shuffle in its own way
    return trained(network()).state_dict()


def case_compiled():
    ln.seed(here()[0])
    return trained(network().to("cpu"), graph=True).state_dict()


def sequences(rank):
    """Of lengths that differ from step to step, and from rank to rank."""
    rng = np.random.default_rng(rank)
    return [rng.standard_normal((2, length + rank, 3), np.float32) for length in (21, 27, 33, 39, 27)]


def case_changing_shapes():
    weight = nn.Parameter(ln.ones(3, device="cpu"))
    optimizer = distributed.DistOpt(optim.SGD(weight, lr=0.1))
    step = ln.compile(lambda x: optimizer.minimize((x * weight).square().mean()))
    for x in sequences(here()[0]):
        step(x)
    return weight.numpy()


def case_made_beforehand():
    ln.seed(here()[0])
    net = network()
    net(images()[0])
    return trained(net, graph=True).state_dict()


def case_loaded_by_rank_0_later():
    ln.seed(0)
    net = network()
    step = stepper(net, distributed.DistOpt(optim.SGD(net, lr=0.1)), graph=True)
    x, y = images(12)
    net(x)
    if here()[0] == 0:
        net[3].weight.assign(0.02)
    step(x[here()[0] :: here()[1]], y[here()[0] :: here()[1]])
    return net.state_dict()


def normalised(sync=True):
    """It also has a first layer whose input needs no gradient, and one without weights."""
    first = nn.BatchNorm2d(), nn.Conv2d(3, 2, bias=False), nn.BatchNorm2d(momentum=0.3), nn.Tanh(), nn.Flatten()
    net = nn.Sequential(*first, nn.Linear(5, bias=False), nn.BatchNorm1d(affine=False))
    return nn.SyncBatchNorm.convert_sync_batchnorm(net) if sync else net


def with_an_empty_rank(graph):
    """Rank 0 has no samples, and rank 1 a single one unless it is the last."""
    ln.seed(0)
    (rank, size), (x, y), net = here(), images(9), normalised(sync=here()[1] > 1)
    net.eval()(x)
    sgd = distributed.DistOpt(optim.SGD(net.train(), lr=0.1))
    own = np.split(np.arange(9), [0, 1, 4][: size - 1])[rank]

    def step(x, y):
        sgd.minimize(losses.cross_entropy(net(x), y), samples=len(x))

    step = ln.compile(step) if graph else step
    for _ in range(2):
        step(x[own], y[own])
    return net.state_dict()


def case_sync_batch_norm():
    found = {}
    for mode, graph in (("eager", False), ("compiled", True)):
        ln.seed(0)
        found[mode] = {"uneven": trained(normalised(), graph=graph).state_dict(), "empty": with_an_empty_rank(graph)}
    far = ln.tensor([[1e9 + here()[0]]], ln.float64, requires_grad=True)
    found["far from zero"] = nn.SyncBatchNorm(eps=0)(far).item()
    found["one value"] = error_of(lambda: nn.SyncBatchNorm()(np.ones((int(here()[0] == 0), 2))))
    found["twice"] = error_of(lambda: ln.grad(nn.SyncBatchNorm()(far).sum(), [far], create_graph=True))
    return found


def case_given_samples():
    """Rank r has r + 1 of the numbers 1, 2, 3 and so on, except that the last rank's are worthless."""
    rank, size = here()
    weight = nn.Parameter(ln.zeros(()))
    optimizer = distributed.DistOpt(optim.SGD(weight, lr=1.0))
    numbers = np.arange(rank + 1.0) + rank * (rank + 1) / 2 + 1
    if rank < size - 1:
        optimizer.minimize((weight * numbers).mean(), samples=len(numbers))
    else:
        optimizer.minimize(weight * np.nan, samples=0)
    first = weight.item()
    optimizer.apply([ln.tensor(float(rank))])
    return first, weight.item() - first


def case_overlap():
    """Whether the last layer's gradient has gone by the time that the first layer's is computed."""
    before, sent = distributed.world().bytes_sent, []

    @ln.custom_grad
    def probe(x):
        def backward(dy):
            deadline = time.monotonic() + 60
            while distributed.world().bytes_sent - before < 40_000 and time.monotonic() < deadline:
                time.sleep(0.001)
            sent.append(distributed.world().bytes_sent - before)
            return dy

        return x, backward

    first, last = nn.Linear(100), nn.Linear(100)
    optimizer = distributed.DistOpt(optim.SGD([first, last], lr=0.1), bucket_size=1000)
    before = distributed.world().bytes_sent
    optimizer.minimize(last(probe(first(blobs()[0]))).sum())
    return sent[0]


# The exchanges


def gradients(rank, step):
    rng = np.random.default_rng([rank, step])
    return [rng.standard_normal((12, 10), np.float32) * 1e6**step, rng.standard_normal(7, np.float32)]


def moves(exchange, steps=3, scale=lambda step: 1e-6**step, **settings):
    """How a matrix and a vector move at each step, with a rate of 1."""
    parameters = [nn.Parameter(ln.zeros((12, 10))), nn.Parameter(ln.zeros(7))]
    optimizer, found = distributed.DistOpt(optim.SGD(parameters, lr=1.0), exchange, **settings), []
    for step in range(steps):
        matrix, vector = gradients(here()[0], step)
        optimizer.apply([matrix * np.float32(scale(step)), vector])
        found.append(np.concatenate([-parameter.numpy().ravel() for parameter in parameters]))
    return {"totals": found, "state": optimizer.state_dict()}


def case_formulas():
    found = {name: moves(name) for name in ("topk:0.1", "threshold:1.5", "threshold:0.01", "powersgd:2", "half")}
    return found | {"partial": moves("partial", bucket_size=10), "huge": moves("half", 2, lambda _: 1, bucket_size=10)}


def case_learning():
    x, y = blobs()
    found = {}
    for scheme in SCHEMES:
        ln.seed(here()[0])
        net = nn.Sequential(nn.Linear(16), nn.ReLU(), nn.Linear(4))
        optimizer = distributed.DistOpt(optim.SGD(net, lr=0.1), scheme, bucket_size=100)
        step, loader = stepper(net, optimizer, graph=True), data.Loader((x, y), 32, shuffle=True)
        for _ in range(4):
            for batch in loader:
                step(*batch)
        optimizer.synchronize()
        accuracy = ln.metrics.accuracy(net(x), y)
        found[scheme] = {"accuracy": accuracy, "weight": net[0].weight, "captures": len(step._captures.causes)}
    return found


def case_bytes():
    found = {}
    for scheme in ("plain", "half", "topk", "powersgd"):
        weight = nn.Parameter(ln.zeros((300, 300)))
        optimizer = distributed.DistOpt(optim.SGD(weight, lr=0.1), scheme)
        for _ in range(2):  # the first step also compares the models
            before = distributed.world().bytes_sent
            optimizer.apply([ln.random.normal(weight.shape)])
        found[scheme] = distributed.world().bytes_sent - before
    return found


def case_not_waiting():
    """The others take their steps before rank 0 takes its second, which they could not if they waited for it."""
    rank, size = here()
    found = {}
    for scheme in ("downpour", "hogwild"):
        weight = nn.Parameter(ln.zeros(5))
        optimizer = distributed.DistOpt(optim.SGD(weight, lr=1.0), scheme)
        optimizer.apply([ln.zeros(5)])
        for turn in reversed(range(size)):
            for _ in range(rank + 1 if turn == rank else 0):
                optimizer.apply([ln.full(5, -float(size))])
            distributed.barrier()
        optimizer.synchronize()
        found[scheme] = weight
    return found


def case_failed_step():
    """A step that fails on every rank leaves no trace, and neither does one whose gradients overflow."""
    found = []
    for fails in (False, True):
        ln.seed(0)
        net = network().to("cpu")
        optimizer = distributed.DistOpt(optim.SGD(net, lr=0.1), "topk:0.2", bucket_size=50)
        step, (x, y) = stepper(net, optimizer, graph=True), images(4 + here()[0])
        step(x[-4:], y[-4:])
        if fails:
            assert "BoundsError" in error_of(lambda step=step, x=x, y=y: step(x[-4:], y[-4:] + 5))
            overflowing = losses.cross_entropy(net(x), y) * (np.inf if here()[0] == 1 else 1.0)
            optimizer._update(optimizer._gradients(overflowing), only_if=ln.tensor(False, device="cpu"))
        step(x[-4:], y[-4:])
        found.append(net.state_dict() | optimizer.state_dict())
    return found


# Collectives


def case_collectives():
    rank, size = here()
    x = ln.tensor([[1.0, -2.0]]) * (rank + 1)

    def all_of_them(x):
        reduced = {op: distributed.all_reduce(x, op) for op in ("sum", "mean", "max", "min")}
        return reduced | {"broadcast": distributed.broadcast(x, size - 1), "gather": distributed.all_gather(x)}

    compiled = ln.compile(all_of_them)
    compiled(x * 0)
    kinds = [True, 2**40 + rank, 0.1, np.uint8([200]), ln.ones(2, ln.bfloat16), ln.zeros((0, 3))]
    sums = [distributed.all_reduce(item) for item in kinds]
    leaf = ln.tensor([1.0, 2.0], requires_grad=True)
    parts = distributed.all_reduce(leaf) + distributed.broadcast(leaf) + distributed.all_gather(leaf)[1]
    return {
        "eager": all_of_them(x),
        "compiled": compiled(x),
        "kinds": [(str(total.dtype), total.numpy().astype(float)) for total in sums],
        "large mean": distributed.all_reduce(ln.full(1, 60000 - 64 * rank, ln.float16), "mean").item(),
        "nan": distributed.all_reduce(np.nan if rank == 1 else 1.0, "max"),
        "gradient": ln.grad(parts.sum() * (rank + 1), leaf),
        "world": vars(distributed.world()),
    }


def case_loader():
    numbers = np.arange(41)
    loader = data.Loader(numbers, 10, shuffle=True, seed=here()[0])
    listed = data.Loader(list(numbers), 10, drop_last=True)
    return {
        "length": len(loader),
        "shuffled": list(loader),
        "dropping": list(listed),
        "whole": list(data.Loader(numbers, 10, shard=False)),
        "too small": error_of(lambda: list(data.Loader(numbers, 1))),
        "weighted": list(data.Loader(numbers, 10, seed=here()[0], sampler=data.WeightedRandomSampler(numbers, 20))),
        "foreign": list(data.Loader(numbers, 10, sampler=dict.fromkeys(range(here()[0], here()[0] + 20)))),
    }


def case_noise():
    """What ranks that are seeded alike draw before a loop over a sharded loader, and in each of two epochs."""
    ln.seed(0)
    draw, loader = ln.compile(ln.random.uniform), data.Loader(np.arange(8), 8)
    return [draw(), *(draw() for _ in range(2) for _ in loader)]


def case_unwrapped():
    def error(wrap, shard):
        net = nn.Linear(4)
        step = stepper(net, wrap(optim.SGD(net, lr=0.1)), graph=True)
        return [error_of(lambda batch=batch: step(*batch)) for batch in data.Loader(blobs(8), 8, shard=shard)]

    return error(lambda sgd: sgd, True), error(lambda sgd: sgd, False), error(distributed.DistOpt, True)


def _gathered(make, graph, loop, **settings):
    """The weights after two epochs in which `loop(loader, step, net)` feeds the steps, and the number of captures."""
    ln.seed(0)
    net = make()
    sgd = optim.SGD(net, lr=0.1, momentum=0.9, weight_decay=0.01, clip_norm=0.4)
    optimizer = distributed.DistOpt(sgd, bucket_size=50)

    def step(x, y):
        loss = losses.cross_entropy(net(x), y)
        optimizer.apply(ln.grad(loss, net.parameters())) if settings.get("applies") else optimizer.minimize(loss)

    step = ln.compile(step) if graph else step
    loader = data.Loader(settings.get("dataset", images()), BATCH, shuffle=True)
    for _ in range(2):
        loop(loader, step, net)
    return distributed.gather_state(net), len(step._captures.causes) if graph else 0


def _each(convert):
    return lambda loader, step, _: [step(*convert(batch)) for batch in loader]


def _other_loader():
    return data.Loader(images(400), 9, seed=0)


def _validating(loader, step, net):
    others = iter(_other_loader())
    for x, y in loader:
        x = ln.tensor(x)
        net(next(others)[0])
        step(x, y)


def _with_thread(loader, step, _):
    others = iter(_other_loader())
    for batch in loader:
        thread = threading.Thread(target=next, args=(others,))
        thread.start()
        thread.join()
        step(*batch)


def _in_place(batch):
    x = ln.tensor(batch[0] * 2).to("cpu").to("reference")
    x /= 2
    return ln.compile(lambda x: x.copy())(x), np.array(batch[1])


LOOPS = {
    "arrays": _each(lambda batch: (batch[0].astype(np.float64)[:, ::-1][:, ::-1] * 1, batch[1])),
    "new input": _each(lambda batch: (np.array(batch[0]), batch[1])),
    "numpy functions": _each(lambda batch: [np.where(True, part, 0) for part in batch]),
    "numpy()": _each(lambda batch: [ln.tensor(part).numpy() for part in batch]),
    "tensors": _each(_in_place),
    "validation": _validating,
    "zip first": lambda loader, step, _: [step(*batch) for batch, _ in zip(loader, _other_loader(), strict=False)],
    "zip last": lambda loader, step, _: [step(*batch) for _, batch in zip(_other_loader(), loader, strict=False)],
    "thread": _with_thread,
}


def case_loops():
    def split():
        return network(distributed.SplitLinear, pinned(1))

    found = {}
    for mode, graph in ("eager", False), ("compiled", True):
        found |= {f"{name}, {mode}": _gathered(split, graph, loop) for name, loop in LOOPS.items()}
        by_index = _each(lambda indices: (part[indices] for part in images()))
        found[f"indices, {mode}"] = _gathered(network, graph, by_index, dataset=np.arange(SAMPLES))
        found[f"apply, {mode}"] = _gathered(split, graph, LOOPS["validation"], applies=True)
    return found


class _Wrapped(nn.Layer):
    """Takes and gives a dict, with the samples on some axis."""

    def __init__(self, net, axis=0):
        self.net, self.axis = net, axis

    def forward(self, *, batch):
        return {"logits": self.net(ln.moveaxis(batch["x"], self.axis, 0))}


def _plain(batch):
    return [np.array(part) for part in batch]


def _loss(net, x, y):
    return losses.cross_entropy(net(x), y, ignore_index=-1)


def _padded(net, sgd, wrap):
    step = wrap(lambda x, y: sgd.minimize(_loss(net, x, y)))
    for x, y in data.Loader(images(), BATCH):
        missing = (0, BATCH - len(x))
        step(np.pad(x, [missing, *[(0, 0)] * 3]), np.pad(y, missing, constant_values=-1))


def _dicts(net, sgd, wrap, axis=0):
    model = _Wrapped(net, axis)
    step = wrap(lambda x, y: sgd.minimize(losses.cross_entropy(model(batch={"x": x})["logits"], y)))
    for x, y in data.Loader(images(), BATCH):
        step(*_plain((np.moveaxis(x, 0, axis), y)))


def _gradient_arrays(net, sgd, wrap):
    gradients = wrap(lambda x, y: ln.grad(_loss(net, x, y), net.parameters()))
    for batch in data.Loader(images(), BATCH):
        sgd.apply({name: np.clip(gradient.numpy(), -9, 9) for name, gradient in gradients(*batch).items()})


def _gradient_function(net, sgd, wrap):
    gradients = wrap(lambda x, y: ln.grad(_loss(net, x, y), net.parameters()))
    for batch in data.Loader(images(), BATCH):
        sgd.apply(gradients(*_plain(batch)))


def _two_losses(net, sgd, wrap, shard=False):
    step = wrap(lambda first, second: sgd.minimize(_loss(net, *first) + _loss(net, *second)))
    for batches in zip(data.Loader(images(48), 12, shard=shard), data.Loader(images(), BATCH), strict=True):
        step(*batches)


def _accumulated(net, sgd, wrap):
    gradients = wrap(lambda x, y: ln.grad(_loss(net, x, y) * len(x), list(net.parameters().values())))
    parts, sizes = zip(*((gradients(x, y), len(x)) for x, y in data.Loader(images(), BATCH)), strict=True)
    sgd.apply([sum(each) / sum(sizes) for each in zip(*parts, strict=True)], samples=sum(sizes))


def _without_layers(net, sgd, wrap):
    step = wrap(lambda x: sgd.minimize((net[5].bias * x.mean()).sum()))
    for x, _ in data.Loader(images(), BATCH):
        step(np.array(x))


EXACT = {
    each.__name__: each for each in (_padded, _dicts, _gradient_arrays, _gradient_function, _two_losses, _accumulated)
}
INEXACT = {  # the program, its first dense layer, and a part of the warning
    "no layer": (_without_layers, nn.Linear, "samples="),
    "time first": (lambda *given: _dicts(*given, axis=1), nn.Linear, "samples="),
    "two splits": (lambda *given: _two_losses(*given, shard=True), nn.Linear, "two loaders"),
    "accumulated": (_accumulated, distributed.SplitLinear, "model-parallel"),
}


def run_program(program, graph=False, first=nn.Linear):
    """The weights and the warnings."""
    ln.seed(0)
    net = network(first)
    net(images(12)[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program(net, distributed.DistOpt(optim.SGD(net, lr=0.1)), ln.compile if graph else lambda step: step)
    return net.state_dict(), [str(warning.message) for warning in caught]


def case_programs():
    return {
        mode: {name: run_program(program, graph) for name, program in EXACT.items()}
        | {name: run_program(program, graph, first)[1] for name, (program, first, _) in INEXACT.items()}
        for mode, graph in (("eager", False), ("compiled", True))
    }


def case_own_batches():
    """Rank r has 2 r + 1 samples, as no loader would split them. What a finished loop has given carries no counts."""
    layer = nn.Linear(1, bias=False)
    optimizer = distributed.DistOpt(optim.SGD(layer, lr=1.0))
    (kept,) = data.Loader(np.ones((13, 1), np.float32), 13)
    x = np.repeat(kept[:1], 2 * here()[0] + 1, axis=0) * here()[0]
    layer(x)
    before = layer.weight.item()
    optimizer.minimize(layer(x).mean())
    return before - layer.weight.item()


def case_loader_in_the_step():
    """The captures of a step that reads the loader, whose arrays pickle and reduce as plain ones do."""
    net, loader = nn.Linear(4), data.Loader(blobs(48), 12)
    optimizer = distributed.DistOpt(optim.SGD(net, lr=0.1))
    step = ln.compile(lambda x, y: optimizer.minimize(losses.cross_entropy(net(x), y) / len(loader)))
    for x, y in loader:
        step(x, y)
    return len(step._captures.causes), type(pickle.loads(pickle.dumps(x))).__name__, type(y.sum()).__name__


def case_long_messages():
    """MPI counts a message's bytes in 32 bits. Here the limit is lower."""
    with mock.patch("lionet._distributed.mpi._CHUNK_BYTES", 64):
        numbers = np.arange(100.0) + here()[0]
        return [distributed.all_gather(numbers), distributed.all_reduce(numbers), distributed.broadcast(numbers)]


def case_shared_files():
    maps = Path("/proc/self/maps")
    return [line for line in maps.read_text().splitlines() if "/dev/shm/mpich" in line] if maps.exists() else []


# Model parallelism


def case_split():
    found = {}
    for graph in (False, True):
        ln.seed(0)
        net = trained(network(distributed.SplitLinear, distributed.SplitLinear), graph=graph)
        found["compiled" if graph else "eager"] = distributed.gather_state(net)
    return found | {"rows": len(net[3].weight)}


def pinned(rank):
    return lambda out: distributed.Pinned(nn.Linear(out), rank)


def case_pinned():
    found = {}
    for graph in (False, True):
        ln.seed(0)
        net = trained(network(pinned(1), pinned(0)), graph=graph)
        found["compiled" if graph else "eager"] = distributed.gather_state(net)
    ln.seed(0)
    wholly = trained(distributed.Pinned(network(), 1), graph=True)
    return found | {"own": sorted(net.parameters()), "wholly": distributed.gather_state(wholly)}


def case_pipeline():
    """Rank 0 has the first half of the net, and rank 1 the second."""
    rank, found = here()[0], {}
    for graph in (False, True):
        ln.seed(0)
        whole = network()
        part = nn.Sequential(*list(whole)[:3]) if rank == 0 else nn.Sequential(*list(whole)[3:])
        sgd, (x, y) = optim.SGD(part, lr=0.1), images(8)

        def step(x, y, part=part, sgd=sgd):
            if rank == 0:
                sgd.minimize(distributed.send(part(x[:4]), to=1) + distributed.send(part(x[4:]), to=1))
            else:
                early, late = (distributed.receive(0, shape=(4, 48)) for _ in range(2))
                sgd.minimize(losses.cross_entropy(part(ln.concat([early, late])), y))

        step = ln.compile(step) if graph else step
        for _ in range(3 if rank < 2 else 0):
            step(x, y)
        found["compiled" if graph else "eager"] = whole.state_dict()
    return found


def small_alexnet():
    """The zoo's, with fewer features in each layer."""
    net = zoo.create("alexnet", 5)
    for name, out in {"conv1": 4, "conv2": 4, "conv3": 4, "conv4": 4, "conv5": 6, "ip6": 18, "ip7": 10}.items():
        getattr(net, name).out = out
    net.dropout.eval()
    return net


def photos():
    rng = np.random.default_rng(0)
    return rng.standard_normal((9, 3, 67, 67), np.float32), rng.integers(5, size=9)


def case_hybrid_alexnet():
    ln.seed(0)
    net = small_alexnet()
    distributed.split_linears(net)
    return distributed.gather_state(trained(net, graph=True, dataset=photos(), batch_size=9))


SPARSE_CASES = ((False, False), (True, False), (True, True))  # whether compiled, and whether tied


def sparse_embedding(*, wrap, graph=False, tied=False):
    """One token in seven has no gradient, and is still a row that its rank looked up."""
    ln.seed(0)
    table, rng = nn.Embedding(30, 2, sparse=True, padding_idx=3), np.random.default_rng(0)
    adam = optim.Adam(table, lr=0.1, clip_norm=0.1)
    optimizer = distributed.DistOpt(adam) if wrap else adam

    def step(ids, factors):
        vectors = table(ids) @ table.weight.T if tied else table(ids)
        optimizer.minimize((vectors.square() * factors).mean())

    step = ln.compile(step) if graph else step
    for batch in data.Loader(
        (rng.integers(30, size=SAMPLES), (np.arange(SAMPLES, dtype=np.float32) % 7)[:, None]), BATCH
    ):
        step(*batch)
    return table.state_dict()


def case_branches():
    """Rank 0 alone takes the branch in the first step, and no rank in the second."""
    weight = nn.Parameter(ln.ones(2))
    sgd = distributed.DistOpt(optim.SGD(weight, lr=0.1, momentum=0.9, weight_decay=1))
    step = ln.compile(lambda is_taken: sgd.minimize(as_branch_input(weight, is_taken).sum(), samples=1))
    for is_taken in (here()[0] == 0, False):
        step(np.array(is_taken))
    return weight.tolist()


def case_sparse_embedding():
    return [sparse_embedding(wrap=True, graph=graph, tied=tied) for graph, tied in SPARSE_CASES]
