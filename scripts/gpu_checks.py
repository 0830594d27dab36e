"""The checks of check_gpu.py, which starts this once for each. The last line that a check prints is its result.

They import Lionet themselves, so that a package that is missing fails only those that need it.
"""

import argparse
import faulthandler
import json
import os
import re
import statistics
import subprocess
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from unittest import mock

DEVICE = os.environ["LIONET_DEVICE"]
# Each is a workload of `lionet bench`, a batch size, and the shape of a sample.
SIZES = {"resnet50": ("resnet50", 256, (3, 224, 224)), "encoder": ("encoder", 32, (512,))}
SMALL_SIZES = {"resnet50": ("cnn", 4, (1, 28, 28)), "encoder": ("transformer", 1, (8,))}
FIRST_STEPS, ROUNDS = 3, 5


def doctor(options):
    from lionet._engine.core import get_device
    from lionet._tools.doctor.report import examine

    passed = examine(DEVICE, everything=False)
    return passed, f"{'' if passed else 'see its report above; '}{describe(get_device())}"


def describe(device):
    if not hasattr(device, "vendors"):
        return f"{device} is no GPU"
    verified = ", ".join(sorted(device.vendors.verified)) or "nothing"
    return f"{device.driver.description}; verified {verified}{disabled(device)}"


def disabled(device):
    failures = device.vendors.failures if hasattr(device, "vendors") else {}
    return f"; DISABLED {', '.join(failures)}" if failures else ""


def training(options):
    """`ln.fit`, from batches on the host to the metrics."""
    import numpy as np

    import lionet as ln

    def losses(device):
        with mock.patch.dict(os.environ, LIONET_DEVICE=device):
            ln.seed(0)
            net = ln.zoo.create("cnn")
            sgd = ln.optim.SGD(net, lr=0.02)
            reports = ln.fit(net, (images, labels), epochs=4, batch_size=count // 2, optimizer=sgd, verbose=False)
        return np.array([report.loss for report in reports])

    rng, count = np.random.default_rng(0), 16 if options.small else 128
    images, labels = rng.standard_normal((count, 1, 28, 28), np.float32), rng.integers(0, 10, count)
    got, oracle = losses(DEVICE), "cpu"
    try:
        expected = losses(oracle)
    except Exception:  # as without the right llvmlite
        traceback.print_exc()
        expected = losses(oracle := "reference")
    print(f"{DEVICE}: {got}\n{oracle}: {expected}")
    difference = np.abs(got / expected - 1).max()
    return difference < 1e-3, f"8 steps of cnn: losses within {difference:.0e} of those on the {oracle} device"


def setup_of(name, options, precision="float32"):
    """The workload, with a batch and weights that all its checks share."""
    from lionet._host import settings
    from lionet._tools.bench.benchmark import Setup
    from lionet._tools.bench.lionet_benchmark import write_setup
    from lionet._tools.bench.workloads import WORKLOADS

    base, batch_size, sample = (SMALL_SIZES if options.small else SIZES)[name]
    workload = replace(WORKLOADS[base], batch_size=options.batch_size or batch_size, sample=sample)
    setup = Setup(workload, options.folder / name, settings.threads(), precision)
    if not setup.folder.exists():
        unfinished = replace(setup, folder=options.folder / str(os.getpid()))
        unfinished.folder.mkdir()
        with mock.patch.dict(os.environ, LIONET_DEVICE="reference"):
            write_setup(unfinished)
        unfinished.folder.rename(setup.folder)
    return setup


def step_seconds(step, synchronize):
    """The median of a few rounds, after one that warms up."""
    from lionet._tools.bench.timing import steps_per_sample

    def mean_seconds(steps):
        synchronize()
        started = time.perf_counter()
        for _ in range(steps):
            step()
        synchronize()
        return (time.perf_counter() - started) / steps

    mean_seconds(1)
    steps = 2 * steps_per_sample(mean_seconds(1))
    return statistics.median(mean_seconds(steps) for _ in range(ROUNDS))


def pytorch(name, options):
    """Eager, channels-last, with fused SGD and cuDNN's autotuning. Its convolutions use TF32, as they do by default."""
    import torch

    from lionet._tools.bench.torch_benchmark import TunedTorch

    setup, device = setup_of(name, options), torch.device(DEVICE if DEVICE.startswith("cuda") else "cpu")
    peer = TunedTorch(setup, channels_last=not setup.workload.is_text, dropout=False, autocast=False)
    peer.model.to(device)  # in place, so the optimiser follows
    peer.batches = [(x.to(device), y.to(device)) for x, y in peer.batches]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = {"losses": [float(peer.step()) for _ in range(FIRST_STEPS)]}
    torch.backends.cudnn.benchmark = True
    for precision in ("float32", "bfloat16"):
        peer.precision = torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")
        found[precision] = step_seconds(peer.step, getattr(torch, device.type).synchronize)
        (setup.folder / "pytorch.json").write_text(json.dumps(found))
    times = ", ".join(f"{precision} {found[precision] * 1e3:.1f} ms" for precision in ("float32", "bfloat16"))
    workload = f"{setup.workload.name} on {'x'.join(map(str, setup.workload.input_shape))}"
    return True, f"{workload}: {times}; {torch.__version__} on {device}"


def benchmark(name, precision, options):
    import numpy as np

    from lionet._engine.core import get_device
    from lionet._host.errors import LionetError
    from lionet._tools.bench.agreement import check_losses
    from lionet._tools.bench.lionet_benchmark import LionetBenchmark

    setup, device = setup_of(name, options, precision), get_device()
    ours = LionetBenchmark(setup, eager=False, memory_limit=None, dropout=False)
    print("compiling")
    (first, *_), losses = ours.first_steps(FIRST_STEPS)
    print(f"the first step took {first:.0f} s; losses {np.array(losses)}")
    seconds = step_seconds(ours.step, device.synchronize)
    print(f"a step takes {seconds * 1e3:.1f} ms")
    print("\n".join(ours.inspect(table=True, trace=None, dot=None).splitlines()[:16]))

    peer_file = setup.folder / "pytorch.json"
    peer = json.loads(peer_file.read_text()) if peer_file.exists() else {}
    speed = f"{peer[precision] / seconds:.2f}x PyTorch's speed" if precision in peer else "no time from PyTorch"
    result = f"{seconds * 1e3:.1f} ms, {speed}; first step {first:.0f} s{disabled(device)}"
    if not peer:
        return bool(np.isfinite(losses).all()), f"{result}; losses not compared"
    try:
        return True, f"{result}; losses within {check_losses(losses, peer['losses'], 'PyTorch', precision):.0e}"
    except LionetError as error:
        return False, f"{result}; {error.message}"


def cpu_scaling(options):
    script = Path(__file__).parents[1] / "benchmarks" / "thread_scaling.py"
    command = [sys.executable, script, "mlp" if options.small else "resnet18-cifar"]
    ended = subprocess.run(command, env=os.environ | {"LIONET_DEVICE": "cpu"}, capture_output=True, text=True)
    print(ended.stdout, ended.stderr, sep="")
    if ended.returncode:
        return False, (ended.stderr.strip() or f"status {ended.returncode}").splitlines()[-1]
    speedups = re.findall(r"^ *(\d+) +[\d.]+ ms +([\d.]+x)", ended.stdout, re.MULTILINE)
    return True, f"{command[-1]}, by threads: {', '.join(map(': '.join, speedups))}"


def run(options):
    name, _, variant = options.check.partition(":")
    if variant:
        return pytorch(name, options) if variant == "pytorch" else benchmark(name, variant, options)
    return {"doctor": doctor, "training": training, "cpu-scaling": cpu_scaling}[name](options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("check")
    parser.add_argument("folder", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(options.seconds - 1, 1))  # to show where it hangs
    try:
        passed, result = run(options)
    except Exception as error:
        traceback.print_exc()
        passed, result = False, f"{type(error).__name__}: {getattr(error, 'message', error)}"
    print(" ".join(result.split()))
    sys.exit(not passed)
