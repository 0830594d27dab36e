"""The profiler, which times each kernel of a compiled function, and the export of its graph to Graphviz."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lionet._compile.call import Call
from lionet._compile.function import Compiled, captures_of
from lionet._engine.core import Device, Graph, Symbol, get_device
from lionet._engine.core.context import changed
from lionet._engine.core.timing import KernelTime
from lionet._host.errors import ArgumentError, CaptureError, DTypeError
from lionet._host.files import file_errors

_ROWS = 25


@dataclass(frozen=True)
class Profile:
    """The kernels of one call in execution order, each with its median time. It prints as a table."""

    kernels: list[KernelTime]
    peak_flops: float | None  # as measured on all threads

    @property
    def seconds(self) -> float:
        """The time of all the kernels together. Each is timed by itself, so a real call takes a little less."""
        return sum(kernel.seconds for kernel in self.kernels)

    def table(self, rows: int | None = _ROWS) -> str:
        """The slowest kernels (all of them with None), and then the totals for each kind of kernel."""
        kinds: dict[str, list[KernelTime]] = defaultdict(list)
        for kernel in self.kernels:
            kinds[kernel.name].append(kernel)
        totals = [_total(name, kernels) for name, kernels in kinds.items()]
        fallbacks = sorted({kernel.name for kernel in self.kernels if kernel.fallback})
        peak = f"; the measured peak is {self.peak_flops / 1e9:.0f} GFLOP/s" if self.peak_flops else ""
        return "\n".join(
            [
                *self._lines("layer", self.kernels, rows),
                "",
                *self._lines("count", totals, rows),
                "",
                f"{len(self.kernels)} kernels in {self.seconds * 1e3:.3f} ms{peak}",
                f"reference fallbacks: {', '.join(fallbacks) or 'none'}",
            ]
        )

    def _lines(self, heading: str, kernels: list[KernelTime], rows: int | None) -> Iterable[str]:
        shown = sorted(kernels, key=lambda kernel: -kernel.seconds)[:rows]
        layers = max([len(heading), *(len(kernel.layer) for kernel in shown)])
        yield f"       ms  share  GFLOP/s of peak   GB/s  tasks  {heading:{layers}}  kernel"
        for kernel in shown:
            rate = kernel.flops / kernel.seconds
            of_peak = f"{rate / self.peak_flops:.0%}" if self.peak_flops else "-"
            yield (
                f"{kernel.seconds * 1e3:9.3f} {kernel.seconds / self.seconds:6.1%} {rate / 1e9:8.1f} {of_peak:>7} "
                f"{kernel.nbytes / kernel.seconds / 1e9:6.1f} {kernel.tasks:6}  {kernel.layer:{layers}}  "
                f"{kernel.name}{' (reference fallback)' if kernel.fallback else ''}"
            )

    def __str__(self) -> str:
        return self.table()

    def save_trace(self, path: str | Path) -> None:
        """Write a trace that Perfetto and chrome://tracing open."""
        events, start = [], 0.0
        for kernel in self.kernels:
            details = {"layer": kernel.layer, "tasks": kernel.tasks, "flops": kernel.flops, "bytes": kernel.nbytes}
            name, length = f"{kernel.layer} {kernel.name}".strip(), kernel.seconds * 1e6
            events.append({"name": name, "ph": "X", "ts": start, "dur": length, "pid": 0, "tid": 0, "args": details})
            start += length
        _write(path, json.dumps({"traceEvents": events}))


def _write(path: str | Path, text: str) -> None:
    with file_errors("write", path):
        Path(path).write_text(text, encoding="utf-8")


def _total(name: str, kernels: list[KernelTime]) -> KernelTime:
    return KernelTime(
        name,
        str(len(kernels)),
        sum(kernel.seconds for kernel in kernels),
        sum(kernel.flops for kernel in kernels),
        sum(kernel.nbytes for kernel in kernels),
        sum(kernel.tasks for kernel in kernels),
        kernels[0].fallback,
    )


def _require_compiled(function: object) -> Compiled[Any]:
    if not isinstance(function, Compiled):
        raise DTypeError(f"this needs the result of ln.compile, not {type(function).__name__}")
    return function


def profile(compiled: Callable[..., Any], *args: Any, runs: int = 5) -> Profile:
    """Profile a compiled function: call it once to warm up and then `runs` times, timing each kernel.

    These are real calls: a training step updates its weights. GFLOP/s count the operations of direct convolution,
    so Winograd kernels can exceed the peak. It may also be any function that calls a model compiled by
    `torch.compile(model, backend="lionet")`, and perhaps its backward pass.
    """
    if runs < 1:
        raise ArgumentError(f"a profile needs at least one run, not {runs}")
    timings: list[list[KernelTime]] = [[] for _ in range(runs)]
    for times in (None, *timings):
        device = _timed_call(compiled, args, times)
    if not (timings[0] or isinstance(compiled, Compiled)):
        raise DTypeError('this needs the result of ln.compile, or a function that uses torch.compile(backend="lionet")')
    if len({tuple(kernel.name for kernel in times) for times in timings}) > 1:
        raise CaptureError("the function runs other kernels from call to call, so it has no profile")
    kernels = [
        replace(repeats[0], seconds=max(statistics.median(each.seconds for each in repeats), 1e-9))
        for repeats in zip(*timings, strict=True)
    ]
    return Profile(kernels, device.peak_flops())


def _timed_call(function: Callable[..., Any], args: tuple[Any, ...], times: list[KernelTime] | None) -> Device:
    if callable(function) and not isinstance(function, Compiled):
        with changed(kernel_times=times):
            function(*args)
        return get_device("cpu")
    call = Call(args, {})
    capture = captures_of(_require_compiled(function)).capture_for(call)
    capture.replay(call, times)
    return capture.device


def draw(compiled: Callable[..., Any], *args: Any, path: str | Path) -> None:
    """Write the captured graph for these arguments as a DOT file for Graphviz. The graph is not executed."""
    graph = captures_of(_require_compiled(compiled)).capture_for(Call(args, {})).graph
    _write(path, "\n".join(_dot_lines(graph)))


def _dot_lines(graph: Graph) -> Iterable[str]:
    names: dict[Symbol, str] = {}

    def box(name: str, lines: list[str], colour: str) -> str:
        label = json.dumps("\n".join(line for line in lines if line), ensure_ascii=False)
        return f"  {name} [label={label}, fillcolor={colour}];"

    yield "digraph step {"
    yield '  node [shape=box, style="rounded,filled", fontname=Helvetica];'
    for kind, symbols, colour in (("argument", graph.arguments, "lightblue"), ("state", graph.state, "wheat")):
        for number, symbol in enumerate(symbols):
            names[symbol] = f"{kind}{number}"
            yield box(names[symbol], [f"{kind} {number}", repr(symbol)], colour)
    for number, node in enumerate(graph.nodes):
        name = f"node{number}"
        names.update(dict.fromkeys(node.outputs, name))
        yield box(name, [node.op.name, node.scope, repr(node.outputs[0])], "white")
        yield from (f"  {names[symbol]} -> {name};" for symbol in dict.fromkeys(node.inputs) if symbol in names)
    for number, symbol in enumerate(graph.outputs):
        yield box(f"output{number}", [f"output {number}", repr(symbol)], "palegreen")
        yield from [f"  {names[symbol]} -> output{number};"] if symbol in names else []
    for state, update in graph.updates.items():
        yield from [f"  {names[update]} -> {names[state]} [style=dashed, constraint=false];"] if update in names else []
    yield "}"
