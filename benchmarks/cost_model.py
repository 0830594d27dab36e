"""The GEMM cost model against this processor: its choice of blocking beside the best one found, and a fit.

    python benchmarks/cost_model.py [--samples 12] [--rounds 7] [--bfloat16] [PART OF A NAME]

Each case runs with the model's own choice, and with choices that it makes when noise is added to its estimates. The
constants of `Cycles` are then fitted to the timings of every other case, and judged on the rest. Adopt them in
`host_target` only if they choose better there.
"""

import argparse
import contextlib
import time
import uuid
from dataclasses import asdict, dataclass, field, replace
from unittest import mock

import numpy as np

import lionet as ln
from lionet._engine.devices.cpu.backend import CpuBackend
from lionet._engine.devices.cpu.device import CpuDevice
from lionet._engine.devices.cpu.kernels.gemm import blocking
from lionet._engine.devices.cpu.kernels.gemm.cost_model import Candidates, CostModel, GemmProblem
from lionet._engine.devices.cpu.kernels.gemm.microkernel import mr_by_width

NOISE = 0.15  # of an estimate's logarithm
PRIOR = 1e-3  # the pull towards the present constants, which keeps those that the timings say little about


def dense(a, b):
    return a @ b


def dense_transposed(a, b):
    return a @ b.T


def weight_gradient(x, dy):
    return x.T @ dy


def normalised(x, weight, scale):
    """A 1x1 convolution between two batch norms."""
    y = (x * scale + scale).relu() @ weight
    return y, y.sum(0), y.square().sum(0)


def convolution(x, weight):
    y = ln.nn.functional.conv2d(x.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1), padding=1)
    return y.transpose(0, 2, 3, 1)


# name: function, and the shapes of its arguments
CASES = {
    "dense, 2048 x 256 x 1024": (dense, (2048, 256), (256, 1024)),
    "dense, 64 x 2048 x 1000": (dense, (64, 2048), (2048, 1000)),
    "transposed, 1024 x 1024 x 256": (dense_transposed, (1024, 1024), (256, 1024)),
    "transposed, 392 x 512 x 2048": (dense_transposed, (392, 512), (2048, 512)),
    "gradient, 64 x 25088 x 256": (weight_gradient, (25088, 64), (25088, 256)),
    "gradient, 1024 x 1568 x 256": (weight_gradient, (1568, 1024), (1568, 256)),
    "1x1, 25088 x 64 x 256": (normalised, (25088, 64), (64, 256), (64,)),
    "1x1, 6272 x 512 x 128": (normalised, (6272, 512), (512, 128), (512,)),
    "1x1, 1568 x 256 x 1024": (normalised, (1568, 256), (256, 1024), (256,)),
    "3x3, 56 pixels, 64 channels": (convolution, (8, 56, 56, 64), (3, 3, 64, 64)),
    "3x3, 14 pixels, 256 channels": (convolution, (16, 14, 14, 256), (3, 3, 256, 256)),
    "3x3, 7 pixels, 512 channels": (convolution, (8, 7, 7, 512), (3, 3, 512, 512)),
}


@dataclass
class Trial:
    run: object
    problem: GemmProblem
    blocks: blocking.Blocking
    times: list = field(default_factory=list)

    @property
    def seconds(self):
        return np.quantile(self.times, 0.25)

    def estimate(self, cycles, threads):
        target = replace(self.problem.target, cycles=cycles)
        unit = (
            replace(self.problem.unit, cycles=cycles.dot_product) if self.problem.unit.intrinsic else self.problem.unit
        )
        b, problem = self.blocks, replace(self.problem, target=target, unit=unit)
        mr = mr_by_width(target, unit)[b.nr_vectors]
        return CostModel(problem, Candidates(b.kc, b.split_k, b.mc, b.nc, mr, b.nr_vectors, b.a, b.b)).elapsed(threads)


def noisy_estimates(rng):
    exact = CostModel.cycles
    return mock.patch.object(
        CostModel, "cycles", lambda self, threads: exact(self, threads) * rng.lognormal(0, NOISE, self.work.shape)
    )


def new_trial(device, function, tensors, rng=None):
    """Compiles afresh: a target of a new name misses every cache of choices, but not that of machine code."""
    options = device.backend.options
    options = replace(options, target=replace(options.target, name=uuid.uuid4().hex))
    device.backend = CpuBackend(options, device.backend.compiler)
    step, choose, chosen = ln.compile(lambda *given: function(*given)), blocking.choose, []

    def recorded(problem, threads):
        chosen.extend((problem, choose(problem, threads)))
        return chosen[1]

    with noisy_estimates(rng) if rng else contextlib.nullcontext(), mock.patch.object(blocking, "choose", recorded):
        step(*tensors)
    return Trial(lambda: step(*tensors), *chosen)


def trials_of(device, case, dtype, samples):
    """The model's own choice comes first."""
    (function, *shapes), rng = case, np.random.default_rng(0)
    tensors = [ln.tensor(rng.standard_normal(shape, np.float32), dtype, device) for shape in shapes]
    return [new_trial(device, function, tensors, rng if sample else None) for sample in range(samples)]


def measure(cases, rounds):
    """Cases take turns, so that none finds its data in the cache."""
    for _ in range(rounds):
        for trials in zip(*cases, strict=True):
            for trial in trials:
                start = time.perf_counter()
                trial.run()
                trial.times.append(time.perf_counter() - start)


def misfit(cases, cycles, threads):
    """The variance of log(estimate / time), which leaves the clock rate out."""
    return np.var([np.log(trial.estimate(cycles, threads) / trial.seconds) for trials in cases for trial in trials])


def regret(cases, cycles, threads):
    """The time of the trial that these constants would choose over that of the fastest, as a geometric mean."""
    chosen = [min(trials, key=lambda trial: trial.estimate(cycles, threads)).seconds for trials in cases]
    return np.exp(np.log(np.divide(chosen, [min(trial.seconds for trial in trials) for trials in cases])).mean())


def fitted(cases, start, threads):
    """By coordinate descent."""

    def loss(cycles):
        distances = np.log(np.divide([*asdict(cycles).values()], [*asdict(start).values()]))
        return misfit(cases, cycles, threads) + PRIOR * np.mean(distances**2)

    best = start
    for factor in (2, 2, 1.4, 1.4, 1.15):
        for name, value in asdict(best).items():
            neighbours = (replace(best, **{name: float(f"{value * each:.2g}")}) for each in (factor, 1 / factor))
            best = min(best, *neighbours, key=loss)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", nargs="?", default="")
    parser.add_argument("--samples", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bfloat16", action="store_true")
    arguments = parser.parse_args()
    device, dtype = CpuDevice(), ln.bfloat16 if arguments.bfloat16 else ln.float32
    names = [name for name in CASES if arguments.name in name]
    cases = [trials_of(device, CASES[name], dtype, arguments.samples) for name in names]
    if not arguments.rounds:  # only the kernel cache was to be filled
        return
    measure(cases, arguments.rounds)

    print(f"{'':32}{'chosen':>10}{'best':>10}  ratio")
    for name, (chosen, *others) in zip(names, cases, strict=True):
        best = min(chosen, *others, key=lambda trial: trial.seconds)
        print(
            f"{name:32}{chosen.seconds * 1e3:7.2f} ms{best.seconds * 1e3:7.2f} ms{chosen.seconds / best.seconds:7.2f}"
        )
        print(f"    chosen: {chosen.blocks}\n    best:   {best.blocks}")
    if len(cases) > 1:
        present, threads = device.backend.options.target.cycles, device.backend.options.threads
        for title, cycles in (("present", present), ("fitted", fitted(cases[::2], present, threads))):
            error, ratio = np.sqrt(misfit(cases[1::2], cycles, threads)), regret(cases[1::2], cycles, threads)
            print(f"\n{title}: {cycles}")
            print(f"On the other cases: an error of {error:.0%}, and choices that take {ratio:.3f} of the best time")


if __name__ == "__main__":
    main()
