"""Resident memory along 20,000 training steps, to show that it is flat. For Linux.

    python benchmarks/long_run.py [--steps N] [fit] [eager]

Each run has a process of its own. It trains a small network with batch norm and dropout, under a schedule, on
shuffled and augmented images whose last batch is short, and tests it after each epoch. `fit` is compiled, and also
writes a checkpoint after each epoch, metrics and curves. `eager` is a plain loop. The network is tiny, so that a
leak of a few bytes a step stands out.
"""

import argparse
import math
import mmap
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import lionet as ln
from lionet import data, losses, nn, optim
from lionet.data import transforms

BATCH_SIZE = 48  # so that the last batch of 5,000 images has 8
SAMPLE_EVERY = 100  # steps
SHOWN = (0.05, 0.25, 0.5, 0.75, 1.0)  # shares of the run


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


class WatchedLoader(data.Loader):
    """Augmented batches. It notes the process's memory between steps."""

    def __init__(self) -> None:
        augment = transforms.Compose(transforms.RandomCrop(28, padding=2), transforms.RandomFlip())
        super().__init__(data.fashion_mnist_slice("train"), BATCH_SIZE, shuffle=True, transform=augment)
        self.steps = 0
        self.memory: list[int] = []

    def numbered(self) -> Iterator[tuple[int, Any]]:
        for batch in super().numbered():
            yield batch
            self.steps += 1
            if self.steps % SAMPLE_EVERY == 0:
                self.memory.append(resident_bytes())


def network() -> nn.Layer:
    features = (nn.Conv2d(8, 4, stride=4), nn.BatchNorm2d(), nn.ReLU())
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.1), nn.Linear(10))


def fit(batches: data.Loader, test: data.Loader, epochs: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        # Curves are first drawn after half a minute. Loading their library then would look like growth.
        ln.fit(network(), test, epochs=1, out=out, verbose=False)
        ln.fit(network(), batches, test, epochs=epochs, out=out, overwrite=True, log_every=100, verbose=False)


def eager(batches: data.Loader, test: data.Loader, epochs: int) -> None:
    net = network()
    adam = optim.Adam(net, lr=optim.CosineDecay(0.003, epochs * len(batches)))
    for _ in range(epochs):
        net.train()
        for _, (x, y) in batches.numbered():
            adam.minimize(losses.cross_entropy(net(x), y))
        net.eval()
        for x, y in test:  # with gradients on, so that each leaves a tape to be freed
            losses.cross_entropy(net(x), y).item()


RUNS = {"fit": fit, "eager": eager}


def measure(name: str, steps: int) -> str:
    ln.seed(0)
    batches = WatchedLoader()
    RUNS[name](batches, data.Loader(data.fashion_mnist_slice("test"), BATCH_SIZE), math.ceil(steps / len(batches)))
    memory = np.array(batches.memory[: steps // SAMPLE_EVERY])
    shown = (f"{memory[round(share * len(memory)) - 1] / 1e6:.1f} MB" for share in SHOWN)
    later = memory[len(memory) // 2 :]
    slope = np.polyfit(np.arange(len(later)) * SAMPLE_EVERY, later, 1)[0]
    return f"| {name} | {' | '.join(shown)} | {slope:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help="fit, eager, or by default both")
    parser.add_argument("--steps", type=int, default=20_000)
    arguments = parser.parse_args()
    headings = (f"Step {round(share * arguments.steps):,}" for share in SHOWN)
    print(f"| Run | {' | '.join(headings)} | Bytes a step, fitted to the second half |")
    print("|---" * (len(SHOWN) + 2) + "|", flush=True)
    for name in arguments.runs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(process.submit(measure, name, arguments.steps).result(), flush=True)


if __name__ == "__main__":
    main()
