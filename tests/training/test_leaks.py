"""Training leaves nothing behind. benchmarks/long_run.py measures the same over 20,000 steps."""

import gc
import threading
from typing import NamedTuple

import numpy as np
import pytest
from support import runs

import lionet as ln
from lionet import data, losses, optim
from lionet._engine.devices.planned.memory import MemoryPool
from lionet.data import transforms

STEPS = 60  # an epoch's, of which the last is short
SETTLED, EPOCHS = 2, 5


class Census(NamedTuple):
    objects: int
    references: int  # which also grow with a list of numbers, or of arrays
    pooled_bytes: int
    threads: int


def census():
    gc.collect()
    objects = gc.get_objects()
    pooled = sum(each._reserved for each in objects if type(each) is MemoryPool)
    return Census(len(objects), len(gc.get_referents(*objects)), pooled, threading.active_count())


class CountingLoader(data.Loader):
    """Takes a census before its last epoch, and before an early one."""

    def __init__(self):
        augment = transforms.Compose(transforms.RandomCrop(4, padding=1), transforms.RandomFlip())
        super().__init__(runs.images(4 * STEPS - 2, 0), 4, shuffle=True, transform=augment)
        self.counts = []

    def numbered(self):
        if self.epoch in (SETTLED, EPOCHS - 1):
            self.counts.append(census())
        return super().numbered()


def fit(batches, out):
    ln.fit(runs.network(), batches, runs.images(8, 1), epochs=EPOCHS, out=out, checkpoint_every=40, verbose=False)


def eager_loop(batches, _):
    net = runs.network()
    adam = optim.Adam(net, lr=optim.CosineDecay(0.01, EPOCHS * STEPS))
    for _ in range(EPOCHS):
        for _, (x, y) in batches.numbered():
            net(np.asarray(x))  # a tape that is never used
            adam.minimize(losses.cross_entropy(net(x), y))


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("train", [fit, eager_loop])
def test_memory_does_not_grow_with_the_steps(train, tmp_path, monkeypatch):
    monkeypatch.setenv("LIONET_DEVICE", "cpu")
    batches = CountingLoader()
    train(batches, tmp_path)
    early, late = batches.counts
    steps = (EPOCHS - 1 - SETTLED) * STEPS
    assert late.objects - early.objects < steps / 4  # an epoch's report is kept
    assert late.references - early.references < steps * 0.9
    assert late.pooled_bytes <= early.pooled_bytes
    assert late.threads <= early.threads
