"""A training step of Hugging Face's DistilBERT or ResNet-50 through Lionet, beside tuned PyTorch and a native port.

    python benchmarks/pytorch_models.py distilbert [--autocast] [--dropout] [--rounds N] [--sides from_torch pytorch]

The sides are timed alternately in one process. Each is a function in `SIDES` that makes a step from the workload.
"""

import argparse
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import transformers
from interleaved import keep_freed_memory

import lionet as ln
from lionet import nn
from lionet._compile.function import captures_of
from lionet._tools.bench.timing import Quartiles


class Workload(NamedTuple):
    module: Callable[[], torch.nn.Module]  # always with the same weights
    native: Callable[[], nn.Layer]  # with weights of its own
    batch: dict[str, np.ndarray]
    optimizer: str
    settings: dict[str, float]


class NativeDistilBert(nn.Layer):
    def __init__(self, dropout):
        self.words, self.positions = nn.Embedding(30522, 768, padding_idx=0), nn.Embedding(512, 768)
        self.norm, self.dropout = nn.LayerNorm(), nn.Dropout(dropout)
        settings = {"dropout": dropout, "activation": "gelu", "batch_first": True}
        self.blocks = [nn.TransformerBlock(12, 3072, **settings) for _ in range(6)]
        self.head = nn.Sequential(nn.Linear(768), nn.ReLU(), nn.Dropout(dropout), nn.Linear(2))

    def forward(self, input_ids, attention_mask):
        x = self.dropout(self.norm(self.words(input_ids) + self.positions(ln.arange(input_ids.shape[1]))))
        for block in self.blocks:
            x = block(x, key_padding_mask=attention_mask == 0)
        return self.head(x[:, 0])


def seeded(kind, config):
    torch.manual_seed(0)
    return kind(config).train()


def distilbert(options):
    rate, rng = 0.1 * options.dropout, np.random.default_rng(0)
    config = transformers.DistilBertConfig(dropout=rate, attention_dropout=rate, seq_classif_dropout=rate)
    mask = (np.arange(128) < rng.integers(options.shortest, 129, (8, 1))).astype(np.int64)
    batch = {"input_ids": rng.integers(1, 30522, (8, 128)), "attention_mask": mask, "labels": rng.integers(2, size=8)}
    kind = transformers.DistilBertForSequenceClassification
    return Workload(lambda: seeded(kind, config), lambda: NativeDistilBert(rate), batch, "AdamW", {"lr": 1e-5})


def resnet50(options):
    rng, config = np.random.default_rng(0), transformers.ResNetConfig(num_labels=1000)
    images = rng.standard_normal((options.images, 3, 224, 224), np.float32)
    batch = {"pixel_values": images, "labels": rng.integers(1000, size=options.images)}
    return Workload(
        lambda: seeded(transformers.ResNetForImageClassification, config),
        lambda: ln.zoo.create("resnet50", num_classes=1000),
        batch,
        "SGD",
        {"lr": 1e-4, "momentum": 0.9},
    )


def lionet_step(workload, options, net, loss_of):
    optimizer = getattr(ln.optim, workload.optimizer)(net, **workload.settings)

    @ln.compile
    def step(batch):
        with ln.autocast(enabled=is_mixed):
            loss = loss_of(batch)
        optimizer.minimize(loss)
        return loss

    def run():
        loss = step(workload.batch).item()
        (capture, *_), *_ = captures_of(step)._captures.values()
        run.plan = getattr(capture.program, "current", capture.program).plan  # of generic kernels, at first
        return loss

    is_mixed = options.autocast
    return run


def from_torch(workload, options):
    net = ln.from_torch(workload.module())
    return lionet_step(workload, options, net, lambda batch: net(**batch).loss)


def native(workload, options):
    def loss_of(batch):
        *inputs, labels = batch.values()
        return ln.losses.cross_entropy(net(*inputs), labels)

    net = workload.native()
    return lionet_step(workload, options, net, loss_of)


def pytorch(workload, options, wrap=lambda module: module):
    """Channels-last, with a fused optimiser. `wrap` may compile the module."""
    module = workload.module().to(memory_format=torch.channels_last)
    batch = {name: torch.from_numpy(x) for name, x in workload.batch.items()}
    batch = {name: x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for name, x in batch.items()}
    optimizer = getattr(torch.optim, workload.optimizer)(module.parameters(), **workload.settings, fused=True)
    model = wrap(module)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu") if options.autocast else contextlib.nullcontext():
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


WORKLOADS = {"distilbert": distilbert, "resnet50": resnet50}
SIDES = {
    "from_torch": from_torch,
    "backend": lambda workload, options: pytorch(workload, options, partial(torch.compile, backend="lionet")),
    "native": native,
    "pytorch": pytorch,
    "inductor": lambda workload, options: pytorch(workload, options, torch.compile),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["from_torch", "native", "pytorch"])
    parser.add_argument("--rounds", type=int, default=7, help="with 0, only the start is timed")
    parser.add_argument("--images", type=int, default=16, help="in a batch of ResNet-50")
    parser.add_argument(
        "--shortest", type=int, default=64, help="of DistilBERT's texts, which are padded to 128 tokens"
    )
    parser.add_argument("--autocast", action="store_true", help="in bfloat16")
    parser.add_argument("--dropout", action="store_true", help="which makes the losses differ")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    workload = WORKLOADS[options.workload](options)

    steps, losses = {}, {}
    for name in options.sides:
        steps[name] = step = SIDES[name](workload, options)
        start = time.perf_counter()
        losses[name] = [step(), step()]
        plan = f"; {len(step.plan.jobs)} kernels" if hasattr(step, "plan") else ""
        print(
            f"{name}: two first steps in {time.perf_counter() - start:.1f} s, losses {losses[name]}{plan}", flush=True
        )
    if not options.dropout:
        same = np.array([each for name, each in losses.items() if name != "native"])
        assert (np.abs(same / same[:1] - 1) < (3e-2 if options.autocast else 2e-3)).all(), "the losses differ"

    times = {name: [] for name in steps}
    for turn in range(options.rounds):
        for name in list(steps)[:: 1 if turn % 2 else -1]:
            time.sleep(0.03)  # until the other framework's threads have stopped spinning
            start = time.perf_counter()
            steps[name]()
            times[name].append(time.perf_counter() - start)
    first = options.sides[0]
    for name in steps if options.rounds else ():
        ratio = Quartiles.of_ratios(times[name], times[first])
        spread = f"({ratio.lower_quartile:.2f} to {ratio.upper_quartile:.2f})"
        print(f"{name}: {np.median(times[name]) * 1e3:,.0f} ms, {ratio.median:.2f}x the time of {first} {spread}")


if __name__ == "__main__":
    keep_freed_memory()
    main()
