"""How a compiled step scales with the threads: each count in its own process, timed alternately with the others.

python benchmarks/thread_scaling.py [WORKLOAD [THREADS...]]

The default counts are the powers of two below the number of physical cores, that number, and that of the hyperthreads.
"""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from lionet._host import system, topology
from lionet._tools.bench.benchmark import Setup
from lionet._tools.bench.lionet_benchmark import write_setup
from lionet._tools.bench.process import WorkerProcess
from lionet._tools.bench.timing import Quartiles, time_interleaved
from lionet._tools.bench.workloads import WORKLOADS

name, *given = sys.argv[1:] or ["resnet18-cifar"]
cores, processors = topology.usable_cores(), system.usable_cpus()
counts = sorted(set(map(int, given)) or {*(1 << power for power in range(cores.bit_length())), cores, processors})
print(f"{name} on {system.processor_name()}")
print(f"cores: {cores}, hardware threads: {processors}, NUMA nodes: {len(topology.numa_nodes())}")

with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
    setups = [Setup(WORKLOADS[name], Path(folder), count) for count in counts]
    write_setup(setups[0])
    processes = [stack.enter_context(WorkerProcess(str(count), {"LIONET_THREADS": str(count)})) for count in counts]
    losses = set()
    for process, setup in zip(processes, setups, strict=True):
        process.call("lionet_benchmark:LionetBenchmark", setup=setup, eager=False, memory_limit=None, dropout=False)
        losses.add(process.call("first_steps", count=3)[1][-1].tobytes())
    if len(losses) > 1:
        sys.exit("the result depends on the number of threads, which is a bug")
    times = time_interleaved(processes, rounds=5, seconds=0)

print(f"{'threads':>7}{'step':>13}{'speedup':>9}{'quartiles':>16}{'efficiency':>12}")
for count, own in zip(counts, times, strict=True):
    speedup = Quartiles.of_ratios(times[0], own)
    quartiles = f"{speedup.lower_quartile:.2f} to {speedup.upper_quartile:.2f}"
    step, efficiency = Quartiles.of(own).median * 1e3, speedup.median * counts[0] / count
    print(f"{count:7}{step:10.2f} ms{speedup.median:8.2f}x{quartiles:>16}{efficiency:12.0%}")
