"""Results as text and as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version

from lionet._host import settings, system
from lionet._tools.bench.measure import BenchOptions, BenchResult
from lionet._tools.bench.timing import Quartiles
from lionet._tools.bench.workloads import VARYING_STEPS


def heading(options: BenchOptions) -> str:
    mode = "eager" if options.eager else "compiled"
    limit = f", memory limit {_megabytes(options.memory_limit)}" if options.memory_limit else ""
    threads = _count(options.threads, "thread")
    return f"{system.processor_name()}, {threads}, device {settings.device_name()}, {options.precision}, {mode}{limit}"


def as_text(result: BenchResult) -> str:
    workload = result.workload
    kind = "training" if workload.training else "inference"
    method = _count(result.rounds, "round")
    if workload.shortest is not None:
        method = f"cut to lengths from {workload.shortest}, the mean of {VARYING_STEPS} steps with compiling"
    lines = [f"{workload.name}: {kind} on {'x'.join(map(str, workload.input_shape))}, {method}"]
    lines += [f"  {label:<13}{text}" for label, text in _rows(result)]
    return "\n".join([*lines, "", result.profile] if result.profile else lines)


def as_json(results: Sequence[BenchResult], options: BenchOptions) -> str:
    report = {
        "lionet": version("lionet"),
        "processor": system.processor_name(),
        "device": settings.device_name(),
        "threads": options.threads,
        "precision": options.precision,
        "eager": options.eager,
        "memory_limit": options.memory_limit,
        "results": [
            {
                **asdict(result),
                "workload": result.workload.as_json(),
                "samples_per_second": _rate(result, result.step_seconds),
                "memory_ratio": _memory_ratio(result),
            }
            for result in results
        ],
    }
    return json.dumps(report, indent=2)


def _rows(result: BenchResult) -> Iterator[tuple[str, str]]:
    first, peaks, peer = result.first_step_seconds, result.peak_memory, result.peer
    yield "step", _speed(result, result.step_seconds)
    yield "first step", f"{first['cold']:.2f} s with a cold cache, {first['warm']:.2f} s with a warm one"
    cold, warm = result.compile_seconds["cold"], result.compile_seconds["warm"]
    if cold is not None and warm is not None:
        yield "compiling", f"{cold:.2f} s and {warm:.2f} s of those"
    yield "peak memory", f"{_megabytes(peaks['cold'])} with a cold cache, {_megabytes(peaks['warm'])} with a warm one"
    if peer is None:
        return
    speedup = peer.speedup
    yield "peer", f"{peer.name} {peer.version}"
    yield "peer's step", _speed(result, peer.step_seconds)
    yield "agreement", f"{'losses' if result.workload.training else 'logits'} within {peer.difference:.1g}"
    yield "speed", f"{speedup.median:.2f}x (quartiles {speedup.lower_quartile:.2f} to {speedup.upper_quartile:.2f})"
    if ratio := _memory_ratio(result):
        yield "memory", f"{ratio:.2f} of the {_megabytes(peer.peak_memory)} that the peer takes with default settings"


def _rate(result: BenchResult, seconds: Quartiles) -> float:
    return result.workload.batch_size / seconds.median


def _memory_ratio(result: BenchResult) -> float | None:
    """Lionet's higher peak over the peer's."""
    peaks = [peak for peak in result.peak_memory.values() if peak]
    return max(peaks) / result.peer.peak_memory if peaks and result.peer and result.peer.peak_memory else None


def _speed(result: BenchResult, seconds: Quartiles) -> str:
    digits = 3 if seconds.median < 0.01 else 1
    median, low, high = (f"{part * 1e3:.{digits}f}" for part in asdict(seconds).values())
    samples = "texts" if result.workload.is_text else "images"
    return f"{median} ms (quartiles {low} to {high}), {_rate(result, seconds):,.1f} {samples}/s"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _megabytes(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 1e6:,.0f} MB"
