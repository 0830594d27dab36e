"""A small training run that has every kind of state: moments, a schedule, statistics, dropout and augmentation."""

import json

import numpy as np
import safetensors.numpy

import lionet as ln
from lionet import data, nn
from lionet.data import transforms

TIMES = ("samples_per_second", "load_seconds", "compute_seconds")


def images(count, seed):
    rng = np.random.default_rng(seed)
    return [(rng.integers(256, size=(4, 4, 1), dtype=np.uint8), index % 3) for index in range(count)]


def network(dropout=0.2):
    return nn.Sequential(nn.Flatten(), nn.Linear(8), nn.BatchNorm1d(), nn.ReLU(), nn.Dropout(dropout), nn.Linear(3))


def train(out, *, seed=0, model=network, samples=None, batch_size=4, **options):
    """Six steps an epoch."""
    ln.seed(seed)
    model = model()
    augment = transforms.Compose(transforms.RandomCrop(4, padding=1), transforms.RandomFlip())
    batches = data.Loader(samples or images(24, 0), batch_size, shuffle=True, transform=augment)
    test = data.Loader(images(8, 1), 4, transform=transforms.CenterCrop(4))
    return ln.fit(model, batches, test, out=out, **{"epochs": 3, "log_every": 4, "verbose": False, **options})


def weights(out, name="model"):
    return {key: array.tobytes() for key, array in safetensors.numpy.load_file(out / f"{name}.safetensors").items()}


def metrics(out):
    """The lines of the metrics file, without their times."""
    lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if name not in TIMES} for line in lines]


def files(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def checkpoints(out):
    return sorted((out / "checkpoints").glob("step-*"))


def never_draw():
    """Drawing takes longer than such a run does."""
    from lionet._training import plots

    plots.draw = lambda _, path: path.write_bytes(b"curves")
