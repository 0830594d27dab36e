"""The benchmark method: which worker processes run for a workload, and what is measured in each."""

import importlib.metadata
import statistics
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lionet._engine.core import Array
from lionet._host.errors import ArgumentError
from lionet._host.extras import require
from lionet._tools.bench import agreement
from lionet._tools.bench.benchmark import Setup
from lionet._tools.bench.lionet_benchmark import write_setup
from lionet._tools.bench.process import WorkerProcess
from lionet._tools.bench.timing import Quartiles, time_interleaved
from lionet._tools.bench.workloads import VARYING_STEPS, Workload

FIRST_STEPS = 3  # enough for the gradients and the momentum to show in the loss
PEERS = {"torch": ("torch",), "onnxruntime": ("onnxruntime", "onnx", "torch")}  # and the packages that each needs
HOPELESS_SLOWDOWN = 4  # of PyTorch's matmul in bfloat16, from which on its autocast is not tried

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}


@dataclass(frozen=True)
class BenchOptions:
    threads: int
    peer: str | None = None
    precision: str = "float32"
    eager: bool = False
    memory_limit: int | None = None
    rounds: int | None = None
    seconds: float = 5.0
    profile: bool = False
    trace: Path | None = None
    dot: Path | None = None

    def __post_init__(self) -> None:
        if self.eager and (self.memory_limit or self.inspects):
            raise ArgumentError("--memory-limit, --profile, --trace and --dot need a compiled step, so not --no-graph")
        for package in PEERS[self.peer] if self.peer else ():
            require(package, "bench", f"--vs {self.peer}")

    @property
    def inspects(self) -> bool:
        return bool(self.profile or self.trace or self.dot)


@dataclass(frozen=True)
class PeerResult:
    name: str
    version: str
    step_seconds: Quartiles
    speedup: Quartiles  # the peer's time over Lionet's
    peak_memory: int | None  # for PyTorch, with default settings
    difference: float  # between the two frameworks' first results, relative


@dataclass(frozen=True)
class BenchResult:
    workload: Workload
    rounds: int
    step_seconds: Quartiles
    first_step_seconds: dict[str, float]  # with a "cold" and a "warm" kernel cache
    compile_seconds: dict[str, float | None]  # the part of that before the step runs
    peak_memory: dict[str, int | None]  # of the same two processes
    peer: PeerResult | None
    profile: str | None


@dataclass(frozen=True)
class _WarmedUp:
    """A worker process that has run its first steps."""

    process: WorkerProcess
    compile_seconds: float | None
    seconds: list[float]  # of each step so far, the first with compiling
    results: list[Array]

    def advance(self, steps: int) -> None:
        seconds, results = self.process.call("first_steps", count=steps)
        self.seconds.extend(seconds)
        self.results.extend(results)

    def finish(self) -> int | None:
        """End the process, and give its peak memory."""
        peak: int | None = self.process.call("peak_memory")
        self.process.close()
        return peak


def measure(workload: Workload, options: BenchOptions) -> BenchResult:
    with tempfile.TemporaryDirectory(prefix="lionet-bench-") as folder, ExitStack() as processes:
        setup = Setup(workload, Path(folder), options.threads, options.precision)
        write_setup(setup)
        kind = _Measurement if workload.shortest is None else _VaryingMeasurement
        return kind(setup, options, processes).run()


class _Measurement:
    def __init__(self, setup: Setup, options: BenchOptions, processes: ExitStack) -> None:
        self.setup = setup
        self.options = options
        self.processes = processes
        self._has_layouts = len(setup.workload.input_shape) == 4

    def run(self) -> BenchResult:
        options = self.options
        cold = self._lionet()
        cold_peak = cold.finish()
        warm = self._lionet()
        if options.peer is None:
            comparison = None
            (times,) = time_interleaved([warm.process], options.rounds, options.seconds)
        else:
            times, comparison = self._compare(warm, options.peer)
        return self._result(cold, cold_peak, warm, times, comparison)

    def _result(
        self, cold: _WarmedUp, cold_peak: int | None, warm: _WarmedUp, times: list[float], comparison: PeerResult | None
    ) -> BenchResult:
        options = self.options
        peaks = {"cold": cold_peak, "warm": warm.process.call("peak_memory")}
        profile = None
        if options.inspects:
            profile = warm.process.call("inspect", table=options.profile, trace=options.trace, dot=options.dot)
        first_steps = {"cold": cold.seconds[0], "warm": warm.seconds[0]}
        compiling = {"cold": cold.compile_seconds, "warm": warm.compile_seconds}
        return BenchResult(
            self.setup.workload, len(times), Quartiles.of(times), first_steps, compiling, peaks, comparison, profile
        )

    def _compare(self, ours: _WarmedUp, peer_name: str) -> tuple[list[float], PeerResult]:
        if peer_name == "torch":
            peak, peers = self._torch_peers()
        else:
            with WorkerProcess("the export to ONNX", {}) as exporter:  # apart, so that PyTorch's memory is not counted
                exporter.call("torch_benchmark:DefaultTorch", setup=self.setup)
                exporter.call("export")
            peers = [self._start("onnxruntime", "onnx_benchmark:OnnxRuntimeBenchmark")]
            peak = peers[0].process.call("peak_memory")
        difference = self._check_agreement(ours, peers[-1])
        # Every form of the peer runs to the end: a short trial on a noisy machine can pick the slower one.
        processes = [each.process for each in (ours, *peers)]
        own_times, *times = time_interleaved(processes, self.options.rounds, self.options.seconds)
        peer, peer_times = min(
            zip(peers, times, strict=True), key=lambda pair: Quartiles.of_ratios(pair[1], own_times).median
        )
        for each in peers:
            each.process.close()
        version = importlib.metadata.version(peer_name)
        speedup = Quartiles.of_ratios(peer_times, own_times)
        return own_times, PeerResult(peer.process.label, version, Quartiles.of(peer_times), speedup, peak, difference)

    def _torch_peers(self) -> tuple[int | None, list[_WarmedUp]]:
        """Default PyTorch's peak memory, and each form of tuned PyTorch. The last computes in float32."""
        default = self._start("default PyTorch", "torch_benchmark:DefaultTorch")
        is_mixed = self.options.precision != "float32"
        tries_autocast = is_mixed and default.process.call("bfloat16_slowdown") < HOPELESS_SLOWDOWN
        peaks = [self._peak_of(default)]
        if tries_autocast:
            peaks.append(self._peak_of(self._start("default PyTorch", "torch_benchmark:DefaultTorch", autocast=True)))
        layouts = [False, True] if self._has_layouts else [False]
        modes = [True, False] if tries_autocast else [False]
        peers = [self._tuned_torch(channels_last, autocast=mode) for mode in modes for channels_last in layouts]
        return min(filter(None, peaks), default=None), peers

    def _peak_of(self, worker: _WarmedUp) -> int | None:
        return worker.finish()

    def _check_agreement(self, ours: _WarmedUp, peer: _WarmedUp) -> float:
        """Where the timed steps cannot be compared, others run without dropout and with shifted norms."""
        workload, shifted = self.setup.workload, replace(self.setup, shifts_norms=True)
        has_norms = shifted.weights_file.exists()
        if has_norms or (workload.training and workload.has_dropout):
            apart = _Measurement(shifted if has_norms else self.setup, self.options, self.processes)
            ours, peer = apart._lionet(dropout=False), apart._tuned_torch(channels_last=True, dropout=False)
            ours.finish()
            peer.finish()
        check = agreement.check_losses if workload.training else agreement.check_logits
        return check(ours.results, peer.results, peer.process.label, self.options.precision)

    def _tuned_torch(self, channels_last: bool, dropout: bool = True, autocast: bool = False) -> _WarmedUp:
        notes = ["channels-last" if channels_last else "NCHW"] if self._has_layouts else []
        if self.options.precision != "float32":
            notes.append("autocast" if autocast else "float32")
        label = f"tuned PyTorch ({', '.join(notes)})" if notes else "tuned PyTorch"
        settings = {"channels_last": channels_last, "dropout": dropout, "autocast": autocast}
        return self._start(label, "torch_benchmark:TunedTorch", KEEP_FREED_MEMORY, **settings)

    def _lionet(self, dropout: bool = True) -> _WarmedUp:
        environment = {"LIONET_CACHE": str(self.setup.folder / "cache"), "LIONET_THREADS": str(self.setup.threads)}
        settings = {"eager": self.options.eager, "memory_limit": self.options.memory_limit, "dropout": dropout}
        return self._start("Lionet", "lionet_benchmark:LionetBenchmark", environment, **settings)

    def _start(self, label: str, kind: str, environment: dict[str, str] | None = None, **settings: Any) -> _WarmedUp:
        process = self.processes.enter_context(WorkerProcess(label, environment or {}))
        process.call(kind, setup=self.setup, **settings)
        compiling = process.call("compile")
        seconds, results = process.call("first_steps", count=FIRST_STEPS)
        seconds[0] += compiling or 0
        return _WarmedUp(process, compiling, seconds, results)


class _VaryingMeasurement(_Measurement):
    """One round: all the steps of a new process with a cold cache, so that compiling and planning count."""

    def run(self) -> BenchResult:
        peak, peers = self._torch_peers() if self.options.peer else (None, [])
        cold = self._lionet()
        _run_in_turns([cold, *peers])
        cold_peak, mean = cold.finish(), statistics.fmean(cold.seconds)
        comparison = None
        if peers:
            difference = self._check_agreement(cold, peers[-1])
            peer = min(peers, key=lambda each: sum(each.seconds))
            peer_mean, version = statistics.fmean(peer.seconds), importlib.metadata.version("torch")
            seconds, speedup = Quartiles.of([peer_mean]), Quartiles.of([peer_mean / mean])
            comparison = PeerResult(peer.process.label, version, seconds, speedup, peak, difference)
        warm = self._lionet()
        _run_in_turns([warm])
        return self._result(cold, cold_peak, warm, [mean], comparison)

    def _peak_of(self, worker: _WarmedUp) -> int | None:
        _run_in_turns([worker])
        return worker.finish()


def _run_in_turns(workers: list[_WarmedUp]) -> None:
    """A few steps at a time, so that drift in the machine's speed affects all alike."""
    for _ in range(FIRST_STEPS, VARYING_STEPS, FIRST_STEPS):
        for worker in workers:
            worker.advance(FIRST_STEPS)
