"""The cost of gradient checkpointing: the same step with several values of `memory_limit`, each in its own process.

python benchmarks/memory_limit.py [WORKLOAD [MEGABYTES...]]
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lionet._tools.bench.benchmark import Setup
from lionet._tools.bench.lionet_benchmark import write_setup
from lionet._tools.bench.process import WorkerProcess
from lionet._tools.bench.timing import Quartiles, time_interleaved
from lionet._tools.bench.workloads import WORKLOADS

THREADS = 2

name, *megabytes = sys.argv[1:] or ["resnet50", "1300", "830"]
limits = [None, *(int(each) * 10**6 for each in megabytes)]
with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    setup = Setup(WORKLOADS[name], Path(folder), THREADS)
    write_setup(setup)
    processes = [stack.enter_context(WorkerProcess(str(limit), {"LIONET_THREADS": str(THREADS)})) for limit in limits]
    for process, limit in zip(processes, limits, strict=True):
        process.call("lionet_benchmark:LionetBenchmark", setup=setup, eager=False, memory_limit=limit, dropout=True)
    times = time_interleaved(processes, rounds=5, seconds=0)
    for process, own in zip(processes, times, strict=True):
        slowdown = Quartiles.of_ratios(own, times[0])
        quartiles = f"{slowdown.lower_quartile:.2f} to {slowdown.upper_quartile:.2f}"
        peak = process.call("peak_memory") / 1e6
        print(f"limit {process.label:>10}: {peak:6,.0f} MB, {slowdown.median:.2f}x the time ({quartiles})")
