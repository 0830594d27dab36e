"""The gradient all-reduce of data-parallel training: in buckets, overlapped with the backward pass."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

import numpy as np

from lionet._distributed.exchanges import GradientExchange
from lionet._distributed.host_ops import NOTHING, FlatLayout, on_host
from lionet._distributed.job import process_group
from lionet._engine.core import Array, Tensor
from lionet._engine.core.batch import BatchInfo

_Item = TypeVar("_Item")

BUCKET_SIZE = 1 << 21  # elements


class Bucketer(Generic[_Item]):
    """SINGA's rule: what is larger than `limit` is a bucket by itself, and the rest gathers until it exceeds that."""

    def __init__(self, limit: int, on_full: Callable[[dict[str, _Item]], object]) -> None:
        self._limit, self._on_full = limit, on_full
        self._waiting: dict[str, _Item] = {}
        self._elements = 0

    def add(self, name: str, item: _Item, elements: int) -> None:
        if elements > self._limit:
            self._on_full({name: item})
            return
        self._waiting[name] = item
        self._elements += elements
        if self._elements > self._limit:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._elements = self._waiting, {}, 0
        if waiting:
            self._on_full(waiting)


class GradientAllReduce:
    """Give it gradients with `add`, in the same order on every rank, and get their means from `finish`.

    Each bucket's all-reduce starts as soon as it is full. Each rank is weighted by the samples in its `batch`.
    Under capture the host ops are recorded, and this object then serves every run of the step.
    """

    def __init__(self, exchange: GradientExchange, bucket_size: int, batch: BatchInfo | None) -> None:
        self._exchange, self._batch = exchange, batch
        self._bucketer: Bucketer[Tensor] = Bucketer(bucket_size, self._launch)
        self._collectors: list[Callable[[], dict[str, Tensor]]] = []
        self._in_flight: dict[int, Future[Array]] = {}
        self._changes: dict[str, Array] = {}
        self._is_finite = True
        self._rate_text = ""
        self._last: int | None = None  # the bucket that `finish` launches, after which nothing is left to overlap

    def compare_rates(self, rate: Tensor) -> None:
        """Let the buckets also check that all ranks update at one rate, or their weights would diverge unnoticed."""

        def note(array: Array) -> None:
            self._rate_text = f", at a rate of {float(array):.6g}"

        on_host(note, [rate], NOTHING)

    def add(self, name: str, gradient: Tensor) -> None:
        self._bucketer.add(name, gradient, gradient.size)

    def finish(self) -> dict[str, Tensor]:
        """The means, in float32 or float64."""
        self._last = len(self._collectors)
        self._bucketer.flush()
        return {name: mean for collector in self._collectors for name, mean in collector().items()}

    def _launch(self, gradients: dict[str, Tensor]) -> None:
        layout, index = FlatLayout(gradients), len(self._collectors)
        sent = on_host(lambda *arrays: self._send(index, layout, arrays), FlatLayout.inputs(gradients), NOTHING)
        device = sent.device
        self._collectors.append(lambda: layout.unpack(on_host(lambda: self._collect(index), [], layout.spec, device)))

    # At each run of the step

    def _send(self, index: int, layout: FlatLayout, arrays: tuple[Array, ...]) -> None:
        if index == 0:
            self._changes, self._is_finite = {}, True
        group, exchange, changes, flat = process_group(), self._exchange, self._changes, layout.pack(arrays)

        def average() -> Array:
            weight = float(group.weights[group.rank])
            if weight == 0:
                flat.fill(0)  # even where it is NaN
            elif weight != 1:
                np.multiply(flat, weight, out=flat)
            return exchange.average(group, flat, layout, changes)

        doing = f"exchanges the gradients of step {exchange._steps + 1}"
        what = f"{doing}\n{exchange.name}, bucket {index}{self._rate_text}\n{layout.description}"
        self._in_flight[index] = group.submit(what, average, self._batch, is_awaited=index == self._last)

    def _collect(self, index: int) -> Array:
        mean = self._in_flight.pop(index).result()
        if self._changes:  # an overflow, after which the loss scaler skips the step, must not stay in the residuals
            self._is_finite &= bool(np.isfinite(mean).all())
        if index == len(self._collectors) - 1:
            self._exchange.commit(self._changes if self._is_finite else {})
            self._changes = {}  # or the capture of each shape would keep residuals as large as the model
        return mean
