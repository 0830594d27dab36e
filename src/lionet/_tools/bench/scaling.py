"""`lionet bench -n N`: data-parallel throughput, compared with that of the same processes running independently."""

import json
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from lionet import distributed
from lionet._host import settings
from lionet._host.errors import ArgumentError
from lionet._tools.bench import report
from lionet._tools.bench.benchmark import Setup
from lionet._tools.bench.lionet_benchmark import LionetBenchmark, write_setup
from lionet._tools.bench.measure import FIRST_STEPS, BenchOptions
from lionet._tools.bench.timing import MIN_ROUNDS, Quartiles, steps_per_sample
from lionet._tools.bench.workloads import Workload


@dataclass(frozen=True)
class ScalingResult:
    workload: Workload  # of each rank
    ranks: int
    exchange: str
    rounds: int
    together: Quartiles  # samples a second, of all ranks
    apart: Quartiles
    efficiency: Quartiles
    bytes_per_step: int  # that a rank sends

    def __str__(self) -> str:
        shape, efficiency = "x".join(map(str, self.workload.input_shape)), self.efficiency
        return (
            f"{self.workload.name}: training on {self.ranks} ranks of {shape}, {self.exchange}, {self.rounds} rounds\n"
            f"  together     {self.together.median:,.1f} samples/s\n"
            f"  apart        {self.apart.median:,.1f} samples/s, as independent processes\n"
            f"  efficiency   {efficiency.median:.1%} "
            f"(quartiles {efficiency.lower_quartile:.1%} to {efficiency.upper_quartile:.1%})\n"
            f"  sent         {self.bytes_per_step / 1e6:,.2f} MB a step by each rank"
        )


def measure_all(workloads: list[Workload], options: BenchOptions, exchange: str, as_json: bool) -> str:
    if options.peer or options.inspects:
        raise ArgumentError("--vs, --profile, --trace and --dot are for one process, so not for ranks")
    if inferring := [workload.name for workload in workloads if not workload.training]:
        raise ArgumentError(f"ranks are measured in training, so not on {inferring[0]}")
    results = [measure(workload, options, exchange) for workload in workloads]
    if as_json:
        listed = [{**asdict(result), "workload": result.workload.as_json()} for result in results]
        return json.dumps({"threads": settings.threads(), "results": listed}, indent=2)
    return "\n\n".join([report.heading(options), *map(str, results)])


def measure(workload: Workload, options: BenchOptions, exchange: str) -> ScalingResult:
    """Each rank has two copies of the model, and steps with and without the exchange are interleaved."""
    world = distributed.world()
    with tempfile.TemporaryDirectory(prefix="lionet-bench-") as folder:
        setup = Setup(workload, Path(folder), options.threads, options.precision)
        write_setup(setup)
        together = LionetBenchmark(setup, options.eager, options.memory_limit, True, exchange)
        apart = LionetBenchmark(setup, options.eager, options.memory_limit, True)
    for side in (apart, together):
        side.first_steps(FIRST_STEPS - 1)
    steps = steps_per_sample(float(_seconds(together, 1).max()))

    rates: dict[LionetBenchmark, list[float]] = {together: [], apart: []}
    sides, sent = [together, apart], world.bytes_sent
    deadline = time.monotonic() + (0 if options.rounds else options.seconds)
    while len(rates[apart]) < (options.rounds or MIN_ROUNDS) or distributed.broadcast(time.monotonic() < deadline):
        for side in sides:
            seconds = _seconds(side, steps)
            paces = np.full_like(seconds, seconds.max()) if side is together else seconds
            rates[side].append(float((workload.batch_size / paces).sum()))
        sides.reverse()  # neither always goes first
    rounds = len(rates[apart])
    taken = rounds * (steps + (steps > 1))  # a sample of several steps has one warm-up step
    bytes_per_step = (world.bytes_sent - sent) // taken
    quartiles = Quartiles.of(rates[together]), Quartiles.of(rates[apart])
    efficiency = Quartiles.of_ratios(rates[together], rates[apart])
    return ScalingResult(workload, world.size, exchange, rounds, *quartiles, efficiency, bytes_per_step)


def _seconds(side: LionetBenchmark, steps: int) -> np.ndarray:
    """Each rank's seconds a step, from a common start."""
    distributed.barrier()
    return distributed.all_gather(side.time_steps(steps)).numpy()
