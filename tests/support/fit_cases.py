"""`ln.fit` as the ranks of one job run it, for tests/distributed/test_fit.py. Output goes to the working folder."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
from support import rank_cases, runs

import lionet as ln
from lionet import data, distributed, nn, optim

runs.never_draw()

METRICS = ["f1", "auc", ln.metrics.Recall(average="none")]
RESUMED = {
    "plain": {},
    "topk": {"exchange": "topk:0.2"},
    "powersgd": {"exchange": "powersgd:1"},
    "partial": {"exchange": "partial"},
    "divided": {"model": lambda: divided(), "precision": "float16"},
    "averaged": {"model": lambda: divided(), "ema": 0.5, "accumulate": 2, "schedule": "plateau", "metrics": METRICS},
}


def divided():
    hidden = nn.Sequential(nn.Linear(6), nn.BatchNorm1d(), nn.Dropout(0.2))
    return nn.Sequential(nn.Flatten(), distributed.SplitLinear(8), distributed.Pinned(hidden, 1), nn.Linear(3))


def fitted(train, test, options=(), make=rank_cases.network, **loading):
    ln.seed(distributed.world().rank)
    net = make()
    loaders = data.Loader(train, 9, shuffle=True, **loading), data.Loader(test, 9, **loading)
    reports = ln.fit(net, *loaders, epochs=2, optimizer="sgd", verbose=False, metrics=METRICS, **dict(options))
    skipped = ("kind", "test_metrics", *runs.TIMES)
    numbers = [
        [
            *(x for name, x in vars(each).items() if name not in skipped),
            *np.hstack([*each.test_metrics.values()], dtype=float),
        ]
        for each in reports
    ]
    return {"weights": net.state_dict(), "reports": numbers, "skipped": [len(loader.damaged) for loader in loaders]}


def case_uneven():
    """The last batches have one and two samples, so some ranks have none."""
    return fitted(rank_cases.images(28), rank_cases.images(20))


def case_normalised():
    """The last batch is too short to split, so all ranks but one get padding, which must not reach the statistics."""
    return fitted(rank_cases.images(22), rank_cases.images(9), {"accumulate": 2}, rank_cases.normalised)


def case_accumulated():
    """The last step has a whole batch, and one that is too short for some ranks to have any of it."""
    return fitted(rank_cases.images(29), rank_cases.images(20), {"accumulate": 2, "ema": 0.5})


class Damaged:
    """The first three samples make up a rank's whole share."""

    def __init__(self, count):
        self.x, self.y = rank_cases.images(count)

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        if index < 3 or 9 <= index < 18:
            raise ln.DataError("it is damaged")
        return self.x[index], self.y[index]


def case_damaged():
    return fitted(rank_cases.images(27), Damaged(27), skip_damaged=True)


def train(out, **options):
    return runs.train(Path(out), batch_size=9, samples=runs.images(40, 0), epochs=2, **options)


def case_resumed():
    """Each run again, with a signal for one rank in mid-epoch. What that leaves is also kept, as `name-stopped`."""
    world = distributed.world()
    for name, options in RESUMED.items():
        train(f"{name}-straight", **options)
        steps = iter(range(100))

        def loss(output, y, steps=steps, options=options):
            if next(steps) == 2 * options.get("accumulate", 1) and world.rank == world.size - 1:
                os.kill(os.getpid(), signal.SIGTERM)
            return ln.losses.cross_entropy(output, y)

        loss.__qualname__ = "cross_entropy"
        try:
            train(f"{name}-resumed", **options, loss=loss, graph=False)
        except SystemExit as stop:
            assert stop.code == 128 + signal.SIGTERM
        if world.rank == 0:
            shutil.copytree(f"{name}-resumed", f"{name}-stopped")
        train(f"{name}-resumed", **options, resume=True)


def own_loop(path, last_step):
    """As the manual has it, with state of each rank's own: dropout, running statistics and residuals."""
    world = distributed.world()
    ln.seed(0)
    net = nn.Sequential(nn.Linear(6), nn.BatchNorm1d(), nn.Dropout(0.3), distributed.SplitLinear(4))
    sgd = distributed.DistOpt(optim.SGD(net, lr=0.1, momentum=0.9), "topk:0.2")
    step, loader = rank_cases.stepper(net, sgd, graph=True), data.Loader(rank_cases.blobs(36), 9, shuffle=True)
    parts = {"net": net, "sgd": sgd}
    if distributed.broadcast(path.exists()):
        distributed.scatter_state(parts, ln.load(path) if world.rank == 0 else None)
    loader.epoch, loader.position = divmod(sgd.steps, len(loader))
    while sgd.steps < last_step:
        for x, y in loader:
            ln.seed(sgd.steps * world.size + world.rank)
            step(x, y)
            if sgd.steps % 3 == 0:
                state = distributed.gather_state(parts)
                if world.rank == 0:
                    ln.save(path, state)
    return net.state_dict() | sgd.state_dict()


def case_own_loop():
    own_loop(Path("stopped.safetensors"), 8)  # whose last checkpoint is in the middle of the second epoch
    return own_loop(Path("stopped.safetensors"), 12), own_loop(Path("straight.safetensors"), 12)


def case_asynchronous():
    ln.seed(0)
    net = nn.Sequential(nn.Linear(16), nn.ReLU(), nn.Linear(4))
    blobs = rank_cases.blobs()
    last = ln.fit(net, blobs, blobs, epochs=3, batch_size=24, lr=0.03, exchange="downpour", verbose=False)[-1]
    return last.test_accuracy, np.mean(net(blobs[0]).numpy().argmax(1) == blobs[1])


class StopOnLastRank(ln.Callback):
    def on_step(self, run):
        if run.step == 3 and distributed.world().rank == distributed.world().size - 1:
            run.stop()


def case_own_batches():
    """Each rank has other batches, and another number of them to test on."""
    ln.seed(0)
    net, rank, (x, y) = nn.Linear(4), distributed.world().rank, rank_cases.blobs(48)
    batches = [(x[start : start + 4], y[start : start + 4]) for start in range(16 * rank, 16 * rank + 16, 4)]
    options = {"batch_size": None, "verbose": False, "metrics": ["confusion"], "callbacks": [StopOnLastRank()]}
    (report,) = ln.fit(net, batches, batches[: rank + 1], **options)
    try:
        ln.fit(net, batches[rank:], batch_size=None)
    except ln.ArgumentError as error:
        return report.step, np.sum(report.test_metrics["confusion"]), net.weight, error.message


def case_dropout():
    ln.seed(0)
    ln.fit(nn.Linear(4), rank_cases.blobs(16), epochs=1, verbose=False)
    return ln.random.uniform()
