"""The gradient all-reduce from GPU to GPU, with NCCL. Without it, gradients go through the host and MPI."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lionet._array.elementwise import where
from lionet._array.operands import cast
from lionet._array.shapes import concat
from lionet._distributed.exchanges import GradientExchange
from lionet._distributed.gradient_all_reduce import GradientAllReduce
from lionet._distributed.host_ops import NOTHING, FlatLayout, on_host
from lionet._distributed.job import process_group
from lionet._engine.core import Array, Device, Spec, Tensor, apply, dtypes
from lionet._engine.core.batch import BatchInfo
from lionet._engine.core.context import changed
from lionet._engine.devices.gpu.collectives import Collectives, QueuedAction
from lionet._host.errors import DeviceError

if TYPE_CHECKING:
    from lionet._engine.devices.gpu.all_reduce import AllReduceQueue, PendingSum
    from lionet._engine.devices.gpu.device import GpuDevice

SELF_TEST_SIZE = 100_003  # elements


def reducer_for(
    exchange: GradientExchange, bucket_size: int, weights: Mapping[str, Tensor], batch: BatchInfo | None = None
) -> GradientAllReduce:
    """The all-reduce that suits the device of the weights."""
    devices = {weight.device for weight in weights.values()}
    is_direct = len(devices) == 1 and exchange.name == "plain" and process_group().size > 1
    if is_direct and (queue := _queue_of(devices.pop())):
        return NcclAllReduce(exchange, bucket_size, batch, queue)
    return GradientAllReduce(exchange, bucket_size, batch)


@functools.cache
def _queue_of(device: Device) -> AllReduceQueue | None:
    """For a device with a collectives library that passes a self-test."""
    from lionet._engine.devices.gpu.all_reduce import AllReduceQueue  # only now, since they load all the GPU's kernels
    from lionet._engine.devices.gpu.device import GpuDevice

    if not isinstance(device, GpuDevice) or device.driver.collectives is None:
        return None
    queue = AllReduceQueue(device.context, device.driver.collectives)
    return queue if _join(device, device.driver.collectives, queue) else None


class NcclAllReduce(GradientAllReduce):
    """The ranks still agree on each bucket over MPI, so one that is missing or out of step raises and does not hang."""

    def __init__(self, exchange: GradientExchange, size: int, batch: BatchInfo | None, queue: AllReduceQueue) -> None:
        super().__init__(exchange, size, batch)
        self._queue = queue
        self._sums: dict[int, PendingSum] = {}
        self._weight: Tensor | None = None

    def _launch(self, gradients: dict[str, Tensor]) -> None:
        layout, index = FlatLayout(gradients), len(self._collectors)
        with changed(taping=False):
            flat = concat([cast(each, layout.dtype).flatten() for each in FlatLayout.inputs(gradients)])
            if self._weight is None:
                self._weight = on_host(self._exchange_weights, [], Spec((), dtypes.float64), flat.device)
            weight = cast(self._weight, layout.dtype)
            weighted = where(weight == 0, 0, flat * weight)
            QueuedAction(functools.partial(self._start, index, layout), NOTHING)(weighted)
        finish, device = QueuedAction(functools.partial(self._finish, index), layout.spec), flat.device
        self._collectors.append(lambda: layout.unpack(apply(finish, device=device)[0]))

    # At each run of the step

    def _exchange_weights(self) -> Array:
        group, doing = process_group(), f"exchanges the gradients of step {self._exchange._steps + 1}"
        weight = group.run(f"{doing}\nby {self._queue.name}", lambda: group.weights[group.rank], self._batch)
        self._exchange.commit({})
        return np.asarray(weight / group.size)

    def _start(self, index: int, layout: FlatLayout, source: int, _: int) -> None:
        group, doing = process_group(), f"exchanges the gradients of step {self._exchange._steps}"
        group.run(f"{doing}\nbucket {index}{self._rate_text}\n{layout.description}", lambda: None)
        self._sums[index] = self._queue.start(source, layout.spec)
        group.bytes_sent += 2 * layout.spec.nbytes * (group.size - 1) // group.size

    def _finish(self, index: int, target: int) -> None:
        self._queue.finish(self._sums.pop(index), target)


def _join(device: GpuDevice, collectives: Collectives, queue: AllReduceQueue) -> bool:
    """Connect the ranks' devices, and compare a sum with MPI's. All ranks come to the same answer."""
    group, name, unique_id = process_group(), collectives.name, b""
    if not all(group.all_gather(f"looks for {name}", device.vendors.is_available(collectives))):
        return False
    rng = np.random.default_rng(group.rank)
    numbers = rng.integers(-1000, 1000, SELF_TEST_SIZE).astype(np.float32)  # whose sum is exact in any order
    source, target = device.upload(numbers), device.upload(np.full_like(numbers, np.nan))
    group.run(f"tries {name}", lambda: group.all_reduce(numbers))

    def make_unique_id() -> None:
        nonlocal unique_id
        unique_id = collectives.new_unique_id() if group.rank == 0 else b""

    def join() -> None:
        collectives.join(group.broadcast(f"connects by {name}", unique_id), group.rank, group.size)

    def compare() -> None:
        with device.lock:
            queue.finish(queue.start(source.data.address, source), target.data.address)
        if not np.array_equal(device.download(target), numbers):
            raise DeviceError("its sum differs from MPI's")

    for stage in (make_unique_id, join, compare):
        if faults := [fault for fault in group.all_gather(f"tries {name}", _fault_of(stage)) if fault]:
            device.vendors.disable(name, faults[0])
            return False
    device.vendors.verified.add(name)
    return True


def _fault_of(stage: Callable[[], None]) -> str:
    try:
        stage()
    except DeviceError as error:
        return f"on rank {process_group().rank}, {error.message}"
    return ""
